"""How long a step of training or prediction takes."""

import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cltrain.data.feeding.ranks import ALONE, Ranks
from cltrain.engine import Device, Program, State
from cltrain.engine.backend import Amp
from cltrain.inference.predictor import Predictor
from cltrain.training.plan import Plan
from cltrain.training.step import TrainingStep
from cltrain.training.update import FAILED_STEP

_log = logging.getLogger(__name__)
ROUNDS = 5
ROUND_SECONDS = 0.2


@dataclass(frozen=True)
class BenchResult:
    device: str
    amp: Amp
    batch_size: int
    """The samples of a step: with `accumulate`, those of all its batches."""
    ms_per_step: float
    launches_per_step: int
    compile_seconds: float
    """Until the first step is done, since drivers put off part of their work until then."""
    device_bytes: int
    """The data, the weights, the optimizer's slots and the step's scratch memory."""
    ranks: int = 1
    """With several, the device, its launches and its bytes are the first one's."""


@dataclass(frozen=True)
class Workload:
    """A step that is ready to be compiled."""

    state: State
    compile: Callable[[], Program]
    amp: Amp
    batch_size: int
    ranks: Ranks = ALONE


def training(plan: Plan, device: Device, ranks: Ranks = ALONE) -> Workload:
    """What `fit` runs for this config."""
    step = TrainingStep(plan, device, ranks)
    return Workload(step.state, step.compile, step.amp, plan.samples_per_step, ranks)


def prediction(plan: Plan, device: Device) -> Workload:
    """What `predict` runs on the device in the config's `amp`, on the first weights and training samples."""
    size, inputs = plan.experiment.data.batch_size, plan.dataset.splits["train"].inputs
    batch = {name: np.resize(each[:size], (size, *each.shape[1:])) for name, each in inputs.items()}
    predictor = Predictor(device, plan.pipeline, plan.first_weights(), size, plan.experiment.amp)
    return Workload(predictor.state, lambda: predictor.loaded_with(batch), predictor.amp, size)


def benchmark(plan: Plan, device: Device) -> BenchResult:
    return measure(training(plan, device))[0]


def measure(workload: Workload) -> tuple[BenchResult, Program]:
    """Compiles and times a step, and gives its program too."""
    state, started = workload.state, time.perf_counter()
    with workload.ranks.in_turn():
        program = workload.compile()
    seconds_for(1, program, state.wait)
    compile_seconds = time.perf_counter() - started
    seconds = median_seconds(program, state.wait, ROUND_SECONDS, workload.ranks)
    return result_of(workload, program, compile_seconds, seconds), program


def result_of(workload: Workload, program: Program, compile_seconds: float, seconds: float) -> BenchResult:
    state = workload.state
    if FAILED_STEP in state and (failed := int(state[FAILED_STEP])):
        _log.warning("the loss was not finite at step %d, so `fit` would have stopped there.", failed)
    return BenchResult(
        device=state.device.name,
        amp=workload.amp,
        batch_size=workload.batch_size,
        ms_per_step=seconds * 1e3,
        launches_per_step=program.launches,
        compile_seconds=compile_seconds,
        device_bytes=state.nbytes + program.scratch_bytes,
        ranks=workload.ranks.count,
    )


def profile_rows(program: Program) -> list[dict[str, Any]]:
    """In launch order. A rate is None where there is nothing to count, or the timer saw no time pass."""
    kernels = program.profile()
    total = sum(kernel.seconds for kernel in kernels) or 1
    return [
        {
            "name": each.name,
            "ms": each.seconds * 1e3,
            "share": each.seconds / total,
            "tflops": each.flops / 1e12 / each.seconds if each.flops and each.seconds else None,
            "gb_per_s": each.bytes_moved / 1e9 / each.seconds if each.bytes_moved and each.seconds else None,
            "origins": list(each.origins),
        }
        for each in kernels
    ]


def median_seconds(
    step: Callable[[], object], wait: Callable[[], object], round_seconds: float, ranks: Ranks = ALONE
) -> float:
    """Of one step, over several rounds. Finding a round's length also warms the device up."""
    steps = 1
    while (seconds := ranks.from_lead(seconds_for(steps, step, wait))) < round_seconds / 2:
        steps *= 2
    steps = max(1, round(steps * round_seconds / seconds))
    return statistics.median(seconds_for(steps, step, wait) for _ in range(ROUNDS)) / steps


def seconds_for(steps: int, step: Callable[[], object], wait: Callable[[], object]) -> float:
    started = time.perf_counter()
    for _ in range(steps):
        step()
    wait()
    return time.perf_counter() - started
