"""Tunes the kernels of a config's training step, and keeps the result if the whole step gains."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cltrain.engine import Device
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.tuned import write_tuned
from cltrain.engine.opencl.tuner import TuningResult, problems_of, tune
from cltrain.engine.tracing import with_precision
from cltrain.errors import InputError, RunError
from cltrain.experiment.config import Experiment
from cltrain.training.bench import benchmark
from cltrain.training.plan import plan_run
from cltrain.training.step import TrainingStep


@dataclass(frozen=True)
class TuneResult:
    device: str
    shapes: int
    tried: int
    failed: int
    changed: int
    """Shapes that now have another schedule than the default."""
    untuned_ms_per_step: float | None
    """None if a default schedule failed, and so was not run."""
    ms_per_step: float
    cache: Path


def tune_experiment(
    experiment: Experiment,
    device: Device,
    candidates: int,
    timeout: float,
    report: Callable[[TuningResult], None],
) -> TuneResult:
    if not isinstance(device, OpenCLDevice):
        raise InputError("tune is about kernels, and NumPy runs none. Choose one of `cltrain devices`.")
    step = TrainingStep(plan := plan_run(experiment), device)
    problems = problems_of(device, with_precision(dict(step.function({}, step.state.tensors)), step.amp))
    del step  # Its data leaves the device before the trials come.
    findings, winners = [], {}
    for finding in tune(device, problems, candidates, timeout):
        if finding.winner is None:
            raise RunError(
                f"{device.name} ran none of {finding.tried} schedules for {finding.problem.product} rightly "
                f"within {timeout:g} s. Raise --timeout, update the driver, or choose another device."
            )
        if finding.seconds != finding.default_seconds:
            winners[finding.problem.key] = finding.winner
        findings.append(finding)
        report(finding)

    # Alone, a contraction has no epilogue and shares no launch; only the whole step can confirm a gain.
    tuned = benchmark(plan, device.with_schedules(winners)).ms_per_step
    untuned = None
    if all(finding.default_seconds for finding in findings):
        untuned = benchmark(plan, device.with_schedules({})).ms_per_step if winners else tuned
        if untuned <= tuned:
            winners, tuned = {}, untuned
    keys = {problem.key for problem in problems}
    device.tuned = {key: schedule for key, schedule in device.tuned.items() if key not in keys} | winners
    if not write_tuned(device.cache, device.tuned):
        raise RunError(f"{device.cache.folder} cannot be written. Set CLTRAIN_CACHE_DIR to another folder.")
    tried, failed = sum(f.tried for f in findings), sum(f.failed for f in findings)
    return TuneResult(
        device.name, len(problems), tried, failed, len(winners), untuned, tuned, device.cache.folder
    )
