"""A view is a map from its own flat index to its source's, with the conditions under which it holds."""

from collections.abc import Callable

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.index import ZERO, Bound, Index, Mask, every, ravel, unravel, within

Coordinates = list[Index]


def _permute(view: Tensor, at: Coordinates, bounds: list[Bound]) -> Coordinates:
    return [at[view.attrs["order"].index(axis)] for axis in range(view.ndim)]


def _broadcast(view: Tensor, at: Coordinates, bounds: list[Bound]) -> Coordinates:
    return [i if length > 1 else ZERO for i, length in zip(at, view.inputs[0].shape, strict=True)]


def _slice(view: Tensor, at: Coordinates, bounds: list[Bound]) -> Coordinates:
    runs = zip(at, view.attrs["starts"], view.attrs["steps"], strict=True)
    return [i * step + start for i, start, step in runs]


def _pad(view: Tensor, at: Coordinates, bounds: list[Bound]) -> Coordinates:
    axes = zip(at, view.attrs["widths"], view.inputs[0].shape, strict=True)
    return [
        every(gap + 1, i - before, length, bounds) if before or after or gap else i
        for i, (before, after, gap), length in axes
    ]


def _windows(view: Tensor, at: Coordinates, bounds: list[Bound]) -> Coordinates:
    window = view.attrs["window"]
    tap = unravel(at[3], window.size)
    pixel = [at[1 + a] * window.strides[a] + tap[a] * window.dilation[a] for a in (0, 1)]
    return [at[0], *pixel, at[4]]


def _overlaps(view: Tensor, at: Coordinates, bounds: list[Bound]) -> Coordinates:
    """The taps that read a pixel. Without dilation, only every stride-th tap can."""
    window, positions, taps = view.attrs["window"], [], []
    for axis, nth in enumerate(unravel(at[3], view.attrs["counts"])):
        pixel, stride, count = at[1 + axis], window.strides[axis], view.inputs[0].shape[1 + axis]
        if window.dilation[axis] == 1:
            positions.append(within(pixel // stride - nth, count, bounds))
            taps.append(within(pixel % stride + nth * stride, window.size[axis], bounds))
        else:
            positions.append(every(stride, pixel - nth * window.dilation[axis], count, bounds))
            taps.append(nth)
    return [at[0], *positions, ravel(taps, window.size), at[4]]


_MAPS: dict[str, Callable[[Tensor, Coordinates, list[Bound]], Coordinates]] = {
    "permute": _permute,
    "broadcast": _broadcast,
    "slice": _slice,
    "pad": _pad,
    "windows": _windows,
    "overlaps": _overlaps,
}
INDEX_MAPS = frozenset(_MAPS)
# These leave both the flat index and the value as they are.
ALIASES = frozenset({"reshape", "copy", "write", "member", "spread"})
# Contractions read their operands through these, which never mask an element.
OPERAND_VIEWS = frozenset({"reshape", "permute", "broadcast", "slice"})


def source_index(view: Tensor, index: Index) -> tuple[Index, Mask]:
    if view.op in ALIASES:
        return index, ()
    bounds: list[Bound] = []
    coordinates = _MAPS[view.op](view, unravel(index, view.shape), bounds)
    return ravel(coordinates, view.inputs[0].shape), tuple(bounds)


def behind_views(operand: Tensor) -> Tensor:
    while operand.op in OPERAND_VIEWS:
        operand = operand.inputs[0]
    return operand


def index_behind_views(operand: Tensor, index: Index) -> Index:
    while operand.op in OPERAND_VIEWS:
        index, operand = source_index(operand, index)[0], operand.inputs[0]
    return index


def reduced_indices(reduction: Tensor, index: Index) -> list[Index]:
    """The elements of an (outer, length, inner) input that make one element of the result."""
    _, length, inner = reduction.inputs[0].shape
    first = index // inner * (length * inner) + index % inner
    return [first + step * inner for step in range(length)]
