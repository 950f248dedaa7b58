"""Pooling over the windows of channels-last data."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from cltrain.engine import Tensor, avg_pool, max_pool, maximum, pad, where
from cltrain.engine.graph.spatial import Padding, Pair, Window
from cltrain.nn.layer import Layer, Scope, expect_axes
from cltrain.nn.layers.windows import (
    PaddingOption,
    SequencePadding,
    Size,
    as_row,
    mask_after_windows,
    padding_for,
    pair,
)

CeilMode = Annotated[bool, Field(description="Whether a last window that overhangs counts, as in PyTorch.")]
CountPadding = Annotated[bool, Field(description="Whether padding counts as zeros, as it does in PyTorch.")]
_HINTS = {"kernel_size": "pool_size", "size": "pool_size", "pad": "padding"}


def _window(layer: "Pool | Pool1d", x: Tensor, size: Pair, strides: Pair, padding: PaddingOption) -> Window:
    if layer.ceil_mode and padding == "same":
        raise layer.error("'padding: same' already covers all of the input. Remove one of them.", "ceil_mode")
    sides = padding_for(padding, x.shape, size, strides, (1, 1))
    if any(max(both) >= length for both, length in zip(sides, size, strict=True)):
        raise layer.error("it must be below the pool size, or a window would hold no pixel.", "padding")
    return Window(size, strides, sides)


def _reach(x: Tensor, window: Window, ceil_mode: bool) -> Padding:
    return (window.overhanging(x.shape) if ceil_mode else window).padding


def _largest(x: Tensor, window: Window, ceil_mode: bool) -> Tensor:
    if window.size == window.strides == (1, 1):
        return x
    return max_pool(x, window.size, window.strides, _reach(x, window, ceil_mode))


def _average(x: Tensor, window: Window, ceil_mode: bool, count_padding: bool) -> Tensor:
    reach = _reach(x, window, ceil_mode)
    if not count_padding or reach == window.padding:
        return avg_pool(x, window.size, window.strides, reach, count_padding)
    # The overhang never counts, so the padding that does is made real first.
    overhang = (0, reach[0][1] - window.padding[0][1]), (0, reach[1][1] - window.padding[1][1])
    return avg_pool(pad(x, [(0, 0), *window.padding, (0, 0)]), window.size, window.strides, overhang)


class Pool(Layer, abstract=True):
    hints: ClassVar = _HINTS

    pool_size: Size = 2
    """The window: one number, or [height, width]."""
    strides: Size | None = None
    """By default, the pool size."""
    padding: PaddingOption = "valid"
    ceil_mode: CeilMode = False

    def window(self, x: Tensor) -> Window:
        expect_axes(x, "height", "width", "channels")
        return _window(self, x, pair(self.pool_size), pair(self.strides or self.pool_size), self.padding)


class MaxPool(Pool):
    """The largest value of each window of (batch, height, width, channels)."""

    known_as = ("max_pool2d", "max_pooling2d")

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return _largest(x, self.window(x), self.ceil_mode)


class AvgPool(Pool):
    """The mean of each window of (batch, height, width, channels). Padding does not count, as in Keras."""

    known_as = ("avg_pool2d", "average_pooling2d", "average_pool")

    count_include_pad: CountPadding = False

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return _average(x, self.window(x), self.ceil_mode, self.count_include_pad)


class Pool1d(Layer, abstract=True):
    hints: ClassVar = _HINTS

    pool_size: PositiveInt = 2
    """The steps in a window."""
    strides: PositiveInt | None = None
    """By default, the pool size."""
    padding: SequencePadding = "valid"
    ceil_mode: CeilMode = False

    @abstractmethod
    def pool(self, row: Tensor, mask: Tensor | None, window: Window) -> Tensor:
        """Of an image of one row."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "steps", "channels")
        row, stride, mask = x[:, None], self.strides or self.pool_size, scope.optional_mask(x)
        window = _window(self, row, (1, self.pool_size), (1, stride), as_row(self.padding, self.pool_size))
        y = self.pool(row, None if mask is None else mask[:, None, :, None], window)[:, 0]
        overhang = stride - 1 if self.ceil_mode else 0
        return mask_after_windows(scope, x, y, self.pool_size, stride, self.padding, overhang)


class MaxPool1d(Pool1d):
    """The largest value of each window of (batch, steps, channels)."""

    known_as = ("max_pooling1d",)

    def pool(self, row: Tensor, mask: Tensor | None, window: Window) -> Tensor:
        if mask is None:
            return _largest(row, window, self.ceil_mode)
        any_real = _largest(mask.astype("float32"), window, self.ceil_mode) > 0
        return where(any_real, _largest(where(mask, row, -math.inf), window, self.ceil_mode), 0)


class AvgPool1d(Pool1d):
    """The mean of each window of (batch, steps, channels). Padding does not count, as in Keras."""

    known_as = ("average_pooling1d",)

    count_include_pad: CountPadding = False

    def pool(self, row: Tensor, mask: Tensor | None, window: Window) -> Tensor:
        def mean(x: Tensor) -> Tensor:
            return _average(x, window, self.ceil_mode, self.count_include_pad)

        if mask is None or self.count_include_pad:
            return mean(row)
        return mean(row) / maximum(mean(mask.astype("float32")), 1e-6)
