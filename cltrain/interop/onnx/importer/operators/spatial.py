"""Convolution and pooling. The engine slides over two axes, so a sequence is an image with one row."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cltrain import engine
from cltrain.engine import Tensor, conv2d, conv2d_transpose, full, pad
from cltrain.engine.graph.spatial import NO_PADDING, Padding, Pair, Window, windows
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import Call, operator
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
_SLIDING = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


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


def _split_padding(total: int, auto_pad: str) -> Pair:
    """SAME_UPPER puts an odd pixel at the end."""
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _window(
    x: Value,
    size: Sizes,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "",
) -> Window:
    rank, pads = x.ndim, pads or ()
    before, after = _pair(pads[: rank - 2], rank, 0), _pair(pads[rank - 2 :], rank, 0)
    padding = (before[0], after[0]), (before[1], after[1])
    window = Window(_pair(size, rank, 1), _pair(strides, rank, 1), padding, _pair(dilations, rank, 1))
    if auto_pad in ("NOTSET", "VALID", ""):
        return window
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ShapeError(f"auto_pad cannot be '{auto_pad}'")
    rows, columns = (
        _split_padding(max((length - 1) // stride * stride + window.span(axis) - length, 0), auto_pad)
        for axis, (length, stride) in enumerate(zip(_pair(x.shape[2:], rank, 1), window.strides, strict=True))
    )
    return replace(window, padding=(rows, columns))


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


@operator("Conv", also=_SLIDING)
def conv(
    call: Call, x: Value, weight: Value, bias: Value | None = None, group: int = 1, **sliding: Any
) -> Value:
    images, kernel = _as_images(x), _kernel(x, weight, sliding.pop("kernel_shape", None))
    window = _window(x, weight.shape[2:], **sliding)
    images, padding = _absorb_pad(images, window.padding)
    y = conv2d(images, kernel, window.strides, padding, window.dilation, group)
    return _from_images(y if bias is None else y + tensor_of(bias, (0,)), x.ndim)


@operator("ConvTranspose", also=(*_SLIDING, "output_padding", "output_shape"))
def conv_transpose(
    call: Call, x: Value, weight: Value, bias: Value | None = None, group: int = 1, **sliding: Any
) -> Value:
    images, kernel = _as_images(x), _kernel(x, weight, sliding.pop("kernel_shape", None))
    auto_pad, output_shape = sliding.pop("auto_pad", ""), sliding.pop("output_shape", None)
    extra = _pair(sliding.pop("output_padding", None), x.ndim, 0)
    window = _window(x, weight.shape[2:], **sliding)
    sides = list(window.padding)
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


@operator("MaxPool", "AveragePool", also=_SLIDING)
def pool(call: Call, x: Value, ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any) -> Value:
    if (count := x.ndim - 2) > 2:  # Then the maximum or the mean is taken along each axis in turn.
        for axis in range(count):
            own = {key: each if key == "auto_pad" else each[axis::count] for key, each in sliding.items()}
            before, length, after = x.shape[: 2 + axis], x.shape[2 + axis], x.shape[3 + axis :]
            rows = transposed(reshaped(x, (math.prod(before), length, math.prod(after))), (0, 2, 1))
            pooled = pool(call, rows, ceil_mode, count_include_pad, **own)
            x = reshaped(transposed(pooled, (0, 2, 1)), (*before, pooled.shape[2], *after))
        return x
    images, written = _as_images(x), _window(x, sliding.pop("kernel_shape"), **sliding)
    window = (
        written.overhanging(images.shape) if ceil_mode and sliding.get("auto_pad") != "VALID" else written
    )
    if call.node.kind == "AveragePool":
        y = _average(images, window, written, bool(count_include_pad) and written.padding != NO_PADDING)
    elif window.dilation == (1, 1):
        y = engine.max_pool(images, window.size, window.strides, window.padding)
    else:
        y = windows(images.astype("float32"), window, -math.inf).max(3)
    return _from_images(y, x.ndim)


def _average(images: Tensor, window: Window, written: Window, counts_padding: bool) -> Tensor:
    """`window` is the `written` one with the overhang of ceil_mode, which never counts."""
    if window == Window((images.shape[1], images.shape[2]), window.strides):
        return images.mean((1, 2), keepdims=True)
    if window.dilation == (1, 1) and (window == written or not counts_padding):
        return engine.avg_pool(images, window.size, window.strides, window.padding, counts_padding)
    ones = pad(full((1, *images.shape[1:3], 1), 1), [(0, 0), *written.padding, (0, 0)], int(counts_padding))
    rows, columns = ((0, a[1] - b[1]) for a, b in zip(window.padding, written.padding, strict=True))
    return windows(images, window).sum(3) / windows(ones, replace(window, padding=(rows, columns))).sum(3)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call, x: Value) -> Value:
    tensor = tensor_of(x, channels_last(x.ndim))
    reduce = tensor.mean if call.node.kind == "GlobalAveragePool" else tensor.max
    return Permuted(reduce(range(1, x.ndim - 1), keepdims=True), channels_last(x.ndim))
