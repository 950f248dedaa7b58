"""Walks a model as written, and resolves it into a tree of layers.

Each layer is built once on the way, since later options may depend on its shape. Where the running value is
None (there is no data yet, or a layer has failed), the walk goes on and checks all that needs no shapes. So
one pass finds every mistake.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from cltrain.engine import Tensor
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import ShapeError
from cltrain.nn.blocks import Backbone, Block, Pretrained, Published, source_of
from cltrain.nn.building.site import Budget, LimitReached, Names, Owner, Site, Value, mistake
from cltrain.nn.building.tracing import Trace, input_key
from cltrain.nn.building.tree import COLUMNS, Branch, Input, Node
from cltrain.nn.layer import Layer, Placement, show_shape
from cltrain.nn.layers.embedding import CategoryEmbedding
from cltrain.nn.stock import architectures, find_stock
from cltrain.spec.component import split_component
from cltrain.spec.expressions import UNKNOWN, substitute
from cltrain.spec.problems import MOST_SHOWN, ConfigError, Place, Problem, fold, suggest
from cltrain.spec.validation import missing
from cltrain.spec.values import Map, Text, as_map, place_of

Parsed = TypeVar("Parsed", bound=Placement)
ApplyOne = Callable[[str, Owner, Value | None, Site], Value | None]
_USUAL = Placement()
_NAMING = ("input", "target", "with")


class _BranchFailed(Exception):
    """Ends a layer whose inner layers failed. Their problems are already noted."""


def _advise(option: str, block: Block) -> str:
    if option not in ("weights", "pretrained"):
        return suggest(option, [*block.takes, *Placement.model_fields], "options")
    if block.pretrained:
        return "Did you mean 'weights'?"
    loading = ", ".join(name for name, each in architectures().items() if each.block.pretrained)
    return f"The stock {loading} take 'weights'. To start from an earlier run, set train.init_from."


class Resolver:
    def __init__(self, blocks: Mapping[str, Block | None], widths: Collection[int], trace: Trace):
        """`widths` are the heads', in order. A block that is None has mistakes, and its uses are skipped."""
        self.trace = trace
        self.nodes: list[Node] = []
        self.heads: dict[str, Value | None] = {}
        """By the column that a `target` option names."""
        self.addresses: dict[str, tuple[str, ...]] = {}
        """For each name outside the blocks, the keys that lead from the model's list to its entry."""
        self.gave_up = False
        """Whether a limit ended the walk."""
        self.backbones: list[Backbone] = []
        """The uses of blocks with `weights`, and of published models."""
        self.files: dict[int, Path] = {}
        """For each text in the model that names a file, by its `id`, the absolute path."""
        self.stock: dict[str, Block] = {}
        """The stock blocks that the model uses."""
        self._blocks = {fold(name): (name, block) for name, block in blocks.items()}
        self._widths = [*widths] or [UNKNOWN]
        self._starts: list[str] = []  # The inputs, while the first layer has yet to choose among them.
        self._inputs: list[str] = []
        self._last_head = 0
        self._latest_input: str | None = None
        self._problems: dict[tuple[Place | str, str], Problem] = {}
        self._used: set[str] = set()
        self._budget, self._mistakes = Budget(), 0
        self._producers: dict[Tensor, Site] = {}

    @property
    def _variables(self) -> Map:
        """`$outputs` is the width of the head that ends next."""
        return Map().put("outputs", self._widths[min(len(self.heads), len(self._widths) - 1)], None)

    def resolve(self, model: list[Any], inputs: Mapping[str, Input | None] | None) -> Value | None:
        """The last value, or a ConfigError with all the model's mistakes and those of unused blocks.

        Without the data, an input is None. If not even their names are known, so are the `inputs`.
        """
        try:
            x = self._walk(model, inputs)
        except LimitReached as end:
            self.gave_up = True
            raise ConfigError(*self._problems.values(), *end.args) from None
        if self._problems:
            raise ConfigError(*self._problems.values())
        return x

    def _start(self, inputs: Mapping[str, Input | None], site: Site) -> Value | None:
        """Names the inputs, and gives the one that the running value starts as."""
        known = {name: each for name, each in inputs.items() if each}
        tensors = {name: placeholder(input_key(name), (2, *x.shape), x.dtype) for name, x in known.items()}
        self.trace.start(known, tensors)
        values = {name: Value(input_key(name), self.trace.values[input_key(name)]) for name in tensors}
        named = site.names.outputs
        named.update({name: values.get(name) for name in inputs})
        if sizes := {name: each.categories for name, each in known.items() if each.categories}:
            ids = {name: named.pop(name) for name in sizes}
            owner = Owner("", "input.categories", 1)
            first = values[COLUMNS if COLUMNS in values else next(iter(sizes))]
            named[COLUMNS] = self._apply(CategoryEmbedding(sizes=sizes), owner.name, owner, first, site, ids)
        self._inputs = list(named)
        if known and len(named) > 1 and COLUMNS not in named:
            self._starts = list(named)
            return None
        return named.get(COLUMNS, next(iter(named.values()), None))

    def _walk(self, model: list[Any], inputs: Mapping[str, Input | None] | None) -> Value | None:
        top = Site("model", None, Names(), self._variables)
        top.names.is_open = inputs is None
        x = self.run(model, self._start(inputs or {}, top), top)
        if self.heads and self._last_head + 1 < len(model):
            message = "it comes after the last head, so nothing reads it. Move that head's 'target' here."
            self._note(top, Problem(message, place_of(model, len(model) - 1), f"[{len(model) - 1}]"))
        in_use = len(self.backbones)
        for name, block in self._blocks.values():
            if block and name not in self._used:
                unset = as_map({key: UNKNOWN for key, value in block.params.items() if value is None})
                site = Site(f"blocks.{name}", block.place_of(), Names(), self._variables)
                self._enter(name, block, unset, name, Owner(name, name, 1), None, site)
        del self.backbones[in_use:]
        return x

    def run(self, entries: list[Any], x: Value | None, site: Site) -> Value | None:
        for index, entry in enumerate(entries):
            here = site.but(path=f"{site.path}[{index}]", place=place_of(entries, index) or site.place)
            here = here.but(address=(*site.address, str(index)))
            given, x = x, None
            with self._noting(here):
                at_top = here if site.depth else here.but(variables=self._variables).with_channels(given)
                x = self._entry(entry, given, at_top)
        return x

    def _note(self, site: Site, *problems: Problem) -> None:
        for problem in problems:
            # A mistake inside a block is told once, not once for each use.
            found = problem.under(site.path, site.place)
            self._problems.setdefault((found.place or found.path, problem.path + found.message), found)
        self._mistakes += len(problems)
        if len(self._problems) > MOST_SHOWN or self._mistakes > 10 * MOST_SHOWN:
            raise LimitReached

    @contextmanager
    def _noting(self, site: Site, path: str = "", place: Place | None = None) -> Iterator[None]:
        """Notes the mistakes that are raised inside, and lets the walk go on."""
        try:
            yield
        except ConfigError as failure:
            self._note(site, *(problem.under(path, place) for problem in failure.problems))

    def _entry(self, entry: Any, x: Value | None, site: Site) -> Value | None:
        self._budget.add_entry(site)
        if isinstance(entry, str) and entry.startswith("$"):
            entry, _ = substitute(entry, site.variables, site.place)
            if entry is UNKNOWN:
                return None
        name, argument, _ = split_component(entry, "layer")
        kind = None if fold(name) in self._blocks else Layer.find(name)
        block = None if kind else self._find_block(name)
        if not kind and not block:
            if isinstance(argument, dict) and isinstance(argument.get("name"), str):
                site.names.outputs[argument["name"]] = None
            own = [name for name, _ in self._blocks.values() if "." not in name]
            raise ConfigError(Layer.unknown(name, dict.fromkeys([*own, *architectures()])))
        site = site.but(path=f"{site.path} {kind.type_name if kind else name}")
        with self._noting(site):
            if kind:
                return self._use_layer(kind, argument, x, site)
            assert block
            return self._use_block(*block, argument, x, site)
        return None

    def _find_block(self, name: str) -> tuple[str, Block | None] | None:
        if fold(name) not in self._blocks and (stock := find_stock(name)):
            self.stock[stock.name] = stock.block
            return stock.name, stock.block
        return self._blocks.get(fold(name))

    def _substitute(self, written: Map, site: Site, nested: tuple[str, ...] = ()) -> Map:
        options = Map(site.place)
        for key, value in written.items():
            place = written.places[key] or site.place
            # Outside blocks, names may be those of columns, such as 'price ($)' or '2020-21'.
            keep = isinstance(value, list) if key in nested else key in _NAMING and not site.blocks
            options.put(key, UNKNOWN, place)
            with self._noting(site, f".{key}", place):
                options.put(key, *((value, place) if keep else substitute(value, site.variables, place)))
            if not keep:
                self._budget.add_option(value if options[key] is UNKNOWN else options[key], site)
        return options

    def _parse(self, kind: type[Parsed], options: Map, site: Site) -> Parsed | None:
        """None if an option is wrong, or is not known yet."""
        unknown = [key for key, value in options.items() if value is UNKNOWN and key in kind.model_fields]
        try:
            parsed = kind.parse(options.without(*unknown))
        except ConfigError as failure:
            excused = [missing(key) for key in unknown]
            self._note(site, *(problem for problem in failure.problems if problem not in excused))
            return None
        return None if unknown else parsed

    def _use_layer(self, kind: type[Layer], argument: Any, x: Value | None, site: Site) -> Value | None:
        options = self._substitute(kind.spell_out(argument, site.place), site, kind.nested)
        layer = self._parse(kind, options, site)
        for option, written in options.items():
            self._note_file(written, getattr(layer, kind.aliases.get(option, option), None))

        if kind.nested and "share_weights" in options:
            message = "it cannot share the weights of its layers. Put it in a block, and share that."
            self._note(site, Problem(message, options.places["share_weights"], ".share_weights"))

        def once(name: str, owner: Owner, x: Value | None, site: Site) -> Value | None:
            if isinstance(layer, Published):
                return self._use_published(layer, name, owner, x, site)
            reads = self._reads(layer, site) if layer else {}
            if layer and x is not None and all(reads.values()):
                return self._apply(layer, name, owner, x, site, reads)
            for option in kind.nested:
                if isinstance(options.get(option), list):
                    self.run(options[option], None, site.inside(option))
            return None

        return self._place(kind.type_name, options, once, x, site)

    def _use_published(
        self, layer: Published, name: str, owner: Owner, x: Value | None, site: Site
    ) -> Value | None:
        """Its files are read only once the data is known, so that validating a config downloads nothing."""
        kind, place = layer.type_name, layer.place_of("weights")
        backbone = Backbone(
            kind, f"{owner.name}.", layer.weights, None, site.path, place, self._latest_input, layer
        )
        self.backbones.append(backbone if x is None else backbone.described(self.trace.assets.get))
        if x is None or (found := self.backbones[-1].architecture) is None:
            return None
        if found.most_tokens and x.tensor not in self.trace.vocabularies:
            self._note_shape(
                site, "it reads text, so it must come first or name a text column as 'input'", x.tensor
            )
            return None
        if not found.most_tokens and (x.tensor.ndim != 4 or x.tensor.shape[3] != 3):
            self._note_shape(site, "it reads images, as (batch, height, width, 3)", x.tensor)
            return None
        if self.trace.corpus and not found.language_head:
            self._note_shape(
                site, "a corpus needs a language model, such as gpt2, and this is none", x.tensor
            )
            return None
        block = found.block | {
            "layers": [*found.block["layers"], *found.language_head * bool(self.trace.corpus)]
        }
        outer, reading = self._blocks, self._latest_input
        self._blocks = {fold(key): (key, Block.parse(part)) for key, part in found.parts.items()}
        inside = site.but(is_published=True, frozen=tuple(f"{owner.name}.{each}" for each in layer.frozen))
        try:
            y = self._enter(kind, Block.parse(block), Map(), name, owner, x, inside.but(lora=layer.lora))
        finally:
            self._blocks, self._latest_input = outer, reading
        inner = [each.layer.removeprefix(f"{owner.name}.") for each in self.trace.weights.values()]
        for each in layer.frozen if y else ():
            if not any(f"{known}.".startswith(f"{each}.") for known in inner):
                raise layer.error(
                    f"it has no layer '{each}'. {suggest(each, dict.fromkeys(inner), 'layers')}", "frozen"
                )
        return y

    def _note_file(self, written: Any, meant: Any) -> None:
        if isinstance(written, Text) and isinstance(meant, Path):
            self.files[id(written)] = meant

    def _reads(self, layer: Layer, site: Site) -> dict[str, Value | None]:
        """The earlier outputs that its options name."""
        found: dict[str, Value | None] = {}
        for option in layer.reads:
            names = getattr(layer, option) or []
            for name in [names] if isinstance(names, str) else names:
                found[name] = None
                with self._noting(site, f".{option}", layer.place_of(option)):
                    found[name] = site.names.read(name)
        return found

    def _use_block(
        self, name: str, block: Block | None, argument: Any, x: Value | None, site: Site
    ) -> Value | None:
        self._used.add(name)
        if name in site.blocks:
            raise mistake(f"a block cannot use itself: {' > '.join([*site.blocks, name])}.")
        if block:
            argument = block.spell_out(argument, site.place)
        options = self._substitute(as_map(argument if isinstance(argument, dict) else {}), site)
        given = options.without(*Placement.model_fields)
        for key in given:
            if block and key not in block.takes:
                advice = _advise(key, block)
                self._note(site, Problem(f"unknown option '{key}'. {advice}", given.places[key]))
                x = None

        def once(instance: str, owner: Owner, x: Value | None, site: Site) -> Value | None:
            if block and block.pretrained and given.get("weights") not in (None, UNKNOWN):
                self._note_backbone(name, block.pretrained, given, instance, x, site)
            return self._enter(name, block, given, instance, owner, x, site) if block else None

        return self._place(name, options, once, x, site)

    def _note_backbone(
        self, name: str, pretrained: Pretrained, given: Map, instance: str, x: Value | None, site: Site
    ) -> None:
        place, prefix = given.places["weights"], f"{site.names.prefix}{instance}."
        with self._noting(site, ".weights", place):
            source = source_of(given["weights"], name)
            self._note_file(given["weights"], source)
            self.backbones.append(
                Backbone(name, prefix, source, pretrained, site.path, place, self._latest_input)
            )
        if x is not None and x.tensor.ndim == 4 and x.tensor.shape[3] != len(pretrained.mean):
            self._note_shape(site, f"its weights take 3 channels, found {x.tensor.shape[3]}", x.tensor)

    def _enter(
        self, name: str, block: Block, given: Map, instance: str, owner: Owner, x: Value | None, site: Site
    ) -> Value | None:
        names = Names(f"{site.names.prefix}{instance}.", f"{owner.name}.", site.names)
        inner = site.but(names=names, variables=self._variables, blocks=(*site.blocks, name))
        inner = inner.with_channels(x)
        for key, default in block.params.items():
            usual = Map().put(key, default, place_of(block.params, key))
            value = given if key in given else self._substitute(usual, inner)
            inner.variables.put(key, value[key], value.places[key])
        cases = (each for key, each in block.cases.items() if inner.variables[key] not in (None, UNKNOWN))
        y = self.run(next(cases, block.layers), x, inner.inside("layers"))
        for offered, layer in block.offers.items():
            with self._noting(site, ".offers", block.place_of("offers")):
                site.names.outputs[f"{instance}.{offered}"] = names.read(layer)
        return y

    def _place(self, kind: str, options: Map, once: ApplyOne, x: Value | None, site: Site) -> Value | None:
        """Honours the options of every layer around `once`, which applies one copy."""
        common = options.without(*(key for key in options if key not in Placement.model_fields))
        placement = self._parse(Placement, common, site) if common else _USUAL
        if placement is None:
            placement, x = Placement(), None
            if isinstance(common.get("name"), str):
                site.names.outputs[common["name"]] = None
        name, names, shared = placement.name, site.names, None
        starts, self._starts = self._starts, []
        if placement.input is not None:
            x = None
            if site.depth == 0 or placement.input in self._inputs:
                self._latest_input = placement.input
            with self._noting(site, ".input", placement.place_of("input")):
                x = names.read(placement.input)
        elif starts:
            self._note(site, Problem(f"the data has the inputs {', '.join(starts)}. Name one with 'input'."))
        if placement.share_weights is not None:
            with self._noting(site, ".share_weights", placement.place_of("share_weights")):
                shared = names.owner(placement.share_weights, kind)
            x = x if shared else None
        if name in self._inputs and len(self._inputs) > 1 and not site.blocks:
            self._note(site, Problem(f"'{name}' is an input of the data. Choose another name.", path=".name"))
        if name and placement.repeat > 1:
            names.claim(name)
        from_epoch = shared.from_epoch if shared else max(site.from_epoch, placement.from_epoch)
        site = site.but(from_epoch=from_epoch)
        for copy in range(1, placement.repeat + 1):
            self._budget.add_layer(placement.repeat - copy, site)
            own = names.claim(f"{name}_{copy}" if placement.repeat > 1 else name) if name else None
            own = own or names.number(kind)
            if not site.blocks and (name or placement.repeat == 1):
                self.addresses[name or own] = site.address
            if names.owner_prefix + own in site.frozen:
                site = site.but(from_epoch=math.inf)
            owner = shared or Owner(kind, names.owner_prefix + own, site.from_epoch)
            x = names.outputs[own] = once(own, owner, x, site)
            names.owners[own] = owner
        if name:
            names.outputs[name] = x
        if placement.target is not None:
            self._end_head(placement.target, x, site, options.places["target"])
        return x

    def _end_head(self, target: str, x: Value | None, site: Site, place: Place | None) -> None:
        if site.depth:
            message = "a head ends in the model's own list, not inside a block or layer. Move it there."
        elif target in self.heads:
            message = f"an earlier head already predicts '{target}'. Keep one."
        else:
            self.heads[target], self._last_head = x, int(site.address[0])
            return
        self._note(site, Problem(message, place, ".target"))

    def _apply(
        self, layer: Layer, name: str, owner: Owner, x: Value, site: Site, reads: Mapping[str, Value | None]
    ) -> Value | None:
        trace, prefix = self.trace, site.names.prefix
        node = Node(prefix + name, layer, x.key, site.path, site.place, owner.name, site.from_epoch)
        node.is_published, node.lora = site.is_published, site.lora
        node.is_nested, node.input_shape = site.depth > 0, x.tensor.shape[1:]
        node.reads = {name: value.key for name, value in reads.items() if value}
        rows, values = len(trace.layers), len(trace.values)
        try:
            y = trace.apply(node, x.tensor, partial(self._resolve_branch, site))
        except _BranchFailed:
            return None
        except ShapeError as failure:
            self._note_shape(site, str(failure).rstrip("."), x.tensor)
            return None
        for row, output in trace.layers[rows:]:
            if row.path == site.path:  # Those of its branches are counted already.
                self._budget.add_sizes(row.parameters, output, site)
        for key in islice(reversed(trace.values), len(trace.values) - values):
            if key.startswith(f"{node.name}."):
                site.names.outputs[key.removeprefix(prefix)] = Value(key, trace.values[key])
        trace.values[node.name] = y
        self._producers.setdefault(y, site)
        self.nodes.append(node)
        return Value(node.name, y)

    def _resolve_branch(self, site: Site, node: Node, option: str, x: Tensor) -> Tensor:
        outer, self.nodes, start = self.nodes, [], f"{node.name}:{option}"
        y = self.run(getattr(node.layer, option), Value(start, x), site.inside(option))
        inner, self.nodes = self.nodes, outer
        if y is None:
            raise _BranchFailed
        node.branches[option] = Branch(start, inner, y.key)
        return y.tensor

    def _note_shape(self, site: Site, message: str, x: Tensor) -> None:
        source = "straight from the data"
        if producer := self._producers.get(x):
            at = f" ({producer.place})" if producer.place else ""
            source = f"from {producer.path}{at}. Check the order and sizes"
        self._note(site, Problem(f"{message}.\n  Its input, {show_shape(x.shape)}, comes {source}."))
