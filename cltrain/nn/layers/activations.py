"""Activations: layers of their own, and values of the `activation` option."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from cltrain import engine
from cltrain.engine import Tensor, clip, exp, where
from cltrain.engine.graph.composites import gelu, tanh_gelu
from cltrain.nn.initializers import Initializer, zeros
from cltrain.nn.layer import Axes, Layer, Scope, sample_axes, sample_axis
from cltrain.spec.options import Also

NO_SCORE = -1e9
"""A score that softmax makes 0 of. It is finite, so that a row of nothing else gives no NaN."""


class Activation(Layer, abstract=True):
    keeps_mask = True
    hints: ClassVar = {"inplace": "cltrain plans memory itself. Remove the key."}


def _define(name: str, meaning: str, function: Callable[[Tensor], Tensor], *known_as: str) -> None:
    """Registers an activation that has no options."""
    body = {"__module__": __name__, "__doc__": meaning, "known_as": known_as}
    type(name, (Activation,), body | {"build": lambda self, scope, x: function(x)})


def _softplus(x: Tensor) -> Tensor:
    return where(x > 0, x, 0) + engine.log1p(exp(where(x > 0, -x, x)))


_FINAL = "After a final sigmoid, a loss that takes logits reads its input."
_define("Abs", "The absolute value.", abs)
_define("Relu6", "min(max(x, 0), 6).", lambda x: clip(x, 0, 6))
_define("Sigmoid", f"1 / (1 + exp(-x)). {_FINAL}", engine.sigmoid)
_define("Silu", "x * sigmoid(x).", lambda x: x * engine.sigmoid(x))
_define("Swish", "Keras's other name for `silu`.", lambda x: x * engine.sigmoid(x))
_define("Tanh", "The hyperbolic tangent.", engine.tanh)
_define("Softplus", "log(1 + exp(x)).", _softplus)
_define("HardSigmoid", "relu6(x + 3) / 6.", lambda x: clip(x + 3, 0, 6) * (1 / 6))
_define("HardSwish", "x * hard_sigmoid(x).", lambda x: x * clip(x + 3, 0, 6) * (1 / 6), "hard_silu")


class Relu(Activation):
    """max(x, 0)."""

    max_value: PositiveFloat | None = None
    """The largest output."""
    negative_slope: NonNegativeFloat = 0.0
    """The slope below the threshold."""
    threshold: NonNegativeFloat = 0.0
    """Values up to this one count as negative."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if self.negative_slope or self.threshold:
            y = where(x <= self.threshold, (x - self.threshold) * self.negative_slope, x)
            return clip(y, -math.inf, self.max_value) if self.max_value else y
        return clip(x, 0, self.max_value) if self.max_value else engine.relu(x)


class LeakyRelu(Activation):
    """x where it is positive, else negative_slope * x."""

    aliases: ClassVar = {"alpha": "negative_slope"}

    negative_slope: NonNegativeFloat = 0.3
    """The default is that of Keras's layer; PyTorch has 0.01."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return where(x > 0, x, x * self.negative_slope)


class Prelu(Activation):
    """x where it is positive, else alpha * x, with a learned `alpha` for each value of a sample."""

    shared_axes: Axes | None = None
    """The axes along which alpha is the same: [1, 2] gives an image one for each channel."""
    alpha_initializer: Initializer = zeros
    """How alpha starts."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        shared = () if self.shared_axes is None else sample_axes(x, self.shared_axes)
        shape = tuple(1 if axis in shared else x.shape[axis] for axis in range(1, x.ndim))
        return where(x > 0, x, x * scope.weight("alpha", shape, self.alpha_initializer))


class Elu(Activation):
    """x where it is positive, else alpha * (exp(x) - 1)."""

    alpha: float = 1.0
    """Very negative values approach -alpha."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        # The unused branch must stay finite too, or its gradient would be NaN.
        return where(x > 0, x, (exp(where(x > 0, 0, x)) - 1) * self.alpha)


class Gelu(Activation):
    """x times the standard normal distribution function at x."""

    approximate: bool = False
    """Whether to use the approximation by tanh."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return tanh_gelu(x) if self.approximate else gelu(x)


class HardTanh(Activation):
    """x, kept between two bounds."""

    known_as = ("clip", "clamp")
    aliases: ClassVar = {"min_val": "min_value", "max_val": "max_value"}

    min_value: float = -1.0
    """The smallest output."""
    max_value: float = 1.0
    """The largest output."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_value >= self.max_value:
            found = f"{self.min_value:g} and {self.max_value:g}"
            raise ValueError(f"expected min_value below max_value, found {found}.")
        return self

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return clip(x, self.min_value, self.max_value)


class Threshold(Activation):
    """x where it is above the threshold, else default_value."""

    aliases: ClassVar = {"value": "default_value"}

    threshold: float = 0.0
    """Values up to this one are replaced."""
    default_value: float = 0.0
    """What replaces them."""
    above: float | None = None
    """What replaces all other values: 1 makes a step function, through which no gradient flows."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return where(x <= self.threshold, self.default_value, x if self.above is None else self.above)


class Softmax(Activation):
    """Probabilities along an axis. After a final softmax, a loss that takes logits reads its input."""

    hints: ClassVar = {"dim": "axis"}

    axis: int = -1
    """The axis along which they add up to 1. Padding gets none of it."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return engine.softmax(_filled(x, _mask_along(scope, x, self.axis), NO_SCORE), self.axis)


class LogSoftmax(Activation):
    """The logarithm of `softmax`. After a final one, a loss that takes logits reads its input."""

    hints: ClassVar = {"dim": "axis"}

    axis: int = -1
    """The axis along which the probabilities add up to 1. Padding gets none of it, and holds 0."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        mask = _mask_along(scope, x, self.axis)
        # NO_SCORE would overflow fp16 in the next layer.
        return _filled(engine.log_softmax(_filled(x, mask, NO_SCORE), self.axis), mask, 0.0)


def _mask_along(scope: Scope, x: Tensor, axis: int) -> Tensor | None:
    return None if sample_axis(x, axis) == x.ndim - 1 else scope.mask(x)


def _filled(x: Tensor, mask: Tensor | None, padding: float) -> Tensor:
    return x if mask is None else where(mask[..., None], x, padding)


def _none_if_linear(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("linear", "none") else value


def _refuse_layer_options(activation: Activation | None) -> Activation | None:
    if activation and (given := activation.model_fields_set & set(activation.common_options)):
        raise ValueError(f"'{min(given)}' needs a layer of its own. Put the activation on the next line.")
    return activation


ActivationOption = Annotated[
    Activation | None,
    BeforeValidator(_none_if_linear),
    Also(Literal["linear", "none"]),
    AfterValidator(_refuse_layer_options),
    Field(description="An activation for the output, such as `relu` or `{leaky_relu: 0.1}`."),
]


def activate(activation: Activation | None, scope: Scope, x: Tensor) -> Tensor:
    return scope.with_mask(activation.build(scope, x), scope.optional_mask(x)) if activation else x
