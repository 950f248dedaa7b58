"""Pads a large convolution's channels to a multiple of 8, which are loaded many times faster.

This is for the three colours of a network's first layer. Where a stride allows, neighbouring pixels
stand in for some of the padding: each `stride` of them become one pixel with more channels.
"""

from cltrain.engine.graph.dtypes import HALVES
from cltrain.engine.graph.ops import pad
from cltrain.engine.graph.spatial import Window
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, rewrite
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.target import Target, ceil_div

# A smaller product gains less than the padded copy costs.
FEWEST_FLOPS = 4e8


def _padded(node: Tensor) -> Tensor:
    (x, other), window = node.inputs, node.attrs["window"]
    batch, height, width, channels = x.shape
    joined = window.strides[1] if window.dilation[1] == 1 and window.strides[1] in (2, 4) else 1
    wide = ceil_div(channels * joined, 8) * 8 // joined
    rows, (left, _) = window.padding
    # Whole joined pixels of padding are left to the kernel's masks, and the rest shifts the taps.
    shift = -left % joined
    taps = ceil_div(shift + window.size[1], joined)
    pixels, left = ceil_div(width, joined), (left + shift) // joined
    stride = window.strides[1] // joined
    reach = (window.positions(x.shape)[1] - 1) * stride + (taps - 1) * window.dilation[1] + 1
    window = Window(
        (window.size[0], taps),
        (window.strides[0], stride),
        (rows, (left, max(reach - left - pixels, 0))),
        window.dilation,
    )
    x = pad(x, [(0, 0), (0, 0), (0, pixels * joined - width), (0, wide - channels)])
    x = x.reshape(batch, height, pixels, joined * wide)
    kernel = other if node.op == "conv" else node
    if window.positions(x.shape) != node.attrs["window"].positions(node.inputs[0].shape):
        return node
    shape = (*window.size, joined * wide, kernel.shape[3])
    if node.op == "conv":
        after = taps * joined - shift - kernel.shape[1]
        kernel = pad(kernel, [(0, 0), (shift, after), (0, wide - channels), (0, 0)]).reshape(*shape)
        return Tensor("conv", [x, kernel], node.shape, node.dtype, window=window, groups=1)
    gradient = Tensor(node.op, [x, other], shape, node.dtype, window=window, groups=1)
    return gradient.reshape(shape[0], -1, wide, shape[3])[:, shift : shift + kernel.shape[1], :channels]


def pad_channels(graph: Graph, target: Target) -> Graph:
    def rule(old: Tensor, node: Tensor) -> Tensor:
        if node.op not in ("conv", "conv_kernel_gradient") or node.attrs["groups"] > 1:
            return node
        x = node.inputs[0]
        gains = x.dtype in HALVES and target.kind == "gpu" and target.matrix_unit is not None
        return _padded(node) if gains and x.shape[3] % 8 and describe(node).flops >= FEWEST_FLOPS else node

    return rewrite(graph, rule)
