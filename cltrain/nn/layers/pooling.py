"""Pooling of channels-last data."""

from typing import ClassVar

from cltrain.engine import Tensor, avg_pool, max_pool
from cltrain.engine.graph.spatial import Padding, Pair
from cltrain.errors import ShapeError
from cltrain.nn.layer import Layer, Scope, expect_axes, show_shape
from cltrain.nn.layers.windows import PaddingOption, Size, padding_for, pair


class Pool(Layer, abstract=True):
    hints: ClassVar = {"kernel_size": "pool_size", "size": "pool_size"}

    pool_size: Size = 2
    strides: Size | None = None
    """By default, the pool size."""
    padding: PaddingOption = "valid"

    def window(self, x: Tensor) -> tuple[Pair, Pair, Padding]:
        expect_axes(x, "height", "width", "channels")
        size, strides = pair(self.pool_size), pair(self.strides or self.pool_size)
        padding = padding_for(self.padding, x.shape, size, strides, (1, 1))
        if any(max(sides) >= length for sides, length in zip(padding, size, strict=True)):
            raise self.error("it must be below the pool size, or a window would hold no pixel.", "padding")
        return size, strides, padding


class MaxPool(Pool):
    """The largest value of each window."""

    known_as = ("max_pool2d", "max_pooling2d")

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return max_pool(x, *self.window(x))


class AvgPool(Pool):
    """The mean of each window. Padding does not count, as in Keras."""

    known_as = ("avg_pool2d", "average_pooling2d", "average_pool")

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return avg_pool(x, *self.window(x))


class GlobalAvgPool(Layer):
    """The mean over positions. Shape: (batch, ..., channels) -> (batch, channels)."""

    known_as = ("global_average_pooling2d", "global_average_pooling1d", "adaptive_avg_pool2d")

    keepdims: bool = False

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if x.ndim < 3:
            raise ShapeError(f"expected input (batch, positions..., channels), found {show_shape(x.shape)}")
        return x.mean(range(1, x.ndim - 1), self.keepdims)
