"""`cltrain tune`"""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cltrain.cli.options import Config, Debug, DeviceChoice, Json, Overrides
from cltrain.cli.output import console, print_json

if TYPE_CHECKING:
    from cltrain.engine.opencl.tuner import TuningResult


def tune(
    config: Config,
    overrides: Overrides = None,
    candidates: Annotated[int, Option(min=2, metavar="N", help="Schedules to try for each shape.")] = 12,
    timeout: Annotated[float, Option(min=1, metavar="SECONDS", help="When a candidate counts as hung.")] = 60,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Find this device's fastest kernels for a config, and save them for later runs."""
    from cltrain.engine import open_device
    from cltrain.experiment.config import load_experiment
    from cltrain.training.tune import tune_experiment

    experiment, screen = load_experiment(config, overrides or ()), console(json)
    opened = open_device(experiment.device if device is None else device)
    result = tune_experiment(
        experiment, opened, candidates, timeout, lambda found: screen.print(_line(found))
    )
    if result.changed:
        before = f", from {result.untuned_ms_per_step:.3f}" if result.untuned_ms_per_step else ""
        screen.print(
            f"{result.ms_per_step:.3f} ms per step{before}. Saved {result.changed} in {result.cache}"
        )
    else:
        screen.print(
            f"{result.ms_per_step:.3f} ms per step. The defaults are the fastest for the whole step."
        )
    if json:
        print_json(asdict(result))


def _line(finding: TuningResult) -> str:
    default, best = (
        f"{s * 1e3:.4f} ms" if s else "failed" for s in (finding.default_seconds, finding.seconds)
    )
    failures = f" ({finding.failed} of {finding.tried} failed)" if finding.failed else ""
    return f"{finding.problem.node.op} {finding.problem.product}: default {default}, best {best}{failures}"
