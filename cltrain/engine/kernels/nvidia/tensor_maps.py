"""Tensor maps: how sm_90's copy engine finds boxes of 16-bit values in a stored tensor.

OpenCL has no call that makes one, and tells no addresses. So a kernel writes its own maps when it first runs.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Block, Function
from cltrain.engine.kernels.index import Atom, Index
from cltrain.engine.kernels.kernel import Parameter

PANEL = 64
"""The values in a line of a box: the 128 bytes that the swizzle spans."""
MOST_MAPS, MOST_UNITS = 16, 256


def axes_of(source: Tensor, index: Index) -> list[Atom] | None:
    """The terms of an index, first its variables `along` (a line) and `line`; None if no map fits."""
    plain = {atom.operand: atom for atom in index.terms if atom.kind == "variable"}
    if "along" not in plain or "line" not in plain or index.terms[plain["along"]] != 1:
        return None
    axes = list(dict.fromkeys([plain["along"], plain["line"], *index.terms]))
    strides = [index.terms[atom] for atom in axes[1:]]
    aligned = not any(n % 8 or n < 0 for n in (index.constant, *strides))
    if not aligned or len(axes) > 5 or Index(dict.fromkeys(axes[2:], 1)).variables() & {"along", "line"}:
        return None
    if source.op == "joined":
        is_whole = strides == [source.shape[-1]] == [axes[0].high + 1] and not index.constant
        return axes if is_whole and not any(width % PANEL for width in _widths(source)[:-1]) else None
    return axes


def _widths(joined: Tensor) -> list[int]:
    return [part.size * joined.shape[-1] // joined.size for part in joined.inputs]


@dataclass(frozen=True)
class TensorMap:
    address: str
    lengths: list[int]
    strides: list[int]
    """In bytes, of all axes but the first."""
    box_lines: int


class TensorMaps(list[TensorMap]):
    """Those of one kernel, which finds them in its parameter `maps`.

    After them come the addresses that they hold, and for each compute unit those that it last saw there.
    """

    def __init__(self, function: Function):
        self.function = function

    @property
    def counter(self) -> int:
        """The place of a last word, which is zero between launches."""
        return (32 + 2 * (1 + MOST_UNITS)) * len(self)

    def declare(self) -> None:
        assert len(self) <= MOST_MAPS
        room = np.zeros(self.counter + 1, np.uint32)
        # Not counted as written: any launch leaves the same there, so the kernel may run again.
        self.function.parameters[Tensor("constant", [], room.shape, "uint32", value=room)] = Parameter(
            "maps", "uint32", written=False
        )


class Boxes:
    """C that copies boxes of an operand to local memory. What lies outside the operand arrives as zeros."""

    def __init__(self, maps: TensorMaps, source: Tensor, index: Index, box_lines: int):
        axes, function = axes_of(source, index), maps.function
        assert axes is not None
        self._function, self._first_map, self._other_axes = function, len(maps), axes[2:]
        lengths, parts = [atom.high + 1 for atom in axes], function.parts(source)
        self._starts = [0]
        if len(parts) == 1:
            address = f"{function.pointer(source)} + {index.constant}"
            maps.append(TensorMap(address, lengths, [2 * index.terms[atom] for atom in axes[1:]], box_lines))
            return
        self._starts += accumulate(_widths(source)[:-1])
        for part, width in zip(parts, _widths(source), strict=True):
            maps.append(TensorMap(function.pointer(part), [width, lengths[1]], [2 * width], box_lines))

    def copy(self, to: str, along: str, line: str, mbarrier: str) -> str:
        block = Block(self._function, 1, "c")
        tests = [f"({along}) >= {start}" for start in self._starts[1:]]
        number = " + ".join([str(self._first_map), *(f"({test})" for test in tests)])
        for test, start in zip(tests, np.diff(self._starts), strict=True):
            along += f" - ({test}) * {start}"
        coordinates = [along, line, *(block.index(Index({atom: 1})) for atom in self._other_axes)]
        places = ", ".join(f"%{3 + n}" for n in range(len(coordinates)))
        instruction = (
            f"cp.async.bulk.tensor.{len(coordinates)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        )
        instruction += f" [%0], [%1, {{ {places} }}], [%2];"
        operands = f'"r"({to}), "l"(maps + 32 * ({number})), "r"({mbarrier})'
        operands += "".join(f', "r"((int)({each}))' for each in coordinates)
        return f'{{\n{block}\nasm volatile(SM_90A("{instruction}") :: {operands} : "memory");\n}}'
