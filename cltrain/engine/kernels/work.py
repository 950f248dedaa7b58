"""Counts what a schedule has the busiest compute unit do. The cost model is linear in these counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.contraction import Contraction
from cltrain.engine.kernels.cpu.lines import Runs
from cltrain.engine.kernels.cpu.schedules import RegisterTiles
from cltrain.engine.kernels.cpu.work import register_work
from cltrain.engine.kernels.nvidia.schedules import PatchTiles, WarpgroupTiles
from cltrain.engine.kernels.operands import Layout
from cltrain.engine.kernels.portable.schedules import DepthwiseTiles
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div

Counts = dict[str, float]


@dataclass(frozen=True)
class _UnitLoad:
    tiles: int
    rounds: int
    """Of tiles that run at once."""
    steps: int
    """Of one tile."""


def _area(schedule: Schedule) -> int:
    """Patches of few channels leave some of the rows that are multiplied unused."""
    return max(schedule.rows, schedule.staged_rows) * schedule.columns


class Work:
    def __init__(self, node: Tensor, product: Contraction, layouts: Sequence[Layout], target: Target):
        self._node, self._product, self._layouts, self._target = node, product, layouts, target
        self._depth_counts = Counter(product.depths)

    @cached_property
    def _runs(self) -> list[Runs]:
        return [Runs.of(self._node, self._product, *operand) for operand in enumerate(self._layouts)]

    def __call__(self, schedule: Schedule) -> Counts:
        split = schedule.splits > 1
        merging = {
            "merged": split * schedule.splits * self._node.size / self._target.compute_units,
            "merges": split,
        }
        if isinstance(schedule, RegisterTiles):
            return register_work(schedule, self._product, self._runs, self._target) | merging
        load, area = self._unit_load(schedule), _area(schedule)
        steps = load.tiles * load.steps
        if isinstance(schedule, DepthwiseTiles):
            counts = self._depthwise(schedule, load)
        else:
            counts = self._staging(schedule, load)
        # Tiles that share a cache line of the result each fetch it.
        ragged = schedule.columns < self._product.columns and schedule.columns % 32 > 0
        return counts | {
            "multiplies": steps * schedule.depth * area,
            "results": load.tiles * area,
            "ragged_results": ragged * load.tiles * area,
            "partial_results": steps * area,
            "tiles": load.tiles,
            "steps": steps,
            "serial_steps": load.rounds * load.steps,
            "rounds": load.rounds,
            **merging,
            "launches": self._target.kind == "gpu",
        }

    def _unit_load(self, schedule: Schedule) -> _UnitLoad:
        product = self._product
        tiles = ceil_div(schedule.tiles(product), self._target.compute_units)
        all_steps = sum(ceil_div(depth, schedule.depth) * n for depth, n in self._depth_counts.items())
        longest = ceil_div(product.depth, schedule.depth * schedule.splits)
        steps = max(ceil_div(all_steps, schedule.splits * product.batch), ceil_div(longest, tiles))
        return _UnitLoad(tiles, ceil_div(tiles, schedule.resident(self._target)), steps)

    def _staging(self, schedule: Schedule, load: _UnitLoad) -> Counts:
        depth, area = load.tiles * load.steps * schedule.depth, _area(schedule)
        passes = ceil_div(schedule.rows, schedule.staged_rows)
        a_width, b_width = (min(x.width, schedule.load_width(self._target)) for x in self._layouts)
        shared_by_taps = 100 / (9 * 64) if isinstance(schedule, PatchTiles) else 1
        b_copies = 1 if isinstance(schedule, WarpgroupTiles) and self._keeps_b(schedule) else passes
        loads = shared_by_taps * schedule.rows / a_width + b_copies * schedule.columns / b_width
        counts = {
            "block_reads": depth * area * sum(1 / side for side in schedule.register_block(self._target)),
            "loads": depth * loads,
        }
        if isinstance(schedule, WarpgroupTiles):
            rows_per_turn = max(256 // schedule.columns, 1)
            # A gradient's epilogue usually reads several tensors, which is slower in wide tiles.
            reads_wide = self._node.op == "conv_input_gradient" and schedule.columns > 128
            counts |= {
                "wide_results": reads_wide * load.tiles * area,
                "passes": load.tiles * passes,
                "pass_steps": load.tiles * passes * load.steps,
                "result_turns": load.tiles * schedule.rows / 16 * ceil_div(16, rows_per_turn),
            }
        return counts

    def _keeps_b(self, schedule: WarpgroupTiles) -> bool:
        """About when the template finds room for all of b, beside a's stages and the results."""
        b_bytes = 8192 * ceil_div(schedule.columns, 64) * ceil_div(self._product.depth, schedule.depth)
        return b_bytes + 400 * schedule.pass_rows <= schedule.local_bytes(self._target) - 2**15

    def _depthwise(self, schedule: DepthwiseTiles, load: _UnitLoad) -> Counts:
        window, vectors = self._node.attrs["window"], schedule.columns // schedule.width
        (height, width), stride = window.size, window.strides[1]
        backward = self._node.op == "conv_input_gradient"
        runs = load.tiles * load.steps * schedule.depth * schedule.rows / (height * width * schedule.run)
        # Which taps reach a pixel is known when compiling only if every run starts in the same phase.
        known = not backward or schedule.run % stride == 0
        advance = 1 / stride if backward else stride
        pixels = (schedule.run - 1) * advance + width if known else schedule.run * width
        lines = max(self._target.group_size // vectors, 1)
        turns = runs / lines * max(self._target.group_size, vectors)
        return {
            "loads": turns * height * pixels,
            "loaded": turns * height * pixels * schedule.width,
            "lines_read": runs * height * pixels * ceil_div(schedule.columns, 64),
            "runs": turns,
            "serial_runs": runs / lines * load.rounds / load.tiles,
            "item_starts": load.tiles * schedule.width,
        }
