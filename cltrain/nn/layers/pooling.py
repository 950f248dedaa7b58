"""Pooling over the windows of channels-last data."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from cltrain.engine import Tensor, avg_pool, max_pool, pad
from cltrain.engine.graph.spatial import Padding, Pair, Window
from cltrain.nn.layer import Layer, Scope, expect_axes
from cltrain.nn.layers.windows import PaddingOption, SequencePadding, Size, as_row, padding_for, pair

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

    def row_and_window(self, x: Tensor) -> tuple[Tensor, Window]:
        expect_axes(x, "steps", "channels")
        row, strides = x[:, None], (1, self.strides or self.pool_size)
        return row, _window(self, row, (1, self.pool_size), strides, as_row(self.padding, self.pool_size))


class MaxPool1d(Pool1d):
    """The largest value of each window of (batch, steps, channels)."""

    known_as = ("max_pooling1d",)

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return _largest(*self.row_and_window(x), self.ceil_mode)[:, 0]


class AvgPool1d(Pool1d):
    """The mean of each window of (batch, steps, channels). Padding does not count, as in Keras."""

    known_as = ("average_pooling1d",)

    count_include_pad: CountPadding = False

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return _average(*self.row_and_window(x), self.ceil_mode, self.count_include_pad)[:, 0]
