"""Walks a model as written, and applies its layers and blocks to a tensor.

Where the running value is None (there is no data yet, or a layer has failed), the walk goes on and
checks all that needs no shapes. So one pass finds every mistake.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from cltrain.engine import Tensor
from cltrain.engine.graph.tensor import origin
from cltrain.errors import ShapeError
from cltrain.interop.huggingface.backbone import Backbone, source_of
from cltrain.nn.blocks import Block, Pretrained
from cltrain.nn.building.limits import DEEPEST, MOST_OPTION_VALUES, GivenUp, Tally
from cltrain.nn.building.names import Names
from cltrain.nn.building.scope import Abandoned, LayerScope
from cltrain.nn.building.site import Site
from cltrain.nn.building.trace import LayerRow, Trace
from cltrain.nn.layer import Layer, Placement, show_shape
from cltrain.nn.layers.embedding import CategoryEmbedding
from cltrain.nn.stock import architectures, find_stock
from cltrain.spec import reader
from cltrain.spec.component import split_component
from cltrain.spec.expressions import UNKNOWN, substitute
from cltrain.spec.problems import MOST_SHOWN, ConfigError, Place, Problem, fold, suggest
from cltrain.spec.validation import missing
from cltrain.spec.values import Map, Text, as_map, extent, place_of

Parsed = TypeVar("Parsed", bound=Placement)


def _advise(option: str, block: Block) -> str:
    if option not in ("weights", "pretrained"):
        return suggest(option, [*block.takes, *Placement.model_fields], "options")
    if block.pretrained:
        return "Did you mean 'weights'?"
    loading = ", ".join(name for name, each in architectures().items() if each.block.pretrained)
    return f"The stock {loading} take 'weights'. To start from an earlier run, set train.init_from."


class Builder:
    def __init__(self, blocks: Mapping[str, Block | None], outputs: int | None, trace: Trace):
        """A block that is None has mistakes of its own, and its uses are passed over."""
        self.trace = trace
        self.addresses: dict[str, tuple[str, ...]] = {}
        """For each name outside the blocks, the keys that lead from the model's list to its entry."""
        self.gave_up = False
        """Whether a limit ended the walk."""
        self.backbones: list[Backbone] = []
        """The uses of blocks with `weights`."""
        self.files: dict[int, Path] = {}
        """For each text in the model that names a file, by its `id`, the absolute path."""
        self.stock: dict[str, Block] = {}
        """The stock blocks that the model uses."""
        self._blocks = {fold(name): (name, block) for name, block in blocks.items()}
        self._variables = Map().put("outputs", UNKNOWN if outputs is None else outputs, None)
        self._problems: dict[tuple[Place | str, str], Problem] = {}
        self._used: set[str] = set()
        self._tally, self._mistakes = Tally(), 0
        self._producers: dict[Tensor, Site] = {}
        self._usual_placement = Placement()

    def build(self, model: list[Any], x: Tensor | None) -> Tensor | None:
        """The model's output, or a ConfigError with all its mistakes and those of unused blocks."""
        try:
            x = self._walk(model, x)
        except GivenUp as end:
            self.gave_up = True
            raise ConfigError(*self._problems.values(), *end.args) from None
        if self._problems:
            raise ConfigError(*self._problems.values())
        return x

    def _walk(self, model: list[Any], x: Tensor | None) -> Tensor | None:
        top = Site("model", None, Names(), self._variables)
        if x is not None and self.trace.ids.categories:
            x = self.apply(CategoryEmbedding(sizes=self.trace.ids.categories), "input.categories", x, top)
        x = self.run(model, x, top)
        in_use = len(self.backbones)
        for name, block in self._blocks.values():
            if block and name not in self._used:
                unset = as_map({key: UNKNOWN for key, value in block.params.items() if value is None})
                site = Site(f"blocks.{name}", block.place_of(), Names(), self._variables)
                self._enter(name, block, unset, name, None, site)
        del self.backbones[in_use:]
        return x

    def run(self, entries: list[Any], x: Tensor | None, site: Site) -> Tensor | None:
        for index, entry in enumerate(entries):
            here = site.but(path=f"{site.path}[{index}]", place=place_of(entries, index) or site.place)
            here = here.but(address=(*site.address, str(index)))
            try:
                x = self._entry(entry, x, here if site.depth else here.with_channels(x))
            except ConfigError as failure:
                x = None
                self._note(here, *failure.problems)
        return x

    def _note(self, site: Site, *problems: Problem) -> None:
        for problem in problems:
            # A mistake inside a block is told once, not once for each use.
            found = problem.under(site.path, site.place)
            self._problems.setdefault((found.place or found.path, problem.path + found.message), found)
        self._mistakes += len(problems)
        if len(self._problems) > MOST_SHOWN or self._mistakes > 10 * MOST_SHOWN:
            raise GivenUp

    def _entry(self, entry: Any, x: Tensor | None, site: Site) -> Tensor | None:
        self._tally.add_values(1, site)
        if site.depth > DEEPEST:
            raise ConfigError(Problem(f"layers are nested more than {DEEPEST} deep."))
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
        try:
            if kind:
                return self._use_layer(kind, argument, x, site)
            assert block
            return self._use_block(*block, argument, x, site)
        except ConfigError as failure:
            self._note(site, *failure.problems)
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
            keep = key in nested and isinstance(value, list)
            try:
                options.put(key, *((value, place) if keep else substitute(value, site.variables, place)))
            except ConfigError as failure:
                self._note(site, *(problem.under(f".{key}", place) for problem in failure.problems))
                options.put(key, UNKNOWN, place)
            if not keep:
                size, height = extent(value if options[key] is UNKNOWN else options[key], MOST_OPTION_VALUES)
                self._tally.add_values(size, site)
                if height > reader.DEEPEST:
                    raise GivenUp.at(site, f"values are nested more than {reader.DEEPEST} deep.")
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

    def _use_layer(self, kind: type[Layer], argument: Any, x: Tensor | None, site: Site) -> Tensor | None:
        options = self._substitute(kind.spell_out(argument, site.place), site, kind.nested)
        layer = self._parse(kind, options, site)
        for option, written in options.items():
            self._note_file(written, getattr(layer, kind.aliases.get(option, option), None))

        def once(name: str, x: Tensor | None, site: Site) -> Tensor | None:
            if layer and self._finds_names(layer, site) and x is not None:
                return self.apply(layer, site.names.prefix + name, x, site)
            for option in kind.nested:
                if isinstance(options.get(option), list):
                    self.run(options[option], None, site.inside(option))
            return None

        return self._place(kind.type_name, options, once, x, site)

    def _note_file(self, written: Any, meant: Any) -> None:
        if isinstance(written, Text) and isinstance(meant, Path):
            self.files[id(written)] = meant

    def _finds_names(self, layer: Layer, site: Site) -> bool:
        found = True
        for option in layer.reads:
            names = getattr(layer, option) or []
            for name in [names] if isinstance(names, str) else names:
                try:
                    site.names.read(name)
                except ConfigError as failure:
                    found = False
                    self._note(site, failure.problems[0].under(f".{option}", layer.place_of(option)))
        return found

    def _use_block(
        self, name: str, block: Block | None, argument: Any, x: Tensor | None, site: Site
    ) -> Tensor | None:
        self._used.add(name)
        if name in site.blocks:
            raise ConfigError(Problem(f"a block cannot use itself: {' > '.join([*site.blocks, name])}."))
        if block:
            argument = block.spell_out(argument, site.place)
        options = self._substitute(as_map(argument if isinstance(argument, dict) else {}), site)
        given = options.without(*Placement.model_fields)
        for key in given:
            if block and key not in block.takes:
                advice = _advise(key, block)
                self._note(site, Problem(f"unknown option '{key}'. {advice}", given.places[key]))
                x = None

        def once(instance: str, x: Tensor | None, site: Site) -> Tensor | None:
            if block and block.pretrained and given.get("weights") not in (None, UNKNOWN):
                self._note_backbone(name, block.pretrained, given, instance, x, site)
            return self._enter(name, block, given, instance, x, site) if block else None

        return self._place(name, options, once, x, site)

    def _note_backbone(
        self, name: str, pretrained: Pretrained, given: Map, instance: str, x: Tensor | None, site: Site
    ) -> None:
        place, prefix = given.places["weights"], f"{site.names.prefix}{instance}."
        try:
            source = source_of(given["weights"], name)
        except ConfigError as failure:
            return self._note(site, *(problem.under("", place) for problem in failure.problems))
        self._note_file(given["weights"], source)
        self.backbones.append(Backbone(name, prefix, source, pretrained, site.path, place))
        if x is not None and x.ndim == 4 and x.shape[3] != len(pretrained.mean):
            message = f"its weights take 3 channels, found {x.shape[3]}.\n  {self._provenance(x)}"
            self._note(site, Problem(message))

    def _enter(
        self, name: str, block: Block, given: Map, instance: str, x: Tensor | None, site: Site
    ) -> Tensor | None:
        names = Names(f"{site.names.prefix}{instance}.", site.names)
        inner = site.but(names=names, variables=self._variables, blocks=(*site.blocks, name))
        inner = inner.with_channels(x)
        for key, default in block.params.items():
            if key not in given:
                value = self._substitute(Map().put(key, default, place_of(block.params, key)), inner)
            else:
                value = given
            inner.variables.put(key, value[key], value.places[key])
        return self.run(block.layers, x, inner.inside("layers"))

    def _place(
        self,
        kind: str,
        options: Map,
        once: Callable[[str, Tensor | None, Site], Tensor | None],
        x: Tensor | None,
        site: Site,
    ) -> Tensor | None:
        """Honours `name`, `input`, `repeat` and `trainable` around `once`, which applies one copy."""
        common = options.without(*(key for key in options if key not in Placement.model_fields))
        placement = self._parse(Placement, common, site) if common else self._usual_placement
        if placement is None:
            placement, x = Placement(), None
            if isinstance(common.get("name"), str):
                site.names.outputs[common["name"]] = None
        name, names = placement.name, site.names
        if placement.input is not None:
            try:
                x = names.read(placement.input)
            except ConfigError as failure:
                x = None
                self._note(site, failure.problems[0].under(".input", options.places["input"]))
        if name and placement.repeat > 1:
            names.claim(name)
        site = site.but(from_epoch=max(site.from_epoch, placement.from_epoch))
        for copy in range(1, placement.repeat + 1):
            self._tally.add_layer(placement.repeat - copy, site)
            own = names.claim(f"{name}_{copy}" if placement.repeat > 1 else name) if name else None
            own = own or names.number(kind)
            if not site.blocks and (name or placement.repeat == 1):
                self.addresses[name or own] = site.address
            x = names.outputs[own] = once(own, x, site)
        if name:
            names.outputs[name] = x
        return x

    def apply(self, layer: Layer, name: str, x: Tensor, site: Site) -> Tensor | None:
        scope = LayerScope(self, layer, name, site)
        top = site.path.split(" ")[0]
        try:
            with origin(f"{top} {name if site.depth else layer.type_name}"):
                y = layer.build(scope, x)
        except Abandoned:
            return None
        except ShapeError as failure:
            self._note(site, Problem(f"{str(failure).rstrip('.')}.\n  {self._provenance(x)}"))
            return None
        self._tally.add_sizes(scope.size, y, site)
        scope.pass_mask(x, y)
        self._producers.setdefault(y, site)
        self.trace.outputs.append(y)
        self.trace.rows.append(
            LayerRow(name, layer.type_name, y.shape[1:], scope.size, site.path, site.place)
        )
        return y

    def _provenance(self, x: Tensor) -> str:
        producer = self._producers.get(x)
        if producer is None:
            return f"Its input, {show_shape(x.shape)}, comes straight from the data."
        at = f" ({producer.place})" if producer.place else ""
        return f"Its input, {show_shape(x.shape)}, comes from {producer.path}{at}. Check the order and sizes."
