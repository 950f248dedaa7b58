"""Walks a model as written, and applies its layers and blocks to a tensor.

Where the running value is None (there is no data yet, or a layer has failed), the walk goes on and
checks all that needs no shapes. So one pass finds every mistake.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.tensor import origin
from cltrain.engine.graph.traversal import topological
from cltrain.errors import ShapeError
from cltrain.nn.blocks import Block
from cltrain.nn.initializers import Draw, Initializer
from cltrain.nn.layer import Layer, Placement, Scope, show_shape
from cltrain.nn.names import Names
from cltrain.nn.trace import LayerRow, Lookup, Trace, Weight
from cltrain.spec.component import split_component
from cltrain.spec.expressions import UNKNOWN, substitute
from cltrain.spec.problems import ConfigError, Place, Problem, fold, suggest
from cltrain.spec.values import Map, as_map, place_of
from cltrain.spec.wording import missing

MOST_LAYERS = 10_000
DEEPEST = 32

Parsed = TypeVar("Parsed", bound=Placement)


@dataclass(frozen=True)
class _Site:
    """Where in the model an entry stands."""

    path: str
    place: Place | None
    names: Names
    variables: Map
    from_epoch: float = 1
    depth: int = 0
    blocks: tuple[str, ...] = ()
    address: tuple[str, ...] = ()

    def with_channels(self, x: Tensor | None) -> _Site:
        width = UNKNOWN if x is None else x.shape[-1]
        return replace(self, variables=as_map(self.variables).put("channels", width, None))


class _Abandoned(Exception):
    """Ends a layer whose inner layers failed; their problems are already noted."""


class Builder:
    def __init__(self, blocks: Mapping[str, Block | None], outputs: int | None, trace: Trace):
        """A block that is None has mistakes of its own, and its uses are passed over."""
        self.trace = trace
        self.addresses: dict[str, tuple[str, ...]] = {}
        """For each name outside the blocks, the keys that lead from the model's list to its entry."""
        self._blocks = {fold(name): (name, block) for name, block in blocks.items()}
        self._variables = Map().put("outputs", UNKNOWN if outputs is None else outputs, None)
        self._problems: dict[tuple[Place | str, str], Problem] = {}
        self._used: set[str] = set()
        self._count = 0
        self._producers: dict[Tensor, _Site] = {}

    def build(self, model: list[Any], x: Tensor | None) -> Tensor | None:
        """The model's output, or a ConfigError with all its mistakes and those of unused blocks."""
        x = self.run(model, x, _Site("model", None, Names(), self._variables))
        for name, block in self._blocks.values():
            if block and name not in self._used:
                unset = as_map({key: UNKNOWN for key, value in block.params.items() if value is None})
                site = _Site(f"blocks.{name}", block.place_of(), Names(), self._variables)
                self._enter(name, block, unset, name, None, site)
        if self._problems:
            raise ConfigError(*self._problems.values())
        return x

    def run(self, entries: list[Any], x: Tensor | None, site: _Site) -> Tensor | None:
        for index, entry in enumerate(entries):
            here = replace(site, path=f"{site.path}[{index}]", place=place_of(entries, index) or site.place)
            here = replace(here, address=(*site.address, str(index)))
            try:
                x = self._entry(entry, x, here if site.depth else here.with_channels(x))
            except ConfigError as failure:
                x = None
                self._note(here, *failure.problems)
        return x

    def _note(self, site: _Site, *problems: Problem) -> None:
        for problem in problems:
            # A mistake inside a block is told once, not once for each use.
            found = problem.under(site.path, site.place)
            self._problems.setdefault((found.place or found.path, problem.path + found.message), found)

    def _entry(self, entry: Any, x: Tensor | None, site: _Site) -> Tensor | None:
        if self._count > MOST_LAYERS:
            return None
        if site.depth > DEEPEST:
            raise ConfigError(Problem(f"layers are nested more than {DEEPEST} deep."))
        if isinstance(entry, str) and entry.startswith("$"):
            entry, _ = substitute(entry, site.variables, site.place)
            if entry is UNKNOWN:
                return None
        name, argument, _ = split_component(entry, "layer")
        kind = None if fold(name) in self._blocks else Layer.find(name)
        if kind is None and fold(name) not in self._blocks:
            if isinstance(argument, dict) and isinstance(argument.get("name"), str):
                site.names.outputs[argument["name"]] = None
            raise ConfigError(Layer.unknown(name, [name for name, _ in self._blocks.values()]))
        site = replace(site, path=f"{site.path} {kind.type_name if kind else name}")
        try:
            if kind:
                return self._use_layer(kind, argument, x, site)
            return self._use_block(*self._blocks[fold(name)], argument, x, site)
        except ConfigError as failure:
            self._note(site, *failure.problems)
            return None

    def _substitute(self, written: Map, site: _Site, nested: tuple[str, ...] = ()) -> Map:
        options = Map(site.place)
        for key, value in written.items():
            place = written.places[key] or site.place
            try:
                keep = key in nested and isinstance(value, list)
                options.put(key, *((value, place) if keep else substitute(value, site.variables, place)))
            except ConfigError as failure:
                self._note(site, *(problem.under(f".{key}", place) for problem in failure.problems))
                options.put(key, UNKNOWN, place)
        return options

    def _parse(self, kind: type[Parsed], options: Map, site: _Site) -> Parsed | None:
        """None if an option is wrong, or is not known yet."""
        unknown = [key for key, value in options.items() if value is UNKNOWN and key in kind.model_fields]
        try:
            parsed = kind.parse(options.without(*unknown))
        except ConfigError as failure:
            excused = [missing(key) for key in unknown]
            self._note(site, *(problem for problem in failure.problems if problem not in excused))
            return None
        return None if unknown else parsed

    def _use_layer(self, kind: type[Layer], argument: Any, x: Tensor | None, site: _Site) -> Tensor | None:
        options = self._substitute(kind.spell_out(argument, site.place), site, kind.nested)
        layer = self._parse(kind, options, site)

        def once(name: str, x: Tensor | None, site: _Site) -> Tensor | None:
            if layer and self._finds_names(layer, site) and x is not None:
                return self.apply(layer, site.names.prefix + name, x, site)
            for option in kind.nested:
                if isinstance(options.get(option), list):
                    self.run(options[option], None, _inside(site, option))
            return None

        return self._place(kind.type_name, options, once, x, site)

    def _finds_names(self, layer: Layer, site: _Site) -> bool:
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
        self, name: str, block: Block | None, argument: Any, x: Tensor | None, site: _Site
    ) -> Tensor | None:
        self._used.add(name)
        if name in site.blocks:
            raise ConfigError(Problem(f"a block cannot use itself: {' > '.join([*site.blocks, name])}."))
        if block:
            argument = block.spell_out(argument, site.place)
        options = self._substitute(as_map(argument if isinstance(argument, dict) else {}), site)
        given = options.without(*Placement.model_fields)
        for key in given:
            if block and key not in block.params:
                advice = suggest(key, [*block.params, *Placement.model_fields], "options")
                self._note(site, Problem(f"unknown option '{key}'. {advice}", given.places[key]))
                x = None

        def once(instance: str, x: Tensor | None, site: _Site) -> Tensor | None:
            return self._enter(name, block, given, instance, x, site) if block else None

        return self._place(name, options, once, x, site)

    def _enter(
        self, name: str, block: Block, given: Map, instance: str, x: Tensor | None, site: _Site
    ) -> Tensor | None:
        names = Names(f"{site.names.prefix}{instance}.", site.names)
        inner = replace(site, names=names, variables=self._variables, blocks=(*site.blocks, name))
        inner = inner.with_channels(x)
        for key, default in block.params.items():
            if key not in given:
                value = self._substitute(Map().put(key, default, place_of(block.params, key)), inner)
            else:
                value = given
            inner.variables.put(key, value[key], value.places[key])
        return self.run(block.layers, x, _inside(inner, "layers"))

    def _place(
        self,
        kind: str,
        options: Map,
        once: Callable[[str, Tensor | None, _Site], Tensor | None],
        x: Tensor | None,
        site: _Site,
    ) -> Tensor | None:
        """Honours `name`, `input`, `repeat` and `trainable` around `once`, which applies one copy."""
        common = options.without(*(key for key in options if key not in Placement.model_fields))
        placement = self._parse(Placement, common, site)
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
        site = replace(site, from_epoch=max(site.from_epoch, placement.from_epoch))
        for copy in range(1, placement.repeat + 1):
            self._count += 1
            if self._count > MOST_LAYERS:
                if self._count == MOST_LAYERS + 1:
                    self._note(site, Problem(f"the model has over {MOST_LAYERS:,} layers. Lower 'repeat'."))
                return None
            own = names.claim(f"{name}_{copy}" if placement.repeat > 1 else name) if name else None
            own = own or names.number(kind)
            if not site.blocks and (name or placement.repeat == 1):
                self.addresses[name or own] = site.address
            x = names.outputs[own] = once(own, x, site)
        if name:
            names.outputs[name] = x
        return x

    def apply(self, layer: Layer, name: str, x: Tensor, site: _Site) -> Tensor | None:
        scope = _LayerScope(self, layer, name, site)
        top = site.path.split(" ")[0]
        try:
            with origin(f"{top} {name if site.depth else layer.type_name}"):
                y = layer.build(scope, x)
        except _Abandoned:
            return None
        except ShapeError as failure:
            self._note(site, Problem(f"{str(failure).rstrip('.')}.\n  {self._provenance(x)}"))
            return None
        scope.pass_mask(x, y)
        self._producers.setdefault(y, site)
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


def _inside(site: _Site, option: str) -> _Site:
    return replace(site, path=f"{site.path}.{option}", depth=site.depth + 1, address=(*site.address, option))


class _LayerScope(Scope):
    def __init__(self, builder: Builder, layer: Layer, name: str, site: _Site):
        self.training = builder.trace.training
        epoch = builder.trace.epoch
        self.frozen = site.from_epoch == math.inf if epoch is None else site.from_epoch > epoch
        self.size = 0
        self._builder = builder
        self._trace = builder.trace
        self._layer = layer
        self._name = name
        self._site = site
        self._draws = 0
        self._saw_mask = False

    def weight(self, name: str, shape: Shape, initializer: Draw | str, trainable: bool = True) -> Tensor:
        draw = Initializer.parse(initializer) if isinstance(initializer, str) else initializer
        trainable = trainable and self._site.from_epoch < math.inf
        weight = Weight(self._name, shape, draw, trainable, int(self._site.from_epoch) if trainable else 1)
        self.size += weight.size
        return self._trace.weight(f"{self._name}/{name}", weight)

    def update(self, name: str, value: Tensor) -> None:
        self._trace.updates[f"{self._name}/{name}"] = value

    def uniform(self, shape: Shape) -> Tensor:
        self._draws += 1
        return self._trace.uniform(shape, f"{self._name}/{self._draws}")

    def output(self, name: str) -> Tensor:
        return _or_abandon(self._site.names.read(name))

    def mask(self, x: Tensor) -> Tensor | None:
        self._saw_mask = True
        return self._trace.masks.get(x)

    def with_mask(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:
            self._trace.masks[x] = mask.broadcast_to(x.shape[:-1])
        return x

    def pass_mask(self, x: Tensor, y: Tensor) -> None:
        """Carries the input's mask over to the output, unless the layer has seen to it."""
        if x not in self._trace.masks or y in self._trace.masks:
            return
        if self._layer.keeps_mask:
            self.with_mask(y, self._trace.masks[x])
        elif not self._saw_mask:
            self.warn("the padding mask ends here: this layer and later ones treat padding as data.")

    def indices(self, x: Tensor, limit: int) -> Tensor:
        sources = {node.attrs["name"] for node in topological([x]) if node.op == "input"}
        if not sources.isdisjoint(self._trace.weights):
            raise ShapeError("expected ids from the data, found values that depend on weights")
        self._trace.lookups.append(Lookup(x, limit, self._site.path, self._site.place))
        return x.astype("int32")

    def run(self, option: str, x: Tensor) -> Tensor:
        return _or_abandon(self._builder.run(getattr(self._layer, option), x, _inside(self._site, option)))

    def apply(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        site = replace(self._site, depth=self._site.depth + 1)
        return _or_abandon(self._builder.apply(layer, f"{self._name}.{name}", x, site))

    def warn(self, message: str) -> None:
        self._trace.warnings.append(Problem(message, self._site.place, self._site.path))


def _or_abandon(x: Tensor | None) -> Tensor:
    if x is None:
        raise _Abandoned
    return x
