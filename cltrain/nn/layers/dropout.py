"""Layers that zero values at random, in training only."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from cltrain.engine import Tensor, where
from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import ShapeError
from cltrain.nn.layer import Layer, Scope, show_shape

Rate = Annotated[float, Field(ge=0, lt=1)]
_HINTS = {"p": "rate", "drop_prob": "rate", "seed": "The top-level 'seed' decides all random numbers."}


def drop(scope: Scope, x: Tensor, rate: float, shape: Shape | None = None) -> Tensor:
    """`shape` is that of the draws, which broadcast to x."""
    if not scope.training or not rate:
        return x
    survives = scope.uniform(shape or x.shape) >= scope.constant(rate)
    return where(survives, x * scope.constant(1 / (1 - rate)), 0)


def drop_samples(scope: Scope, x: Tensor, rate: float) -> Tensor:
    return drop(scope, x, rate, (x.shape[0], *(1,) * (x.ndim - 1)))


class Dropout(Layer):
    """In training, zeroes a random share of the values and scales up the rest to keep the mean."""

    keeps_mask = True
    hints: ClassVar = _HINTS

    rate: Rate
    """The share that is zeroed."""
    noise_shape: list[PositiveInt | None] | None = None
    """1 for each axis that is dropped as a whole, else null: [null, 1, 1, null] drops an image's channels."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        wanted = self.noise_shape or [None] * x.ndim
        pairs = list(zip(wanted, x.shape, strict=False))
        if len(wanted) != x.ndim or wanted[0] or any(n not in (None, 1, size) for n, size in pairs):
            raise ShapeError(
                f"expected a noise_shape with null for the batch, and null or 1 for each other axis "
                f"of {show_shape(x.shape)}"
            )
        return drop(scope, x, self.rate, tuple(n or size for n, size in pairs))


class DropPath(Layer):
    """In training, zeroes whole samples and scales up the rest. It goes last in a residual's layers."""

    keeps_mask = True
    known_as = ("stochastic_depth",)
    hints: ClassVar = _HINTS

    rate: Rate
    """The share of the samples that skip the branch."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return drop_samples(scope, x, self.rate)
