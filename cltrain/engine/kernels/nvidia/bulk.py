"""Large matrix products on sm_90, whose operands the copy engine moves."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import Contraction, describe
from cltrain.engine.kernels.index import Index, ravel, variable
from cltrain.engine.kernels.nvidia.tensor_maps import PANEL, Boxes, TensorMaps, axes_of
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div
from cltrain.engine.kernels.views import behind_views, index_behind_views

# Nanoseconds on an H100: a step, for each column and at least; and a group's start.
_STEP_COLUMN, _STEP, _START = 2.5, 200, 2500
# For each column and each byte that an element's epilogue moves: beside a main loop, and after the last.
_BYTE_BESIDE, _BYTE_LAST = 4.5, 3.5
_UPDATE_BYTES = 16
TEAM = 192
"""The items that run an epilogue."""
ROOMY_COLUMNS = 192
"""For a wider tile, the multipliers take registers from the epilogue's team."""


def _element(node: Tensor, which: int, along_depth: bool) -> Index:
    """Of one of the inputs, which are pairs of a and b."""
    *batch, rows, columns = node.inputs[which].shape
    names = ("line", "along") if along_depth != bool(which % 2) else ("along", "line")
    shape = (math.prod(batch), rows, columns)
    return index_behind_views(node.inputs[which], ravel(map(variable, ("batch", *names), shape), shape))


def _along_depth(node: Tensor, which: int) -> bool | None:
    """Which way the operand's lines run; None if no tensor map describes it."""
    source = behind_views(node.inputs[which])
    return next((way for way in (True, False) if axes_of(source, _element(node, which, way))), None)


def _steps(node: Tensor) -> list[int]:
    return [ceil_div(a.shape[-1], PANEL) for a in node.inputs[::2]]


@dataclass(frozen=True)
class BulkTiles(Schedule):
    """A group takes tile after tile, and has warps of its own for their epilogues."""

    claims: bool = False
    """Groups take their tiles from a counter, since beside another product some of them start late."""

    template = "bulk_tiles"
    helpers = ("async_copy", "warpgroup_pipeline")

    @staticmethod
    def suit(node: Tensor) -> bool:
        return node.op == "matmul" and None not in (_along_depth(node, 0), _along_depth(node, 1))

    @classmethod
    def shapes(cls, product: Contraction, target: Target) -> Iterator[Schedule]:
        for most in range(64, ROOMY_COLUMNS + 1, 16):
            yield cls(128, 16 * ceil_div(product.columns, 16 * ceil_div(product.columns, most)), PANEL, 1)
            if most % PANEL == 0 and most < product.columns + PANEL:
                yield cls(128, most, PANEL, 1)
        if product.columns > ROOMY_COLUMNS:
            yield cls(128, 256, PANEL, 1)

    def takes(self, node: Tensor) -> bool:
        """No box may cross from one part of a joined operand to the next."""
        in_parts = any(behind_views(b).op == "joined" for b in node.inputs[1::2])
        return not (in_parts and self.columns % PANEL and not _along_depth(node, 1))

    def can_add(self, node: Tensor, other: Tensor) -> bool:
        """Whether the node's main loop can go on to the other's operands."""
        alike = all(_along_depth(node, which) == _along_depth(other, which) for which in (0, 1))
        is_plain = all(behind_views(x).op != "joined" for x in other.inputs)  # Each part needs a map.
        return alike and is_plain and node.shape == other.shape and self.takes(other)

    def times(self, node: Tensor, epilogue_bytes: float) -> tuple[float, float]:
        """The nanoseconds that each tile takes, and that a group adds. The bytes are per element."""
        steps, columns = ceil_div(sum(_steps(node)), self.splits), float(self.columns)
        if columns % PANEL and not _along_depth(node, 1):  # Whole panels are copied, across cache lines.
            columns = 1.1 * PANEL * ceil_div(self.columns, PANEL)
        loop = (steps + 0.5) * max(_STEP_COLUMN * (columns + 16), _STEP)
        beside = _BYTE_BESIDE * self.columns * max(epilogue_bytes - 2, 0)
        return loop + beside, _START + _BYTE_LAST * self.columns * epilogue_bytes - beside

    def estimate(self, node: Tensor, product: Contraction, target: Target) -> float:
        """Nanoseconds. Only a weight's gradient has a transposed a, and it runs beside its input's."""
        is_beside, tiles = not _along_depth(node, 0), self.tiles(product)
        is_rounded = not is_beside and self.splits == 1
        tile, extra = self.times(node, 2 if is_rounded else 4 if self.splits > 1 else _UPDATE_BYTES)
        merge = (self.splits > 1) * (2000 + (self.splits + 6 * is_beside) * node.nbytes / 2500)
        if is_beside:
            even = tiles * (tile + extra) / target.compute_units
            return max(even, tile + extra - even) + merge
        rounds = ceil_div(tiles, target.compute_units)
        return rounds * tile + (1 if is_rounded else rounds) * extra + merge

    def group_size(self, target: Target) -> int:
        return 512

    def local_bytes(self, target: Target) -> int:
        return 226 * 1024  # All there is: the driver takes one more for alignment.

    def register_block(self, target: Target) -> tuple[int, int]:
        return 64, self.columns


@dataclass(frozen=True)
class _Operand:
    along_depth: bool
    boxes: list[Boxes]
    """For each pair of operands."""


def bulk_values(function: Function, node: Tensor, schedule: BulkTiles, is_rounded: bool) -> dict[str, object]:
    """What the template needs beside the epilogue, and the kernel's `groups` and `flops`."""
    target, product, maps = function.target, describe(node), TensorMaps(function)
    values: dict[str, object] = {"maps": maps, "members": TEAM, "is_wide": schedule.columns > ROOMY_COLUMNS}
    for which, side in enumerate((schedule.rows, schedule.columns)):
        along_depth = bool(_along_depth(node, which))
        lines = side if along_depth else schedule.depth
        boxes = [
            Boxes(maps, behind_views(node.inputs[n]), _element(node, n, along_depth), lines)
            for n in range(which, len(node.inputs), 2)
        ]
        values["ab"[which]] = _Operand(along_depth, boxes)
    maps.declare()
    tiles = schedule.tiles(product)
    groups = min(target.compute_units, tiles) if is_rounded else tiles
    *starts, steps = accumulate(_steps(node), initial=0)
    values |= {"starts": starts, "steps": steps, "steps_per_split": ceil_div(steps, schedule.splits)}
    flops = product.flops // product.depth * sum(a.shape[-1] for a in node.inputs[::2])
    return values | {"groups": groups, "flops": flops}
