"""Lets a device use AMD's or Intel's matrix unit only after another process has found it right and faster.

No such GPU has run these kernels yet, so their compiler may refuse them, crash or hang.
"""

import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from cltrain.engine.graph.dtypes import DType, Shape
from cltrain.engine.kernels.cpu.units import CPU_UNITS
from cltrain.engine.kernels.matrix_unit import MatrixUnit
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.cache import DeviceCache
from cltrain.engine.opencl.checks import (
    AMP_OF,
    Check,
    convolution_passes,
    convolution_shapes,
    seconds_per_call,
    traced,
)
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.cpu_check import cpu_trial
from cltrain.engine.opencl.drivers import find_devices
from cltrain.engine.opencl.isolation import in_another_process
from cltrain.engine.opencl.limits import matrix_units
from cltrain.engine.opencl.plan_cache import engine_digest
from cltrain.errors import RunError

SECONDS = 120
LEAST_GAIN = 1.1
# An image, and the channels that are given and made. The first leaves tiles partly empty.
SMALL, LARGE = ((3, 7, 9), 24, 42), ((16, 32, 32), 128, 128)
# The sums are of small integers, but a unit need not add as float32 does.
TOLERANCE = 1e-5

Opener = Callable[[Any], DeviceContext]
Size = tuple[Shape, int, int]
Outcome = float | str
"""How many times as fast the unit is as the portable kernels, or else its fault."""


def _check(size: Size, half: DType | None) -> Check:
    shapes = convolution_shapes(*size)
    graph = traced(convolution_passes, shapes, AMP_OF[half] if half else "off")
    return Check("a matrix unit", graph, shapes, TOLERANCE, {}, integers=True)


def _trial(opener: Opener, unit: MatrixUnit, half: DType, size: Size, device_index: int) -> Outcome:
    """Since `amp: auto` follows the outcome, the unit must beat float32 too."""
    portable = opener(find_devices()[device_index].cl_device).limited()
    device, large = portable.limited(matrix_unit=unit), _check(size, half)
    try:
        _check(SMALL, half).run(device)
        large.run(device, large.outputs(portable))
        sides = [large.compiled(device), large.compiled(portable), _check(size, None).compiled(portable)]
        # In turns, so that a change of the clock rate or of other programs' load meets all sides.
        rounds = [[seconds_per_call(*side, 0.05) for side in sides] for _ in range(3)]
    except RunError as error:
        return str(error).splitlines()[0]
    own, *others = map(min, zip(*rounds, strict=True))
    return min(others) / own


def _is_admitted(outcome: Outcome) -> bool:
    return not isinstance(outcome, str) and outcome >= LEAST_GAIN


def verdict(outcome: Outcome) -> str:
    reason = (
        outcome if isinstance(outcome, str) else f"it has {outcome:.2f} times the portable kernels' speed"
    )
    return f"{'used' if _is_admitted(outcome) else 'not used'}, since {reason}"


def _units(cl_device: Any, half: DType) -> list[MatrixUnit]:
    return [unit for unit in matrix_units(cl_device) if half in unit.types]


def _key(cl_device: Any, half: DType) -> str:
    return repr((half, matrix_units(cl_device), engine_digest()))


def _trials(opener: Opener, cl_device: Any, half: DType) -> Iterator[tuple[str, Outcome]]:
    for unit in _units(cl_device, half):
        on_gpu = partial(_trial, opener, unit, half, LARGE)
        trial = partial(cpu_trial, opener, unit) if unit in CPU_UNITS else on_gpu
        outcome = in_another_process(trial, cl_device, SECONDS)
        yield unit.name, f"its check crashed or took over {SECONDS} s" if outcome is None else outcome
        if isinstance(outcome, float):  # A device has only one.
            return


def try_units(opener: Opener, cl_device: Any, half: DType) -> dict[str, Outcome]:
    """By the units' names. A refusal is kept too, so that no later run waits for the same hang."""
    outcomes = dict(_trials(opener, cl_device, half))
    if outcomes:
        DeviceCache(cl_device).put(_key(cl_device, half), json.dumps(outcomes).encode())
    return outcomes


def with_matrix_unit(device: DeviceContext, half: DType) -> Target:
    if not (units := _units(device.cl_device, half)):
        return device.target
    stored = device.cache.get(_key(device.cl_device, half))
    outcomes = json.loads(stored) if stored else try_units(type(device), device.cl_device, half)
    unit = next((x for x in units if _is_admitted(outcomes.get(x.name, "untried"))), None)
    if unit is None and not stored:
        reasons = "; ".join(f"{name} is {verdict(outcome)}" for name, outcome in outcomes.items())
        warnings.warn(f"{device.name}: {reasons}. `cltrain devices --test` tries again.", stacklevel=2)
    return replace(device.target, matrix_unit=unit)
