"""Pooling and resizing of channels-last data."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from cltrain.engine import Tensor, avg_pool, max_pool, maximum, pad, resize, where
from cltrain.engine.graph.resizing import Interpolation
from cltrain.engine.graph.spatial import Padding, Window
from cltrain.errors import ShapeError
from cltrain.nn.layer import Layer, Scope, expect_axes, show_shape
from cltrain.nn.layers.windows import (
    PaddingOption,
    SequencePadding,
    Size,
    lower,
    mask_after_windows,
    pair,
    sides_of,
)

CeilMode = Annotated[bool, Field(description="Whether a last window that overhangs counts, as in PyTorch.")]
CountPadding = Annotated[bool, Field(description="Whether padding counts as zeros, as it does in PyTorch.")]
_HINTS = {"kernel_size": "pool_size", "size": "pool_size", "pad": "padding"}


def _window(layer: "Pool | Pool1d", x: Tensor) -> Window:
    """A sequence is pooled as an image of one row."""
    if layer.ceil_mode and layer.padding == "same":
        raise layer.error("'padding: same' already covers all of the input. Remove one of them.", "ceil_mode")
    size, strides = pair(layer.pool_size), pair(layer.strides or layer.pool_size)
    sides = sides_of(layer.padding, x.shape[1:-1], size, strides)
    if any(max(both) >= length for both, length in zip(sides, size, strict=False)):
        raise layer.error("it must be below the pool size, or a window would hold no pixel.", "padding")
    if x.ndim == 4:
        return Window(size, strides, (sides[0], sides[1]))
    return Window((1, size[1]), (1, strides[1]), ((0, 0), sides[0]))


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
        return _window(self, x)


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
        stride, mask = self.strides or self.pool_size, scope.optional_mask(x)
        y = self.pool(x[:, None], None if mask is None else mask[:, None, :, None], _window(self, x))[:, 0]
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


class Upsample(Layer):
    """Resizes (batch, height, width, channels): by a factor, to a size, or to that of an earlier output."""

    reads = ("like",)
    known_as = ("up_sampling2d", "resize", "resizing", "interpolate", "interpolation")
    hints: ClassVar = {"scale_factor": "size", "scale": "size", "mode": "interpolation"}

    size: PositiveFloat | tuple[PositiveFloat, PositiveFloat] = 2
    """The factor: one number, or [height, width]. The result is rounded down."""
    interpolation: Annotated[Interpolation, BeforeValidator(lower)] = "nearest"
    """`nearest_exact` and `bilinear` match the pixels' centres, and `nearest` their corners."""
    align_corners: bool = False
    """For `bilinear`: whether the corner pixels keep their values, as in PyTorch."""
    to: Size | None = None
    """Instead of a factor, the new size: one number, or [height, width]."""
    like: str | None = None
    """Instead of a factor, the name of an output whose height and width to take, such as a skip."""

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        given = [name for name in ("size", "to", "like") if name in self.model_fields_set]
        if len(given) > 1:
            raise ValueError(f"'{given[0]}' and '{given[1]}' both set the new size. Keep one.")
        if self.align_corners and self.interpolation != "bilinear":
            raise ValueError("'align_corners' needs 'interpolation: bilinear'. Add that, or remove it.")
        return self

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "height", "width", "channels")
        scales = None
        if self.like is not None:
            other = scope.output(self.like)
            if other.ndim != 4:
                raise ShapeError(f"expected '{self.like}' to be an image, found {show_shape(other.shape)}")
            size = other.shape[1], other.shape[2]
        elif self.to:
            size = pair(self.to)
        else:
            scales = self.size if isinstance(self.size, tuple) else (self.size, self.size)
            size = int(x.shape[1] * scales[0]), int(x.shape[2] * scales[1])
        if not min(size):
            raise ShapeError(f"the factor {self.size} leaves no pixel")
        return resize(x, size, self.interpolation, self.align_corners, scales)
