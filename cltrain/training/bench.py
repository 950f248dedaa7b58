"""How long a training step takes."""

import logging
import statistics
import time
from dataclasses import dataclass

from cltrain.engine import Device, Program, State
from cltrain.engine.backend import Amp
from cltrain.model.experiment import Experiment
from cltrain.training.step import TrainingStep, prepare_step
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


def benchmark(experiment: Experiment, device: Device | None = None) -> BenchResult:
    """Times the program that `fit` runs for this config."""
    return measure(prepare_step(experiment, device))[0]


def measure(step: TrainingStep) -> tuple[BenchResult, Program]:
    """Compiles and times a step, and gives its program too."""
    state, started = step.state, time.perf_counter()
    program = step.compile()
    _seconds_for(1, program, state)
    compile_seconds = time.perf_counter() - started
    seconds = seconds_per_step(program, state)
    if failed := int(state[FAILED_STEP]):
        _log.warning("the loss was not finite at step %d, so `fit` would have stopped there.", failed)
    result = BenchResult(
        device=state.device.name,
        amp=step.amp,
        batch_size=step.samples_per_step,
        ms_per_step=seconds * 1e3,
        launches_per_step=program.launches,
        compile_seconds=compile_seconds,
        device_bytes=state.nbytes + program.scratch_bytes,
    )
    return result, program


def seconds_per_step(program: Program, state: State) -> float:
    """The median of several rounds. Finding a round's length also warms the device up."""
    steps = 1
    while (seconds := _seconds_for(steps, program, state)) < ROUND_SECONDS / 2:
        steps *= 2
    steps = max(1, round(steps * ROUND_SECONDS / seconds))
    return statistics.median(_seconds_for(steps, program, state) for _ in range(ROUNDS)) / steps


def _seconds_for(steps: int, program: Program, state: State) -> float:
    started = time.perf_counter()
    for _ in range(steps):
        program()
    state.wait()
    return time.perf_counter() - started
