"""Shares the device among the large products of one launch, so that they end at about the same time.

Such a product's groups take tile after tile. How many groups it gets and how wide its tiles are changes no
tensor's shape, and so is settled last, by simulating how the device hands out groups.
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
from cltrain.engine.kernels.nvidia.bulk import BulkTiles
from cltrain.engine.kernels.target import Target, ceil_div
from cltrain.engine.kernels.views import behind_views

MOST_TRIED = 2000


class _Option(NamedTuple):
    schedule: BulkTiles
    runs: tuple[tuple[float, int], ...]
    """The nanoseconds that its groups take, the longer first, with how many take them."""


def _options(kernel: Kernel, target: Target) -> tuple[_Option, ...]:
    """The least work first."""
    node, is_rounded, found = kernel.roots[0], bool(sole_rounding(kernel)), []
    chosen, product = node.attrs["schedule"], describe(node)
    operands = {part for x in map(behind_views, node.inputs) for part in (x, *x.inputs * (x.op == "joined"))}
    moved = sum(min(x.nbytes, 4 * node.size) for x in (*kernel.reads, *kernel.writes) if x not in operands)
    units, widths = target.compute_units, {shape.columns for shape in BulkTiles.shapes(product, target)}
    for width in sorted(n for n in widths | {chosen.columns} if n >= min(chosen.columns, 128)):
        if not (schedule := replace(chosen, columns=width)).takes(node):
            continue
        tiles, (tile, extra) = schedule.tiles(product), schedule.times(node, moved / node.size)
        counts = {n for passes in range(1, tiles + 1) if (n := ceil_div(tiles, passes)) <= 4 * units}
        for groups in sorted(n for n in counts if 8 * n >= min(units, tiles)) if is_rounded else [tiles]:
            passes, longer = divmod(tiles, groups)
            runs = ((passes + 1) * tile + extra, longer), (passes * tile + extra, groups - longer)
            found.append(_Option(replace(schedule, groups=groups), runs[not longer :]))
    return tuple(sorted(found, key=lambda option: sum(time * count for time, count in option.runs)))


def _duration(options: Sequence[_Option], units: int) -> float:
    free = [(0.0, units)]
    for option in sorted(options, key=lambda option: -option.runs[0][0]):
        for time, count in option.runs:
            while count:
                start, idle = heapq.heappop(free)
                taken = min(idle, count)
                heapq.heappush(free, (start + time, taken))
                count -= taken
                if idle > taken:
                    heapq.heappush(free, (start, idle - taken))
    return max(free)[0]


@functools.cache
def _best(kinds: tuple[tuple[tuple[_Option, ...], int], ...], units: int) -> tuple[_Option, ...]:
    """`kinds` are the options of equal products, with how many there are of those."""
    sizes = [len(options) for options, _ in kinds]
    while math.prod(sizes) > MOST_TRIED:
        sizes[sizes.index(max(sizes))] -= 1

    def duration(picks: Sequence[_Option]) -> float:
        return _duration([pick for pick, (_, n) in zip(picks, kinds, strict=True) for _ in range(n)], units)

    return min(
        itertools.product(*(each[:n] for (each, _), n in zip(kinds, sizes, strict=True))), key=duration
    )


def balanced(launch: Sequence[Kernel], target: Target) -> list[Kernel]:
    """The same work, in the order in which it should start. A kernel whose schedule changes is a new one."""
    if len(launch) == 1 or not all(isinstance(k.roots[0].attrs.get("schedule"), BulkTiles) for k in launch):
        return list(launch)
    options = {kernel: _options(kernel, target) for kernel in launch}
    kinds = Counter(options.values())
    best = dict(zip(kinds, _best(tuple(kinds.items()), target.compute_units), strict=True))
    in_order = sorted(launch, key=lambda kernel: -best[options[kernel]].runs[0][0])
    return [replace(kernel, schedule=best[options[kernel]].schedule) for kernel in in_order]
