"""Layers that reduce whole axes. Padding never counts, and a sample of nothing else gives 0."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from cltrain.engine import Tensor, maximum, where
from cltrain.nn.layer import Axes, Layer, Scope, expect_positions, sample_axes
from cltrain.nn.layers.shapes import without_axes

Method = Literal["sum", "mean", "max", "sum_squares", "l1"]
KeepDims = Annotated[bool, Field(description="Whether the reduced axes stay, at length 1.")]


def reduce(x: Tensor, mask: Tensor | None, method: Method, axes: Sequence[int]) -> Tensor:
    """The axes stay, at length 1."""
    terms = x * x if method == "sum_squares" else abs(x) if method == "l1" else x
    if mask is None:
        return {"max": terms.max, "mean": terms.mean}.get(method, terms.sum)(axes, True)
    real = mask[..., None]
    if method == "max":
        return where(real.max(axes, True), where(real, x, -math.inf).max(axes, True), 0)
    total = where(real, terms, 0).sum(axes, True)
    if method != "mean":
        return total
    channels = x.shape[-1] if x.ndim - 1 in axes else 1
    return total / maximum(real.astype("float32").sum(axes, True) * channels, 1)


def _reduced(scope: Scope, x: Tensor, method: Method, axes: Sequence[int], keepdims: bool) -> Tensor:
    mask = scope.mask(x)
    y = reduce(x, mask, method, axes)
    if mask is not None:
        mask = mask[..., None].max(axes, True)
    if not keepdims:
        y = without_axes(y, axes)
        mask = None if mask is None or x.ndim - 1 in axes else without_axes(mask, axes)
    return scope.with_mask(y, mask[..., 0] if mask is not None and mask.size > x.shape[0] else None)


class Reduce(Layer):
    """Reduces axes of each sample. Where none is left, the output is (batch, 1)."""

    known_as = ("reduction",)
    aliases: ClassVar = {"op": "method"}
    hints: ClassVar = {"dim": "axis", "dims": "axis", "axes": "axis", "keep_dim": "keepdims"}

    method: Method
    """`sum_squares` adds up the squares, and `l1` the absolute values."""
    axis: Axes | None = None
    """An axis, or a list of them. By default, all but the batch."""
    keepdims: KeepDims = False
    scale: float = 1.0
    """A factor for the result."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        axes = sample_axes(x, range(1, x.ndim) if self.axis is None else self.axis)
        y = _reduced(scope, x, self.method, axes, self.keepdims)
        return y if self.scale == 1 else scope.with_mask(y * self.scale, scope.mask(y))


class GlobalAvgPool(Layer):
    """The mean over positions, without padding. Shape: (batch, ..., channels) -> (batch, channels)."""

    known_as = ("global_average_pooling2d", "global_average_pooling1d", "adaptive_avg_pool2d")

    keepdims: KeepDims = False

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_positions(x)
        return _reduced(scope, x, "mean", range(1, x.ndim - 1), self.keepdims)


class GlobalMaxPool(Layer):
    """The maximum over positions, without padding. Shape: (batch, ..., channels) -> (batch, channels)."""

    known_as = ("global_max_pooling2d", "global_max_pooling1d", "adaptive_max_pool2d")

    keepdims: KeepDims = False

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_positions(x)
        return _reduced(scope, x, "max", range(1, x.ndim - 1), self.keepdims)
