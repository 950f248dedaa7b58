"""The base of layers, and what a layer may ask of the network around it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar

from pydantic import PlainValidator, PositiveInt, field_validator

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import ShapeError
from cltrain.nn.initializers import Initializer
from cltrain.spec.component import Component
from cltrain.spec.options import Options
from cltrain.spec.problems import describe


def _layer_list(value: Any) -> list[Any]:
    if not isinstance(value, list) or not value:
        found = "an empty list" if value == [] else describe(value)
        raise ValueError(f"expected a list of layers, each on a line that starts with '- ', found {found}.")
    return value


Layers = Annotated[list[Any], PlainValidator(_layer_list)]
"""Layers as written. They are validated when they are run, since `$variables` have values only then."""


class Placement(Options):
    """The options of every layer and of every use of a block."""

    name: str | None = None
    """Names the output and the weights. By default layers are numbered by kind: `conv2d_1`."""
    input: str | None = None
    """The name of an earlier output to read instead of the running value."""
    repeat: PositiveInt = 1
    """How many to stack, each with its own weights."""
    trainable: bool = True
    """With false, weights and batch statistics stay as they are."""

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        # Dots join the names of nested blocks, and slashes those of a checkpoint's groups.
        if name is not None and not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"expected a name of letters, digits, '_' and '-', found {describe(name)}.")
        return name


class Scope(ABC):
    """One layer's view of the network that is being built."""

    training: bool
    """Whether this is a training step."""
    frozen: bool
    """Whether the layer, or something around it, has `trainable: false`."""

    @abstractmethod
    def weight(self, name: str, shape: Shape, initializer: Initializer, trainable: bool = True) -> Tensor:
        """One of the layer's weights. The optimizer leaves those alone that are not trainable."""

    @abstractmethod
    def update(self, name: str, value: Tensor) -> None:
        """Gives a weight that is not trainable its value for the next step."""

    @abstractmethod
    def uniform(self, shape: Shape) -> Tensor:
        """Random values in [0, 1), new for each layer, call and step. Axis 0 is the batch."""

    @abstractmethod
    def output(self, name: str) -> Tensor:
        """The output of an earlier layer or block."""

    @abstractmethod
    def run(self, option: str, x: Tensor) -> Tensor:
        """Applies the layers that one of the layer's `nested` options lists."""

    @abstractmethod
    def apply(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        """Applies another layer as a named part of this one."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Tells the user of something that is allowed, but probably not meant."""


class Layer(Component, Placement, kind="layer"):
    """A function of one tensor. Its shapes, gradients, kernels and ONNX all follow from `build`."""

    nested: ClassVar[tuple[str, ...]] = ()
    """The options that may hold `Layers`."""

    @abstractmethod
    def build(self, scope: Scope, x: Tensor) -> Tensor:
        """The output for input x, whose axis 0 is the batch. Raises ShapeError if x does not fit."""


def expect_axes(x: Tensor, *axes: str) -> None:
    """Checks that x has these axes after the batch."""
    if x.ndim != len(axes) + 1:
        raise ShapeError(f"expected input (batch, {', '.join(axes)}), found {show_shape(x.shape)}")


def show_shape(shape: Shape) -> str:
    return f"({', '.join(['batch', *map(str, shape[1:])])})"
