"""Shares the device among the large products of one launch, so that they end at about the same time.

The longest tiles start first, and groups claim the others as units come free. How wide the tiles are changes
no tensor's shape, and so is settled last, by simulating that.
"""

import functools
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.epilogue import sole_rounding
from cltrain.engine.kernels.kernel import Kernel
from cltrain.engine.kernels.nvidia.bulk import ROOMY_COLUMNS, BulkTiles
from cltrain.engine.kernels.target import Target
from cltrain.engine.kernels.views import behind_views

MOST_TRIED = 2000


class _Option(NamedTuple):
    tile: float
    """The nanoseconds that each tile takes."""
    extra: float
    """Those that a group adds."""
    tiles: int
    schedule: BulkTiles


def _options(kernel: Kernel, target: Target) -> tuple[_Option, ...]:
    """The least work first."""
    node, is_rounded, found = kernel.roots[0], bool(sole_rounding(kernel)), []
    chosen, product = node.attrs["schedule"], describe(node)
    operands = {part for x in map(behind_views, node.inputs) for part in (x, *x.inputs * (x.op == "joined"))}
    moved = sum(min(x.nbytes, 4 * node.size) for x in (*kernel.reads, *kernel.writes) if x not in operands)
    widths = {shape.columns for shape in BulkTiles.shapes(product, target)}
    widths = {n for n in widths | {chosen.columns} if n >= min(chosen.columns, 128)}
    if is_rounded and moved > 5 * node.size:  # The widest tiles leave too few registers for so many loads.
        widths = {n for n in widths if n <= ROOMY_COLUMNS} or widths
    for width in sorted(widths):
        if not (schedule := replace(chosen, columns=width)).takes(node):
            continue
        tiles, (tile, extra) = schedule.tiles(product), schedule.times(node, moved / node.size)
        if not is_rounded or tiles <= target.compute_units:
            found.append(_Option(tile + extra, 0, tiles, schedule))
        if is_rounded:
            found.append(_Option(tile, extra, tiles, replace(schedule, claims=True)))
    return tuple(sorted(found, key=lambda option: option.tile * option.tiles))


def _cost(options: Sequence[_Option], units: int) -> float:
    """When the last unit ends, plus when the average one does.

    These products seem limited by the device's power, so what an idle unit saves speeds up the others.
    """
    free = [(0.0, units, False)]
    for option in sorted(options, key=lambda option: -option.tile):
        left = option.tiles
        while left:
            start, idle, has_group = heapq.heappop(free)
            taken = min(idle, left)
            heapq.heappush(free, (start + option.tile, taken, True))
            left -= taken
            if idle > taken:
                heapq.heappush(free, (start, idle - taken, has_group))
        free = sorted((end + option.extra * has_group, count, False) for end, count, has_group in free)
    return free[-1][0] + sum(end * count for end, count, _ in free) / units


@functools.cache
def _best(kinds: tuple[tuple[tuple[_Option, ...], int], ...], units: int) -> tuple[_Option, ...]:
    """`kinds` are the options of equal products, with how many there are of those."""
    sizes = [len(options) for options, _ in kinds]
    while math.prod(sizes) > MOST_TRIED:
        sizes[sizes.index(max(sizes))] -= 1

    def cost(picks: Sequence[_Option]) -> float:
        return _cost([pick for pick, (_, n) in zip(picks, kinds, strict=True) for _ in range(n)], units)

    return min(itertools.product(*(each[:n] for (each, _), n in zip(kinds, sizes, strict=True))), key=cost)


def balanced(launch: Sequence[Kernel], target: Target) -> list[Kernel]:
    """The same work, in the order in which it should start. A kernel whose schedule changes is a new one."""
    if len(launch) == 1 or not all(isinstance(k.roots[0].attrs.get("schedule"), BulkTiles) for k in launch):
        return list(launch)
    options = {kernel: _options(kernel, target) for kernel in launch}
    kinds = Counter(options.values())
    best = dict(zip(kinds, _best(tuple(kinds.items()), target.compute_units), strict=True))
    in_order = sorted(launch, key=lambda kernel: -best[options[kernel]].tile)
    return [replace(kernel, schedule=best[options[kernel]].schedule) for kernel in in_order]
