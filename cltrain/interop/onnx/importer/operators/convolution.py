"""Convolutions."""

from cltrain.engine import Tensor, conv2d, conv2d_transpose, pad
from cltrain.engine.graph.spatial import Padding
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.operators.windows import (
    Sizes,
    as_images,
    auto_padded,
    from_images,
    halves,
    pair,
    window_of,
)
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import Value, kernel_order, tensor_of


def _kernel(x: Value, weight: Value, declared: Sizes) -> Tensor:
    if weight.ndim != x.ndim or tuple(declared or weight.shape[2:]) != weight.shape[2:]:
        raise ShapeError("its kernel's shape does not fit its input, or its kernel_shape")
    kernel = tensor_of(weight, kernel_order(weight.ndim))
    return kernel if kernel.ndim == 4 else kernel[None]


def _absorb_pad(x: Tensor, padding: Padding) -> tuple[Tensor, Padding]:
    """A convolution pads for nothing, where a Pad before it would be a copy."""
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
    images, kernel = as_images(x), _kernel(x, weight, kernel_shape)
    window = auto_padded(window_of(x.ndim, weight.shape[2:], strides, dilations, pads), images, auto_pad)
    images, padding = _absorb_pad(images, window.padding)
    y = conv2d(images, kernel, window.strides, padding, window.dilation, group)
    return from_images(y if bias is None else y + tensor_of(bias, (0,)), x.ndim)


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
    images, kernel = as_images(x), _kernel(x, weight, kernel_shape)
    window = window_of(x.ndim, weight.shape[2:], strides, dilations, pads)
    extra, sides = pair(output_padding, x.ndim, 0), list(window.padding)
    if output_shape or auto_pad.startswith("SAME"):
        for axis, (length, stride) in enumerate(zip(images.shape[1:3], window.strides, strict=True)):
            wanted = pair(output_shape[2 - x.ndim :], x.ndim, 1)[axis] if output_shape else length * stride
            total = (length - 1) * stride + window.span(axis) + extra[axis] - wanted
            sides[axis] = halves(total, auto_pad) if total > 0 else (0, total)
    # The result grows at its end by the output padding, and by a negative padding.
    ends = [after - more for (_, after), more in zip(sides, extra, strict=True)]
    padding = (sides[0][0], max(ends[0], 0)), (sides[1][0], max(ends[1], 0))
    y = conv2d_transpose(images, kernel, window.strides, padding, window.dilation, group)
    y = pad(y, [(0, 0), *((0, max(-end, 0)) for end in ends), (0, 0)])
    return from_images(y if bias is None else y + tensor_of(bias, (0,)), x.ndim)
