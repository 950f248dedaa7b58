"""Convolution and pooling of channels-last images: (batch, height, width, channels)."""

import math
from dataclasses import dataclass, replace

from cltrain.engine.graph.composites import composite
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.ops import pad, roundable
from cltrain.engine.graph.tensor import Tensor, full
from cltrain.errors import ShapeError

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]
"""((top, bottom), (left, right))"""
NO_PADDING: Padding = ((0, 0), (0, 0))


@dataclass(frozen=True)
class Window:
    """How a window slides over height and width."""

    size: Pair
    strides: Pair = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Pair = (1, 1)

    def __post_init__(self) -> None:
        if min(*self.size, *self.strides, *self.dilation) < 1 or min(map(min, self.padding)) < 0:
            raise ShapeError(f"size, strides and dilation start at 1 and padding at 0, found {self}")

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def positions(self, shape: Shape) -> Pair:
        """The height and width of the output for an input of this shape."""
        check_images(shape)
        room = [shape[1 + axis] + sum(self.padding[axis]) - self.span(axis) for axis in (0, 1)]
        if min(room) < 0:
            raise ShapeError(
                f"a {self.span(0)}x{self.span(1)} window does not fit the {shape[1]}x{shape[2]} input"
            )
        return room[0] // self.strides[0] + 1, room[1] // self.strides[1] + 1

    def overhanging(self, shape: Shape) -> "Window":
        """With the padding that lets a last window overhang, provided that it starts inside the image."""

        def along(axis: int) -> Pair:
            (before, after), length = self.padding[axis], shape[1 + axis]
            room = before + length + after - self.span(axis)
            overhang = -room % self.strides[axis]
            return before, after + overhang if room + overhang < before + length else after

        return replace(self, padding=(along(0), along(1)))


def check_images(shape: Shape) -> None:
    if len(shape) != 4:
        raise ShapeError(f"expected input (batch, height, width, channels), found {shape}")


def _check_kernel(shape: Shape, groups: int) -> None:
    if len(shape) != 4:
        raise ShapeError(f"a convolution's kernel has four axes, found {shape}")
    if groups < 1:
        raise ShapeError(f"groups must be at least 1, found {groups}")


def windows(x: Tensor, window: Window, fill: float = 0) -> Tensor:
    """A view of shape (batch, out height, out width, taps, channels); taps run row by row."""
    height, width = window.positions(x.shape)
    padded = pad(x, [(0, 0), *window.padding, (0, 0)], fill)
    shape = (x.shape[0], height, width, math.prod(window.size), x.shape[3])
    inner = Window(window.size, window.strides, NO_PADDING, window.dilation)
    return Tensor("windows", [padded], shape, x.dtype, window=inner)


def fold(taps: Tensor, window: Window, shape: Shape) -> Tensor:
    """The transpose of `windows`: adds every tap to the pixel that it came from."""
    (top, bottom), (left, right) = window.padding
    padded = (shape[0], top + shape[1] + bottom, left + shape[2] + right, shape[3])
    inner = Window(window.size, window.strides, NO_PADDING, window.dilation)
    folded = Tensor("fold", [taps], padded, taps.dtype, window=inner)
    return folded[:, top : top + shape[1], left : left + shape[2]]


def max_pool(x: Tensor, size: Pair, strides: Pair, padding: Padding = NO_PADDING) -> Tensor:
    """The gradient goes to the first of equal values, as in PyTorch."""
    window = Window(size, strides, padding)
    x = x.astype("float32")
    if size[0] > strides[0] or size[1] > strides[1]:
        x = roundable(x)  # Windows that overlap have it stored, and rounding keeps the order of values.
    return composite("max_pool", windows(x, window, -math.inf).max(3), [x], window=window)


def avg_pool(
    x: Tensor, size: Pair, strides: Pair, padding: Padding = NO_PADDING, count_padding: bool = False
) -> Tensor:
    window = Window(size, strides, padding)
    total = windows(x.astype("float32"), window).sum(3)
    if count_padding or padding == NO_PADDING:
        result = total * (1 / math.prod(size))
    else:
        result = total / windows(full((1, *x.shape[1:3], 1), 1), window).sum(3)
    return composite("avg_pool", result, [x], window=window, count_padding=count_padding)


def conv2d(
    x: Tensor,
    kernel: Tensor,
    strides: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Tensor:
    """`kernel` is (height, width, input channels / groups, filters)."""
    _check_kernel(kernel.shape, groups)
    window = Window((kernel.shape[0], kernel.shape[1]), strides, padding, dilation)
    height, width = window.positions(x.shape)
    channels, filters = x.shape[3], kernel.shape[3]
    if kernel.shape[2] * groups != channels or filters % groups:
        raise ShapeError(
            f"a kernel of shape {kernel.shape} in {groups} group(s) does not fit {channels} channels"
        )
    x, kernel = x.astype("float32"), kernel.astype("float32")
    shape = (x.shape[0], height, width, filters)
    if groups == channels > 1 and not is_depthwise(kernel.shape, groups):
        # Each output reads one channel, so a matrix tile would be nearly empty.
        taps = windows(x, window)[..., None].broadcast_to((*shape[:3], *_by_channel(kernel, channels)))
        products = taps.reshape(*shape[:3], -1, filters) * kernel.reshape(-1, filters)
        return composite("depthwise_conv", products.sum(3), [x, kernel], window=window, groups=groups)
    return Tensor("conv", [x, kernel], shape, "float32", window=window, groups=groups)


def is_depthwise(kernel: Shape, groups: int) -> bool:
    """Whether each channel has one filter of its own, small enough to be kept in registers."""
    return groups > 1 and kernel[2:] == (1, groups) and kernel[0] * kernel[1] <= 49


def _by_channel(kernel: Tensor, channels: int) -> Shape:
    return kernel.shape[0] * kernel.shape[1], channels, kernel.shape[3] // channels


def conv2d_transpose(
    x: Tensor,
    kernel: Tensor,
    strides: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    groups: int = 1,
    output_padding: Pair = (0, 0),
) -> Tensor:
    """The transpose of `conv2d`. `kernel` is (height, width, filters / groups, input channels)."""
    check_images(x.shape)
    _check_kernel(kernel.shape, groups)
    window = Window((kernel.shape[0], kernel.shape[1]), strides, padding, dilation)
    if kernel.shape[3] != x.shape[3] or x.shape[3] % groups:
        raise ShapeError(
            f"a kernel of shape {kernel.shape} in {groups} group(s) does not fit {x.shape[3]} channels"
        )
    if any(not 0 <= extra < stride for extra, stride in zip(output_padding, strides, strict=True)):
        raise ShapeError(f"output padding {output_padding} must be below the strides {strides}")
    height, width = (
        (x.shape[1 + a] - 1) * strides[a] + window.span(a) - sum(padding[a]) + output_padding[a]
        for a in (0, 1)
    )
    shape = (x.shape[0], height, width, kernel.shape[2] * groups)
    operands = [x.astype("float32"), kernel.astype("float32")]
    return Tensor("conv_input_gradient", operands, shape, "float32", window=window, groups=groups)
