"""Convolution and pooling. The engine slides over two axes, so a sequence is an image with one row."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from cltrain import engine
from cltrain.engine import Tensor, conv2d, conv2d_transpose, full, pad
from cltrain.engine.graph.spatial import NO_PADDING, Padding, Pair, Window, windows
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import (
    Permuted,
    Value,
    channels_last,
    kernel_order,
    reshaped,
    tensor_of,
    transposed,
)

Sizes = Sequence[int] | None


def _as_images(x: Value) -> Tensor:
    if x.ndim not in (3, 4):
        raise ShapeError("expected a sequence or an image; convolutions over three axes are not supported")
    tensor = tensor_of(x, channels_last(x.ndim))
    return tensor if x.ndim == 4 else tensor[:, None]


def _from_images(y: Tensor, rank: int) -> Permuted:
    return Permuted(y if rank == 4 else y[:, 0], channels_last(rank))


def _pair(sizes: Sizes, rank: int, neutral: int) -> Pair:
    if sizes and len(sizes) != rank - 2:
        raise ShapeError(f"expected a size for each of {rank - 2} axes, found {list(sizes)}")
    first, second = (neutral, neutral, *(sizes or ()))[-2:]
    return first, second


def _window(rank: int, size: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes) -> Window:
    pads = pads or ()
    before, after = _pair(pads[: rank - 2], rank, 0), _pair(pads[rank - 2 :], rank, 0)
    padding = (before[0], after[0]), (before[1], after[1])
    return Window(_pair(size, rank, 1), _pair(strides, rank, 1), padding, _pair(dilations, rank, 1))


def _split_padding(total: int, auto_pad: str) -> Pair:
    """SAME_UPPER puts an odd pixel at the end."""
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _auto_padded(window: Window, images: Tensor, auto_pad: str) -> Window:
    if auto_pad in ("NOTSET", "VALID", ""):
        return window
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ShapeError(f"auto_pad cannot be '{auto_pad}'")
    rows, columns = (
        _split_padding(max((length - 1) // stride * stride + window.span(axis) - length, 0), auto_pad)
        for axis, (length, stride) in enumerate(zip(images.shape[1:3], window.strides, strict=True))
    )
    return Window(window.size, window.strides, (rows, columns), window.dilation)


def _kernel(x: Value, weight: Value, declared: Sizes) -> Tensor:
    if weight.ndim != x.ndim or tuple(declared or weight.shape[2:]) != weight.shape[2:]:
        raise ShapeError("its kernel's shape does not fit its input, or its kernel_shape")
    kernel = tensor_of(weight, kernel_order(weight.ndim))
    return kernel if kernel.ndim == 4 else kernel[None]


def _absorb_pad(x: Tensor, padding: Padding) -> tuple[Tensor, Padding]:
    """Folds a preceding Pad, which would copy its input, into the convolution's own padding."""
    if x.op != "pad" or x.attrs["value"] != 0:
        return x, padding
    batch, rows, columns, channels = x.attrs["widths"]
    if any((*batch, *channels, rows[2], columns[2])):
        return x, padding
    (top, bottom), (left, right) = padding
    return x.inputs[0], ((top + rows[0], bottom + rows[1]), (left + columns[0], right + columns[1]))


@operator("Conv")
def conv(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    images, kernel = _as_images(x), _kernel(x, weight, kernel_shape)
    window = _auto_padded(_window(x.ndim, weight.shape[2:], strides, dilations, pads), images, auto_pad)
    images, padding = _absorb_pad(images, window.padding)
    y = conv2d(images, kernel, window.strides, padding, window.dilation, group)
    return _from_images(y if bias is None else y + tensor_of(bias, (0,)), x.ndim)


@operator("ConvTranspose")
def conv_transpose(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    images, kernel = _as_images(x), _kernel(x, weight, kernel_shape)
    window = _window(x.ndim, weight.shape[2:], strides, dilations, pads)
    extra, sides = _pair(output_padding, x.ndim, 0), list(window.padding)
    if output_shape or auto_pad.startswith("SAME"):
        for axis, (length, stride) in enumerate(zip(images.shape[1:3], window.strides, strict=True)):
            wanted = _pair(output_shape[2 - x.ndim :], x.ndim, 1)[axis] if output_shape else length * stride
            total = (length - 1) * stride + window.span(axis) + extra[axis] - wanted
            sides[axis] = _split_padding(total, auto_pad) if total > 0 else (0, total)
    # The result grows at its end by the output padding, and by a negative padding.
    ends = [after - more for (_, after), more in zip(sides, extra, strict=True)]
    padding = (sides[0][0], max(ends[0], 0)), (sides[1][0], max(ends[1], 0))
    y = conv2d_transpose(images, kernel, window.strides, padding, window.dilation, group)
    y = pad(y, [(0, 0), *((0, max(-end, 0)) for end in ends), (0, 0)])
    return _from_images(y if bias is None else y + tensor_of(bias, (0,)), x.ndim)


def _pool_each_axis(rule: Callable[..., Value], call: Call, x: Value, pads: Sizes, **sizes: Sizes) -> Value:
    """Pools over more than two axes by taking the maximum or the mean along each in turn."""
    count = x.ndim - 2
    for axis in range(count):
        own = {key: each and [each[axis]] for key, each in sizes.items()}
        before, length, after = x.shape[: 2 + axis], x.shape[2 + axis], x.shape[3 + axis :]
        rows = transposed(reshaped(x, (math.prod(before), length, math.prod(after))), (0, 2, 1))
        y = rule(call, rows, pads=pads and [pads[axis], pads[count + axis]], **own)
        x = reshaped(transposed(y, (0, 2, 1)), (*before, y.shape[2], *after))
    return x


@operator("MaxPool")
def max_pool(
    call: Call,
    x: Value,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
    storage_order: int = 0,
) -> Value:
    """`storage_order` concerns only the second output, which is not supported."""
    if x.ndim > 4:
        one = partial(max_pool, auto_pad=auto_pad, ceil_mode=ceil_mode)
        return _pool_each_axis(
            one, call, x, pads, kernel_shape=kernel_shape, dilations=dilations, strides=strides
        )
    images = _as_images(x)
    window = _auto_padded(_window(x.ndim, kernel_shape, strides, dilations, pads), images, auto_pad)
    window = window.overhanging(images.shape) if ceil_mode and auto_pad != "VALID" else window
    if window.dilation != (1, 1):
        return _from_images(windows(images.astype("float32"), window, -math.inf).max(3), x.ndim)
    return _from_images(engine.max_pool(images, window.size, window.strides, window.padding), x.ndim)


@operator("AveragePool")
def average_pool(
    call: Call,
    x: Value,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    if x.ndim > 4:
        one = partial(
            average_pool, auto_pad=auto_pad, ceil_mode=ceil_mode, count_include_pad=count_include_pad
        )
        return _pool_each_axis(
            one, call, x, pads, kernel_shape=kernel_shape, dilations=dilations, strides=strides
        )
    images = _as_images(x)
    written = _auto_padded(_window(x.ndim, kernel_shape, strides, dilations, pads), images, auto_pad)
    window = written.overhanging(images.shape) if ceil_mode and auto_pad != "VALID" else written
    counted = bool(count_include_pad) and written.padding != NO_PADDING
    if window == Window((images.shape[1], images.shape[2]), window.strides):
        y = images.mean((1, 2), keepdims=True)
    elif window.dilation == (1, 1) and (window == written or not counted):
        y = engine.avg_pool(images, window.size, window.strides, window.padding, counted)
    else:  # The overhang never counts, even where the padding does.
        ones = pad(full((1, *images.shape[1:3], 1), 1), [(0, 0), *written.padding, (0, 0)], int(counted))
        rows, columns = ((0, a[1] - b[1]) for a, b in zip(window.padding, written.padding, strict=True))
        y = windows(images, window).sum(3) / windows(ones, replace(window, padding=(rows, columns))).sum(3)
    return _from_images(y, x.ndim)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call, x: Value) -> Value:
    tensor = tensor_of(x, channels_last(x.ndim))
    reduce = tensor.mean if call.node.kind == "GlobalAveragePool" else tensor.max
    return Permuted(reduce(range(1, x.ndim - 1), keepdims=True), channels_last(x.ndim))
