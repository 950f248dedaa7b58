"""Pooling."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cltrain import engine
from cltrain.engine import full, pad
from cltrain.engine.graph.spatial import NO_PADDING, Window, windows
from cltrain.interop.onnx.importer.operators.windows import (
    Sizes,
    as_images,
    auto_padded,
    from_images,
    window_of,
)
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import Laid, Value, channels_last, reshaped, tensor_of, transposed


def _axis_by_axis(rule: Callable[..., Value], call: Call, x: Value, pads: Sizes, **sizes: Sizes) -> Value:
    """For more axes than the engine's windows have. A maximum or a mean can be taken along each in turn."""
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
        return _axis_by_axis(
            one, call, x, pads, kernel_shape=kernel_shape, dilations=dilations, strides=strides
        )
    images = as_images(x)
    window = auto_padded(window_of(x.ndim, kernel_shape, strides, dilations, pads), images, auto_pad)
    window = window.overhanging(images.shape) if ceil_mode and auto_pad != "VALID" else window
    if window.dilation != (1, 1):
        return from_images(windows(images.astype("float32"), window, -math.inf).max(3), x.ndim)
    return from_images(engine.max_pool(images, window.size, window.strides, window.padding), x.ndim)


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
        return _axis_by_axis(
            one, call, x, pads, kernel_shape=kernel_shape, dilations=dilations, strides=strides
        )
    images = as_images(x)
    written = auto_padded(window_of(x.ndim, kernel_shape, strides, dilations, pads), images, auto_pad)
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
    return from_images(y, x.ndim)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call, x: Value) -> Value:
    tensor = tensor_of(x, channels_last(x.ndim))
    reduce = tensor.mean if call.node.kind == "GlobalAveragePool" else tensor.max
    return Laid(reduce(range(1, x.ndim - 1), keepdims=True), channels_last(x.ndim))
