"""A model with its blocks, repeats and variables written out, and what is known of its parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cltrain.engine.graph.dtypes import DType, Shape
from cltrain.errors import InputError
from cltrain.nn.initializers import Draw
from cltrain.nn.layer import History, Layer
from cltrain.spec.problems import ConfigError, Place, Problem

COLUMNS, OUTPUT = "columns", "output"
"""The input that holds a table's numbers, categories and dates; and a model's only output."""


@dataclass(frozen=True)
class Input:
    """One of the arrays that a network takes. Its shape leaves out the batch."""

    shape: Shape
    dtype: DType = "float32"
    vocabulary: int | None = None
    """For the tokens of a text, how many ids there are. The id 0 is padding."""
    categories: int | None = None
    """For the ids of a category, how many there are. Their learned vectors join the input `columns`."""
    history: History | None = None
    """For the windows that a forecast is made from."""
    quantiles: Mapping[int, tuple[float, ...]] | None = field(default=None, compare=False)
    """For a table's `columns`: by the place of each number, its quantiles in the training rows."""
    corpus: Literal["plain", "packed"] | None = None
    """For the tokens of a language model. Where documents are packed, each one's first id is negated."""


@dataclass
class Node:
    """One use of a layer. Values are known by keys: a node's name is the key of its output."""

    name: str
    layer: Layer
    source: str
    """The key of its input."""
    path: str
    place: Place | None
    owner: str
    """The node whose weights it has: itself, unless it shares them."""
    from_epoch: float = 1
    is_nested: bool = False
    is_published: bool = False
    """Whether it is part of a `pretrained` layer, which drops nothing while it is frozen."""
    lora: int | None = None
    """The rank of its kernels' adapters."""
    input_shape: Shape | None = None
    reads: dict[str, str] = field(default_factory=dict)
    """The keys of the other values that it names."""
    branches: dict[str, Branch] = field(default_factory=dict)
    """By option, the layers inside it."""


@dataclass(frozen=True)
class Branch:
    start: str
    nodes: list[Node]
    result: str


@dataclass(frozen=True)
class Weight:
    layer: str
    shape: Shape
    initializer: Draw
    trainable: bool
    """Whether it trains in any epoch."""
    from_epoch: int = 1
    is_base: bool = False
    """Whether it stays as it is under adapters."""
    inputs: int = -1
    """Of a kernel, how many of its first axes are summed."""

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

    def error(self, message: str) -> ConfigError:
        return ConfigError(Problem(message, self.place, self.path))


@dataclass(frozen=True)
class Assets:
    """What layers read from files beside their weights. A checkpoint holds it, so that it stands alone."""

    contents: dict[str, bytes] = field(default_factory=dict)
    """By `layer/name`."""
    sealed: bool = False
    """Whether they come from a model file, whose config may open no other file."""

    def get(self, name: str, read: Callable[[], bytes]) -> bytes:
        if name not in self.contents:
            if self.sealed:
                raise InputError(f"the checkpoint lacks /assets/{name}.")
            self.contents[name] = read()
        return self.contents[name]
