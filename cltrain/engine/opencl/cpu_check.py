"""The trial of a CPU's bf16 instructions. It is for another process, which a compiler may end at them."""

import statistics
from collections.abc import Callable
from typing import Any

from cltrain.engine.backend import Amp, Program, State
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.kernels.matrix_unit import MatrixUnit
from cltrain.engine.opencl.checks import Check, traced
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.drivers import find_devices
from cltrain.engine.opencl.limits import matrix_units

SHAPES: dict[str, Shape] = {"a": (96, 2048), "b": (2048, 128)}
# Float32 gains about this much by Winograd's method, which would lose too many digits in 16 bits.
WINOGRAD_GAIN = 1.4


def _in_one_tile(device: DeviceContext, amp: Amp) -> tuple[State, Program]:
    """One thread then runs it within a time slice, so other programs hardly disturb its timing."""
    graph = traced(lambda a, b: {"y": a @ b}, SHAPES, amp)
    ((key, problem),) = make_plan(graph, device.target).problems.items()
    schedule = min(problem.candidates(), key=lambda schedule: schedule.tiles(problem.product))
    return Check("bf16", graph, SHAPES, 0, {key: schedule}, integers=True).compiled(device)


def cpu_trial(opener: Callable[[Any], DeviceContext], unit: MatrixUnit, device_index: int) -> float | str:
    """How many times as fast the unit is as float32, or else its fault. Runs wait for it, so it is short."""
    plain = opener(find_devices()[device_index].cl_device).limited()
    if unit not in matrix_units(plain.cl_device):  # Each process must ask for AMX.
        return "the system does not allow it"
    sides = _in_one_tile(plain.limited(matrix_unit=unit), "bf16"), _in_one_tile(plain, "off")
    # In turns, so that a change of the clock rate meets both.
    rounds = [[next(x.seconds for x in side[1].profile(5) if x.flops) for side in sides] for _ in range(15)]
    if (sides[0][0]["y"] != sides[1][0]["y"]).any():
        return "it gives other results than float32"
    gain = statistics.median(other / own for own, other in rounds)
    return gain if gain >= WINOGRAD_GAIN else f"it has only {gain:.2f} times the speed of float32"
