"""The base of layers, and what a layer may ask of the network around it."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import Field, PlainValidator, PositiveInt, field_validator, model_validator

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import ShapeError
from cltrain.nn.constants import Constants
from cltrain.nn.initializers import Draw
from cltrain.spec.component import Component
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Problem, describe


def _layer_list(value: Any) -> list[Any]:
    if not isinstance(value, list) or not value:
        found = "an empty list" if value == [] else describe(value)
        raise ValueError(f"expected a list of layers, each on a line that starts with '- ', found {found}.")
    return value


Layers = Annotated[list[Any], PlainValidator(_layer_list)]
"""Layers as written. They are validated when they are run, since `$variables` have values only then."""


Axes = int | Annotated[list[int], Field(min_length=1)]


class Unfreezing(Options):
    from_epoch: PositiveInt
    """The first epoch in which the weights train. Epochs are counted from 1."""


class Placement(Options):
    """The options of every layer and of every use of a block."""

    name: str | None = None
    """Names the output and the weights. By default layers are numbered by kind: `conv2d_1`."""
    input: str | None = None
    """The name of an earlier output, or of one of the data's inputs, to read instead of the running value."""
    repeat: PositiveInt = 1
    """How many to stack, each with its own weights."""
    trainable: bool | Unfreezing = True
    """With false, weights and batch statistics stay as they are; with `{from_epoch: N}`, until epoch N."""
    share_weights: str | None = None
    """The name of an earlier layer or block of the same kind, whose weights this one uses."""
    target: str | None = None
    """The column that this output predicts, in a model with a head for each of several targets."""

    @property
    def from_epoch(self) -> float:
        """The first epoch in which it trains; infinite if it never does."""
        if isinstance(self.trainable, Unfreezing):
            return self.trainable.from_epoch
        return 1 if self.trainable else math.inf

    @model_validator(mode="after")
    def _check_sharing(self) -> Self:
        if self.share_weights and self.trainable is not True:
            message = f"shared weights train as their owner's do. Set it on '{self.share_weights}'."
            raise ConfigError(Problem(message, path=".trainable"))
        return self

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        # Dots join the names of nested blocks, and slashes those of a checkpoint's groups.
        if name is not None and not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"expected a name of letters, digits, '_' and '-', found {describe(name)}.")
        return name


class History(NamedTuple):
    """Of a series' windows. Their channels begin with the targets, and then the other columns."""

    targets: int
    columns: int
    horizon: int
    season: int


class Scope(Protocol):
    """One layer's view of the network that is being built.

    `training`, `frozen`, `weight`, `update`, `uniform` and `warn` are promised; the rest is cltrain's own.
    """

    training: bool
    """Whether this is a training step."""
    frozen: bool
    """Whether the layer, or something around it, does not train in this epoch."""
    in_corpus: bool
    """Whether the network is a language model."""
    constant: Constants
    """For numbers that a sweep may vary."""
    full_shape: Shape | None
    """Of one sample of the layer's input, when texts have their full length."""

    def weight(
        self, name: str, shape: Shape, initializer: Draw | str, trainable: bool = True, inputs: int = -1
    ) -> Tensor:
        """One of the layer's weights, with an initializer such as "zeros" or "glorot_uniform".

        The optimizer leaves those alone that are not trainable. A kernel's first `inputs` axes are summed.
        """

    def fitted(self, name: str, shape: Shape, x: Tensor, fit: Callable[[Array], Array]) -> Tensor:
        """A weight that never trains. `fit` computes it from the values of x for some training samples."""

    def update(self, name: str, value: Tensor) -> None:
        """Gives a weight that is not trainable its value for the next step."""

    def asset(self, name: str, read: Callable[[], bytes]) -> bytes:
        """What `read` takes from a file. Checkpoints keep it, so `read` is called only for a new run."""

    def uniform(self, shape: Shape) -> Tensor:
        """Random values in [0, 1), new for each layer, call and step. Axis 0 is the batch."""

    def output(self, name: str) -> Tensor:
        """The output of an earlier layer or block."""

    def publish(self, name: str, x: Tensor) -> None:
        """Offers a further output to later layers, as `LAYER.name`."""

    def vocabulary(self, x: Tensor) -> int | None:
        """How many ids there are, if x comes from the tokens of a text."""

    def history(self, x: Tensor) -> History | None:
        """What x holds, if it is the input of a forecast."""

    def quantiles(self, x: Tensor) -> Mapping[int, tuple[float, ...]] | None:
        """If x is a table's `columns`: by the place of each number, its quantiles in the training rows."""

    def positions(self) -> Tensor | None:
        """Each token's place in its document, as (batch or 1, steps), where that is not simply its step."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor | None:
        """While text is generated, causal attention over these and all earlier tokens. Otherwise None."""

    def looks_ahead(self, advice: str = "") -> None:
        """Says that a position's result depends on later ones. Raises a ShapeError in a language model."""

    def fix_length(self) -> None:
        """Says that the result depends on how much padding there is, so texts must keep their full length."""

    def mask(self, x: Tensor) -> Tensor | None:
        """Booleans of x's shape without the channels, false at padding; None if x has no padding."""

    def optional_mask(self, x: Tensor) -> Tensor | None:
        """`mask`, for the layers that read the padding under `data.padding: fixed`."""

    def with_mask(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """x, with the mask that later layers find for it."""

    def indices(self, x: Tensor, limit: int) -> Tensor:
        """x as int32. The data is checked to give it only whole numbers from 0 to `limit` - 1."""

    def run(self, option: str, x: Tensor) -> Tensor:
        """Applies the layers that one of the layer's `nested` options lists."""

    def apply(self, layer: "Layer", x: Tensor, name: str) -> Tensor:
        """Applies another layer as a named part of this one."""

    def warn(self, message: str) -> None:
        """Tells the user of something that is allowed, but probably not meant."""


class Layer(Component, Placement, kind="layer"):
    """A function of one tensor. Its shapes, gradients, kernels and ONNX all follow from `build`."""

    nested: ClassVar[tuple[str, ...]] = ()
    """The options that may hold `Layers`."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The options that name earlier outputs."""
    keeps_mask: ClassVar[bool] = False
    """Whether positions stay in place and padding reaches no other, so the output has the input's mask."""
    is_pointwise: ClassVar[bool] = False
    """Whether it treats each position alone, although it makes its output's mask itself."""

    @abstractmethod
    def build(self, scope: Scope, x: Tensor) -> Tensor:
        """The output for input x, whose axis 0 is the batch. Raises ShapeError if x does not fit."""

    def _own_path(self) -> str:
        """The network names the layer, as it does a block."""
        return ""


def expect_axes(x: Tensor, *axes: str) -> None:
    """Checks that x has these axes after the batch."""
    if x.ndim != len(axes) + 1:
        raise ShapeError(f"expected input (batch, {', '.join(axes)}), found {show_shape(x.shape)}")


def expect_positions(x: Tensor) -> None:
    if x.ndim < 3:
        raise ShapeError(f"expected input (batch, positions..., channels), found {show_shape(x.shape)}")


def sample_axis(x: Tensor, axis: int) -> int:
    """The axis, counted from the front. No layer may mix samples, so the batch's is refused."""
    if not 0 < abs(axis) < x.ndim:
        raise ShapeError(
            f"expected an axis from 1 to {x.ndim - 1} or from -1 to -{x.ndim - 1}, found {axis}. "
            "Axis 0 is the batch"
        )
    return axis % x.ndim


def sample_axes(x: Tensor, axes: int | Sequence[int]) -> tuple[int, ...]:
    found = [sample_axis(x, axis) for axis in ([axes] if isinstance(axes, int) else axes)]
    if len(set(found)) < len(found):
        raise ShapeError(f"expected each axis once, found {axes}")
    return tuple(sorted(found))


def show_shape(shape: Shape) -> str:
    return f"({', '.join(['batch', *map(str, shape[1:])])})"
