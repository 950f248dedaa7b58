"""Chooses a contraction's schedule: the tuned one if there is one, else the best by a cost model.

The model is linear in a few counts of work. Its weights, in costs.json, are fitted to timings.
"""

import functools
import json
from collections.abc import Mapping
from dataclasses import replace
from importlib import resources

from cltrain.engine.graph.dtypes import HALVES
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.contraction import Contraction, describe
from cltrain.engine.kernels.cpu.schedules import AmxTiles, PairTiles, RegisterTiles, WinogradTiles
from cltrain.engine.kernels.cpu.units import AMX, CPU_UNITS
from cltrain.engine.kernels.matrix.schedules import MatrixTiles
from cltrain.engine.kernels.nvidia.bulk import BulkTiles
from cltrain.engine.kernels.nvidia.schedules import PatchTiles, TensorCoreTiles, WarpgroupTiles
from cltrain.engine.kernels.operands import layout_of
from cltrain.engine.kernels.portable.schedules import DepthwiseTiles, LocalTiles
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target, ceil_div
from cltrain.engine.kernels.work import Work

SCHEDULES: dict[str, type[Schedule]] = {
    kind.template: kind
    for kind in (
        RegisterTiles,
        WinogradTiles,
        PairTiles,
        AmxTiles,
        LocalTiles,
        MatrixTiles,
        TensorCoreTiles,
        WarpgroupTiles,
        PatchTiles,
        BulkTiles,
        DepthwiseTiles,
    )
}

# What timing a contraction alone does not show.
MERGE_KERNEL_NS = 2500
OWN_LAUNCH_NS = 1500

Choices = Mapping[str, Schedule]
"""Schedules by `Problem.key`."""


@functools.cache
def _weights() -> dict[str, dict[str, float]]:
    return json.loads(resources.files(__package__).joinpath("costs.json").read_text())


def is_large(product: Contraction) -> bool:
    return product.flops >= 3e9 and min(product.rows, product.columns) >= 128


class Problem:
    """A contraction on a target, as far as the choice of schedule depends on it."""

    def __init__(self, node: Tensor, target: Target):
        self.node, self.target = node, target
        self.product = describe(node)
        self.layouts = [layout_of(node, which, 16) for which in (0, 1)]
        self.work = Work(node, self.product, self.layouts, target)
        self.dtype = node.inputs[0].dtype
        operands = zip(node.inputs, self.layouts, strict=True)
        parts = [f"{x.shape}{'k' if layout.along_depth else 's'}{layout.width}" for x, layout in operands]
        options = (str(value) for name, value in node.attrs.items() if name != "turn")
        self.key = " ".join([node.op, self.dtype, *parts, *options, str(node.shape)])

    def kinds(self) -> list[type[Schedule]]:
        target = self.target
        if self.product.depthwise:
            return [DepthwiseTiles]
        # Schedules that sum over pixels in an order of their own read b a pixel at a time.
        along_columns = not self.layouts[1].along_depth or self.node.op != "conv_kernel_gradient"
        if self.product.panel:
            return [WinogradTiles if self.product.in_planes else RegisterTiles]
        if target.kind == "cpu":
            if self.dtype == "bfloat16" and target.matrix_unit in CPU_UNITS:
                return [AmxTiles if target.matrix_unit == AMX else PairTiles]
            suits = self.dtype == "float32" and along_columns and WinogradTiles.suit(self.product)
            return [RegisterTiles, WinogradTiles] if suits else [RegisterTiles]
        if self.dtype not in HALVES or target.matrix_unit is None:
            return [LocalTiles]
        if target.matrix_unit.builtin:
            return [MatrixTiles]
        whole_copies = all(layout.width >= 8 for layout in self.layouts)
        if not target.warpgroups or not whole_copies:
            return [TensorCoreTiles]
        if target.bulk_copies and BulkTiles.suit(self.node):
            return [TensorCoreTiles, WarpgroupTiles, BulkTiles]
        in_patches = target.patches and along_columns and PatchTiles.suit(self.product)
        return [TensorCoreTiles, WarpgroupTiles, *([PatchTiles] if in_patches else [])]

    def allows(self, schedule: Schedule) -> bool:
        return (
            type(schedule) in self.kinds()
            and (schedule.splits == 1 or schedule.can_split(self.product))
            and (not isinstance(schedule, BulkTiles) or schedule.takes(self.node))
            and schedule.fits_group(self.target)
            and schedule.private_bytes(self.product, self.target) <= self.target.private_bytes
            and schedule.local_bytes(self.target) <= self.target.local_bytes
            and (schedule.splits == 1 or schedule.splits * self.node.nbytes <= self.target.max_buffer_bytes)
        )

    def _splits(self, shape: Schedule) -> set[int]:
        """Counts that fill the device a whole number of times, with no split left empty."""
        steps, tiles = ceil_div(shape.covered(self.product).depth, shape.depth), shape.tiles(self.product)
        wanted = {1, 2, 4, *(self.target.compute_units * waves // tiles for waves in (1, 2, 3, 4))}
        wanted |= {3, self.target.compute_units // (2 * tiles)} if isinstance(shape, BulkTiles) else set()
        return {ceil_div(steps, ceil_div(steps, n)) for n in wanted if 1 <= n <= max(steps // 2, 1)}

    def candidates(self) -> list[Schedule]:
        """Best first, by the model."""
        shapes = dict.fromkeys(s for kind in self.kinds() for s in kind.shapes(self.product, self.target))
        options = [replace(shape, splits=n) for shape in shapes for n in sorted(self._splits(shape))]
        # All large products take one kind of schedule, so that they can share launches.
        in_bulk = is_large(self.product)
        return sorted(
            filter(self.allows, options),
            key=lambda s: (isinstance(s, BulkTiles) != in_bulk, self.estimate(s)),
        )

    def weights_name(self, schedule: Schedule) -> str:
        on_cpu = isinstance(schedule, DepthwiseTiles) and self.target.kind == "cpu"
        in_turns = isinstance(schedule, WarpgroupTiles) and schedule.in_turns
        return schedule.template + " on a cpu" * on_cpu + " in turns" * in_turns

    def estimate(self, schedule: Schedule) -> float:
        """In nanoseconds, on the device that the weights were fitted on."""
        if isinstance(schedule, BulkTiles):
            return schedule.estimate(self.node, self.product, self.target)
        weights = _weights()[self.weights_name(schedule)]
        alone = sum(weights.get(name, 0) * amount for name, amount in self.work(schedule).items())
        # A small product would otherwise share a launch with its neighbours.
        own_launch = schedule.group_size(self.target) != self.target.group_size and self.product.flops < 3e8
        return alone + self.merge_penalty(schedule) + OWN_LAUNCH_NS * own_launch

    def merge_penalty(self, schedule: Schedule) -> float:
        """A split activation needs a kernel of its own to merge it, and loses its epilogue."""
        return MERGE_KERNEL_NS * (schedule.splits > 1 and self.node.op != "conv_kernel_gradient")


class Chooser:
    def __init__(self, target: Target, tuned: Choices):
        self._target = target
        self._tuned = tuned
        self.chosen: dict[str, Schedule] = {}
        self.problems: dict[str, Problem] = {}

    def __call__(self, node: Tensor) -> Schedule:
        problem = Problem(node, self._target)
        if problem.key not in self.chosen:
            tuned = self._tuned.get(problem.key)
            self.chosen[problem.key] = tuned if tuned and problem.allows(tuned) else problem.candidates()[0]
            if not problem.product.in_planes:  # The reference cannot check a trial of these.
                self.problems[problem.key] = problem
        # A key does not tell whether an operand lies in parts, which the copy engine minds.
        shared = self.chosen[problem.key]
        return shared if problem.allows(shared) else problem.candidates()[0]
