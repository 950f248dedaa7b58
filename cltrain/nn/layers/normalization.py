"""Normalisation layers."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from cltrain.engine import Tensor, batch_norm, full, maximum, sqrt, standardize
from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import ShapeError
from cltrain.nn.initializers import Initializer, ones, zeros
from cltrain.nn.layer import Axes, Layer, Scope, sample_axes
from cltrain.nn.layers.core import INFERRED
from cltrain.nn.layers.reductions import reduce

Epsilon = Annotated[PositiveFloat, Field(description="Added to the variance, so that it is never zero.")]
Center = Annotated[bool, Field(description="Whether to add a learned `beta`.")]
Scale = Annotated[bool, Field(description="Whether to multiply by a learned `gamma`.")]
BetaInitializer = Annotated[Initializer, Field(description="How beta starts.")]
GammaInitializer = Annotated[Initializer, Field(description="How gamma starts.")]
NormAxes = Annotated[Axes, Field(description="The axis to normalise along, or a list of them.")]


class Norm(Layer, abstract=True):
    keeps_mask = True
    hints: ClassVar = {
        "eps": "epsilon",
        "dim": "axis",
        "affine": "Use 'center' and 'scale'.",
        **dict.fromkeys(("num_features", "num_channels", "normalized_shape"), INFERRED),
    }


def _gamma_and_beta(layer: "BatchNorm | LayerNorm | GroupNorm", scope: Scope, shape: Shape) -> list[Tensor]:
    def weight(name: str, switch: str, neutral: int) -> Tensor:
        option = f"{name}_initializer"
        if getattr(layer, switch):
            return scope.weight(name, shape, getattr(layer, option))
        if option in layer.model_fields_set:
            raise layer.error(f"with '{switch}: false' there is no {name}. Remove one of them.", option)
        return full(shape, neutral)

    return [weight("gamma", "scale", 1), weight("beta", "center", 0)]


def _masked_moments(x: Tensor, mask: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = reduce(x, mask, "mean", axes)
    return mean, reduce((x - mean) ** 2, mask, "mean", axes)


def _standardized(x: Tensor, mask: Tensor | None, axes: Sequence[int], epsilon: float) -> Tensor:
    if mask is None:
        return standardize(x, tuple(axes), epsilon)
    mean, variance = _masked_moments(x, mask, axes)
    return (x - mean) / sqrt(variance + epsilon)


def _mask_along(scope: Scope, x: Tensor, axes: Sequence[int]) -> Tensor | None:
    if min(axes) == x.ndim - 1:
        return None
    scope.looks_ahead()
    return scope.optional_mask(x)


def _shapes_along(x: Tensor, axes: Sequence[int]) -> tuple[Shape, Shape]:
    """The shape of a weight that spans these axes, and the one in which it broadcasts to x."""
    return tuple(x.shape[a] for a in axes), tuple(n if a in axes else 1 for a, n in enumerate(x.shape))


class BatchNorm(Norm):
    """Normalises each channel: by the batch's statistics in training, else by their moving averages.

    While it is frozen, it uses the moving averages in training too. Padding does not count.
    """

    known_as = ("batch_normalization", "batch_norm1d", "batch_norm2d", "bn")
    hints: ClassVar = Norm.hints | dict.fromkeys(
        ("axis", "dim"), "The last axis is always the one that is normalised: remove it."
    )

    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The share of the moving statistics that each step keeps."""
    epsilon: Epsilon = 1e-5
    center: Center = True
    scale: Scale = True
    beta_initializer: BetaInitializer = zeros
    gamma_initializer: GammaInitializer = ones

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        scope.looks_ahead("Use layer_norm")
        if self.momentum < 0.5:
            scope.warn(
                f"momentum is the share of the old statistics that is kept. For PyTorch's "
                f"{self.momentum:g}, write {1 - self.momentum:g}."
            )
        x = x if x.ndim > 1 else x[:, None]
        shape, mask, rate = x.shape[-1:], scope.mask(x), 1 - self.momentum
        gamma, beta = _gamma_and_beta(self, scope, shape)
        moving_mean = scope.weight("moving_mean", shape, zeros, trainable=False)
        moving_variance = scope.weight("moving_variance", shape, ones, trainable=False)
        if not scope.training or scope.frozen:
            return (x - moving_mean) * (gamma / sqrt(moving_variance + self.epsilon)) + beta
        unbiased: Tensor | float
        if mask is None:
            y, mean, variance = batch_norm(x, gamma, beta, self.epsilon)
            count = x.size // shape[0]
            unbiased = count / max(count - 1, 1)
        else:
            mean, variance = (each.reshape(-1) for each in _masked_moments(x, mask, range(x.ndim - 1)))
            y = (x - mean) * (gamma / sqrt(variance + self.epsilon)) + beta
            unbiased = mask.sum() / maximum(mask.sum() - 1, 1)
        scope.update("moving_mean", moving_mean * self.momentum + mean * rate)
        scope.update("moving_variance", moving_variance * self.momentum + variance * (rate * unbiased))
        return y


class LayerNorm(Norm):
    """Normalises the channels of each position by their own mean and variance.

    `gamma` and `beta` have the shape of the normalised axes.
    """

    known_as = ("layer_normalization", "ln")

    epsilon: Epsilon = 1e-3
    axis: NormAxes = -1
    center: Center = True
    scale: Scale = True
    beta_initializer: BetaInitializer = zeros
    gamma_initializer: GammaInitializer = ones

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        axes = sample_axes(x, self.axis)
        shape, spread = _shapes_along(x, axes)
        if max(shape) == 1:
            scope.warn(
                "it normalises single values, so nothing of its input remains. Move it, or set 'axis'."
            )
        gamma, beta = _gamma_and_beta(self, scope, shape)
        y = _standardized(x, _mask_along(scope, x, axes), axes, self.epsilon)
        return y * gamma.reshape(*spread) + beta.reshape(*spread)


class GroupNorm(Norm):
    """Normalises each group of channels of each sample, over all positions but padding."""

    known_as = ("group_normalization", "instance_norm", "instance_norm2d", "gn")
    hints: ClassVar = BatchNorm.hints | {"num_groups": "groups"}

    groups: PositiveInt | Literal[-1] = 32
    """It must divide the channels. -1 gives each channel its own, which is instance normalisation."""
    epsilon: Epsilon = 1e-3
    center: Center = True
    scale: Scale = True
    beta_initializer: BetaInitializer = zeros
    gamma_initializer: GammaInitializer = ones

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        scope.looks_ahead("Use layer_norm")
        batch, channels, mask = x.shape[0], x.shape[-1], scope.mask(x)
        groups = channels if self.groups == -1 else self.groups
        if channels % groups:
            raise ShapeError(f"groups ({groups}) must divide the channels ({channels})")
        gamma, beta = _gamma_and_beta(self, scope, (channels,))
        grouped = x.reshape(batch, -1, groups, channels // groups)
        y = _standardized(grouped, None if mask is None else mask.reshape(batch, -1, 1), (1, 3), self.epsilon)
        return y.reshape(*x.shape) * gamma + beta


class RmsNorm(Norm):
    """Divides each position by the root mean square of its channels, and applies a learned `scale`."""

    known_as = ("rms_normalization",)
    hints: ClassVar = {"eps": "epsilon", "dim": "axis", "normalized_shape": INFERRED}

    epsilon: PositiveFloat = 1e-6
    """Added to the mean square, so that it is never zero."""
    axis: NormAxes = -1

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        axes = sample_axes(x, self.axis)
        shape, spread = _shapes_along(x, axes)
        scale = scope.weight("scale", shape, ones).reshape(*spread)
        return x * (1 / sqrt(reduce(x * x, _mask_along(scope, x, axes), "mean", axes) + self.epsilon)) * scale


class L2Normalize(Layer, name="l2_normalize"):
    """Scales vectors to the length 1, as the last layer of an embedder does. Zero stays zero."""

    keeps_mask = True
    known_as = ("unit_normalization", "l2_norm", "normalize")
    hints: ClassVar = {"eps": "epsilon", "dim": "axis"}

    axis: NormAxes = -1
    epsilon: Annotated[float, Field(ge=1e-18)] = 1e-7
    """Shorter vectors are divided by this instead of by their length."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        axes = sample_axes(x, self.axis)
        squares = reduce(x, None if axes == (x.ndim - 1,) else scope.mask(x), "sum_squares", axes)
        return x * (1 / sqrt(maximum(squares, self.epsilon**2)))
