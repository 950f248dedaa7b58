"""Matmul and the three convolution passes as one thing: a batch of matrix products with index maps.

    out[batch, row, column] = sum over k of a[batch, row, k] * b[batch, k, column]

Convolutions are implicit GEMMs over channels-last data. Their batch is the group, and for a strided
input gradient also the phase: the pixels that the same taps reach. In a depthwise convolution the
columns are the channels, and a too depends on the column: its index maps take that in place of the batch.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.spatial import Window, is_depthwise
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.index import Bound, Index, every, lookup, ravel, unravel, within
from cltrain.engine.kernels.target import ceil_div
from cltrain.engine.kernels.views import OPERAND_VIEWS

IndexMap = Callable[[Index, Index, Index, list[Bound]], Index]
"""Gives a flat index, and adds the conditions under which the element exists to the list."""


@dataclass(frozen=True)
class Image:
    """A pass of a convolution whose a lies in its own order, as taps and channels of pixels."""

    samples: int
    height: int
    width: int
    """Of the image whose pixels are the rows, or else the terms of the sum."""
    channels: int
    """Of a, in one group."""
    size: tuple[int, int]
    """Of the window."""
    plain: bool
    """Whether strides, dilation and groups are all 1."""
    adjacent_taps: int
    """How many taps in turn read on in memory."""
    summed: bool
    """Whether the sum runs over the pixels, as in the kernel's gradient."""
    mirrored: bool
    """Whether later taps read earlier pixels, as in the input's gradient."""


@dataclass(frozen=True)
class Depthwise:
    """A pass of a depthwise convolution. Of rows and depth, one counts pixels and the other taps."""

    width: int
    """Of the image that the pixels belong to."""
    summed: bool
    """Whether the sum runs over the pixels, as in the kernel's gradient."""


@dataclass(frozen=True)
class Contraction:
    rows: int
    columns: int
    depths: tuple[int, ...]
    """The length of the sum, for each product of the batch."""
    a: IndexMap
    """Of (batch, row, k)."""
    b: IndexMap
    """Of (batch, column, k)."""
    out: IndexMap
    """Of (batch, row, column)."""
    image: Image | None = None
    depthwise: Depthwise | None = None
    panel: int = 0
    in_planes: bool = False
    """Both for weights that were laid out for a CPU beforehand; see cpu/panels.py."""

    def __str__(self) -> str:
        return f"{self.batch} x ({self.rows} x {self.depth}) @ ({self.depth} x {self.columns})"

    @property
    def batch(self) -> int:
        return len(self.depths)

    @property
    def depth(self) -> int:
        return max(self.depths)

    @property
    def flops(self) -> int:
        return 2 * self.rows * self.columns * sum(self.depths)


def _matmul(a: Shape, b: Shape) -> Contraction:
    batch, (rows, depth), columns = math.prod(a[:-2]), a[-2:], b[-1]
    return Contraction(
        rows,
        columns,
        (depth,) * batch,
        a=lambda g, m, k, bounds: ravel([g, m, k], (batch, rows, depth)),
        b=lambda g, n, k, bounds: ravel([g, k, n], (batch, depth, columns)),
        out=lambda g, m, n, bounds: ravel([g, m, n], (batch, rows, columns)),
    )


def _patches(x: Shape, window: Window, groups: int) -> IndexMap:
    """Of (group, output pixel, tap and channel)."""

    def index(group: Index, pixel: Index, k: Index, bounds: list[Bound]) -> Index:
        sample, *position = unravel(pixel, (x[0], *window.positions(x)))
        *tap, channel = unravel(k, (*window.size, x[3] // groups))
        offsets = [tap[a] * window.dilation[a] - window.padding[a][0] for a in (0, 1)]
        at = [within(position[a] * window.strides[a] + offsets[a], x[1 + a], bounds) for a in (0, 1)]
        return ravel([sample, *at, group * (x[3] // groups) + channel], x)

    return index


def _conv(x: Shape, kernel: Shape, y: Shape, window: Window, groups: int) -> Contraction:
    filters, per_group = y[3], y[3] // groups
    return Contraction(
        math.prod(y[:3]),
        per_group,
        (math.prod(kernel[:3]),) * groups,
        a=_patches(x, window, groups),
        b=lambda g, n, k, bounds: k * filters + g * per_group + n,
        out=lambda g, m, n, bounds: m * filters + g * per_group + n,
    )


def _kernel_gradient(x: Shape, y: Shape, kernel: Shape, window: Window, groups: int) -> Contraction:
    forward = _conv(x, kernel, y, window, groups)
    return Contraction(
        forward.depth,
        forward.columns,
        (forward.rows,) * groups,
        a=lambda g, m, k, bounds: forward.a(g, k, m, bounds),
        b=lambda g, n, k, bounds: forward.out(g, k, n, bounds),
        out=lambda g, m, n, bounds: forward.b(g, n, m, bounds),
    )


def _reaching_taps(window: Window, axis: int, phase: int) -> list[tuple[int, int]]:
    """(tap, shift) such that input i * stride + phase is read by that tap of output i + shift."""
    offsets = (
        phase + window.padding[axis][0] - tap * window.dilation[axis] for tap in range(window.size[axis])
    )
    stride = window.strides[axis]
    return [(tap, offset // stride) for tap, offset in enumerate(offsets) if offset % stride == 0]


def _input_gradient(y: Shape, kernel: Shape, x: Shape, window: Window, groups: int) -> Contraction:
    channels, filters = kernel[2], y[3] // groups
    pixels = (x[0], ceil_div(x[1], window.strides[0]), ceil_div(x[2], window.strides[1]))
    taps = {
        phase: list(itertools.product(*(_reaching_taps(window, axis, phase[axis]) for axis in (0, 1))))
        for phase in itertools.product(*map(range, window.strides))
    }
    phases = sorted(taps, key=lambda phase: -len(taps[phase]))  # The longest work starts first.
    most = len(taps[phases[0]])
    slots = [taps[phase][i] if i < len(taps[phase]) else None for phase in phases for i in range(most)]

    def tap_of(batch: Index, k: Index, bounds: list[Bound]) -> tuple[list[Index], list[Index], Index]:
        """The tap, its shifts, and the filter."""
        phase, group = unravel(batch, (len(phases), groups))
        nth, filter_ = unravel(k, (most, filters))
        if len(phases) == 1:
            tap = unravel(nth, window.size)
            shifts = [tap[a] * -window.dilation[a] + window.padding[a][0] for a in (0, 1)]
        else:
            within(nth + lookup([most - len(taps[p]) for p in phases], phase), most, bounds)
            tap, shifts = (
                [lookup([slot[a][part] if slot else 0 for slot in slots], phase * most + nth) for a in (0, 1)]
                for part in (0, 1)
            )
        return tap, shifts, group * filters + filter_

    def a(batch: Index, m: Index, k: Index, bounds: list[Bound]) -> Index:
        sample, *position = unravel(m, pixels)
        _, shifts, filter_ = tap_of(batch, k, bounds)
        at = [within(position[axis] + shifts[axis], y[1 + axis], bounds) for axis in (0, 1)]
        return ravel([sample, *at, filter_], y)

    def b(batch: Index, n: Index, k: Index, bounds: list[Bound]) -> Index:
        tap, _, filter_ = tap_of(batch, k, bounds)
        return ravel([*tap, n, filter_], kernel)

    def out(batch: Index, m: Index, n: Index, bounds: list[Bound]) -> Index:
        phase, group = unravel(batch, (len(phases), groups))
        sample, *position = unravel(m, pixels)
        starts = [lookup([p[axis] for p in phases], phase) for axis in (0, 1)]
        at = [within(position[i] * window.strides[i] + starts[i], x[1 + i], bounds) for i in (0, 1)]
        return ravel([sample, *at, group * channels + n], x)

    depths = tuple(len(taps[phase]) * filters for phase in phases for _ in range(groups))
    return Contraction(math.prod(pixels), channels, depths, a, b, out)


def _readers(y: Shape, x: Shape, window: Window) -> IndexMap:
    """Of (channel, input pixel, tap): the output that reads the pixel with that tap."""

    def index(channel: Index, pixel: Index, k: Index, bounds: list[Bound]) -> Index:
        sample, *position = unravel(pixel, x[:3])
        tap = unravel(k, window.size)
        offsets = [position[a] - tap[a] * window.dilation[a] + window.padding[a][0] for a in (0, 1)]
        at = [every(window.strides[a], offsets[a], y[1 + a], bounds) for a in (0, 1)]
        return ravel([sample, *at, channel], y)

    return index


def _depthwise(op: str, a: Shape, b: Shape, result: Shape, window: Window) -> Contraction:
    channels, taps = a[3], math.prod(window.size)

    def by_row(_: Index, row: Index, channel: Index, bounds: list[Bound]) -> Index:
        return row * channels + channel

    if op == "conv_kernel_gradient":
        patches, image = _patches(a, window, channels), b
        rows, depth = taps, math.prod(image[:3])
        left: IndexMap = lambda channel, tap, pixel, bounds: patches(channel, pixel, tap, bounds)  # noqa: E731
    else:
        left, image = _patches(a, window, channels) if op == "conv" else _readers(a, result, window), result
        rows, depth = math.prod(image[:3]), taps
    return Contraction(
        rows,
        channels,
        (depth,),
        a=left,
        b=lambda g, channel, k, bounds: by_row(g, k, channel, bounds),
        out=by_row,
        depthwise=Depthwise(image[2], summed=op == "conv_kernel_gradient"),
    )


_CONVOLUTIONS = {
    "conv": _conv,
    "conv_input_gradient": _input_gradient,
    "conv_kernel_gradient": _kernel_gradient,
}


def _image(node: Tensor) -> Image | None:
    window, groups, a = node.attrs["window"], node.attrs["groups"], node.inputs[0]
    summed, mirrored = node.op == "conv_kernel_gradient", node.op == "conv_input_gradient"
    if (a.inputs[0] if a.op == "reshape" else a).op in OPERAND_VIEWS:
        return None
    samples, height, width = (node.inputs[1] if summed else node).shape[-4:-1]
    plain = (window.strides, window.dilation, groups) == ((1, 1), (1, 1), 1)
    adjacent = window.size[1] if window.dilation[1] == groups == 1 and not mirrored else 1
    return Image(samples, height, width, a.shape[3] // groups, window.size, plain, adjacent, summed, mirrored)


def describe(node: Tensor) -> Contraction:
    a, b = (operand.shape for operand in node.inputs[:2])
    panel, in_planes = node.attrs.get("panel", 0), node.attrs.get("planes", False)
    b = (*node.attrs["window"].size, *b[2:]) if in_planes else b
    if node.op == "matmul":
        return replace(_matmul(a, b), panel=panel)
    whole = node.shape[-4:]  # Without the leading axis of a split sum.
    if is_depthwise(whole if node.op == "conv_kernel_gradient" else b, node.attrs["groups"]):
        return _depthwise(node.op, a, b, whole, node.attrs["window"])
    product = _CONVOLUTIONS[node.op](a, b, whole, node.attrs["window"], node.attrs["groups"])
    return replace(product, image=_image(node), panel=panel, in_planes=in_planes)
