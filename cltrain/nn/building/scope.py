"""The scope that the builder gives to each layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.traversal import topological
from cltrain.errors import ShapeError
from cltrain.nn.building.site import Site
from cltrain.nn.building.trace import Lookup, Weight
from cltrain.nn.initializers import Draw, Initializer
from cltrain.nn.layer import Layer, Scope
from cltrain.spec.problems import Problem

if TYPE_CHECKING:
    from cltrain.nn.building.builder import Builder


class Abandoned(Exception):
    """Ends a layer whose inner layers failed; their problems are already noted."""


class LayerScope(Scope):
    def __init__(self, builder: Builder, layer: Layer, name: str, site: Site):
        self.training = builder.trace.training
        epoch = builder.trace.epoch
        self.frozen = site.from_epoch == math.inf if epoch is None else site.from_epoch > epoch
        self.vocabulary = builder.trace.ids.vocabulary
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

    def keep(self, name: str, read: Callable[[], bytes]) -> bytes:
        return self._trace.kept.get(f"{self._name}/{name}", read)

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
        return _or_abandon(self._builder.run(getattr(self._layer, option), x, self._site.inside(option)))

    def apply(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        site = replace(self._site, depth=self._site.depth + 1)
        return _or_abandon(self._builder.apply(layer, f"{self._name}.{name}", x, site))

    def warn(self, message: str) -> None:
        self._trace.warnings.append(Problem(message, self._site.place, self._site.path))


def _or_abandon(x: Tensor | None) -> Tensor:
    if x is None:
        raise Abandoned
    return x
