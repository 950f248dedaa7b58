"""One pass through a network: its weights, its random numbers, and a record of its layers."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cltrain.engine import Tensor, uniform
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.random import Key
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import ShapeError
from cltrain.nn.initializers import Draw
from cltrain.nn.input_ids import NO_IDS, InputIds
from cltrain.nn.kept import Kept
from cltrain.spec.problems import Place, Problem


@dataclass(frozen=True)
class Weight:
    layer: str
    shape: Shape
    initializer: Draw
    trainable: bool
    """Whether it trains in any epoch."""
    from_epoch: int = 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class LayerRow:
    """A line of the layer table."""

    name: str
    type_name: str
    shape: Shape
    """Of the output, without the batch."""
    parameters: int
    path: str
    place: Place | None

    @property
    def label(self) -> str:
        return f"{self.name} ({', '.join(map(str, filter(None, [self.path, self.place])))})"


@dataclass(frozen=True)
class Lookup:
    """Values from the data that a layer uses as indices."""

    ids: Tensor
    limit: int
    path: str
    place: Place | None


def key_of(name: str) -> int:
    """Randomness is keyed by name, so that adding a layer leaves the others' numbers as they were."""
    return zlib.crc32(name.encode())


@dataclass
class Trace:
    values: Mapping[str, Tensor] | None = None
    """The weights by name. Without them, placeholders stand in."""
    training: bool = False
    keys: Sequence[Key] = ()
    first_sample: Key = 0
    epoch: int | None = None
    """Counted from 1. None stands for an epoch in which all trains that ever does."""
    ids: InputIds = NO_IDS
    kept: Kept = field(default_factory=Kept)
    masks: dict[Tensor, Tensor] = field(default_factory=dict)
    lookups: list[Lookup] = field(default_factory=list)
    weights: dict[str, Weight] = field(default_factory=dict)
    updates: dict[str, Tensor] = field(default_factory=dict)
    rows: list[LayerRow] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    """One for each of the rows."""
    warnings: list[Problem] = field(default_factory=list)

    def weight(self, name: str, weight: Weight) -> Tensor:
        self.weights[name] = weight
        if self.values is None:
            return placeholder(name, weight.shape)
        if name not in self.values or self.values[name].shape != weight.shape:
            found = self.values[name].shape if name in self.values else "none"
            raise ShapeError(f"expected a weight '{name}' of shape {weight.shape}, found {found}")
        return self.values[name]

    def uniform(self, shape: Shape, name: str) -> Tensor:
        return uniform(shape, [key_of(name), *self.keys], self.first_sample)
