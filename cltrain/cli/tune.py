"""`cltrain tune`"""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from cltrain.cli.options import Config, Debug, DeviceChoice, Json, Overrides
from cltrain.cli.output import console, print_json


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
    from cltrain.engine.opencl.tuner import TuningResult
    from cltrain.experiment.config import load_experiment
    from cltrain.training.tune import tune_experiment

    def report(found: TuningResult) -> None:
        default, best = (
            f"{s * 1e3:.4f} ms" if s else "failed" for s in (found.default_seconds, found.seconds)
        )
        failures = f" ({found.failed} of {found.tried} failed)" if found.failed else ""
        screen.print(
            f"{found.problem.node.op} {found.problem.product}: default {default}, best {best}{failures}"
        )

    experiment, screen = load_experiment(config, overrides or ()), console(json)
    result = tune_experiment(
        experiment, open_device(device or experiment.device), candidates, timeout, report
    )
    outcome = ". The defaults are the fastest for the whole step."
    if result.changed:
        before = f", from {result.untuned_ms_per_step:.3f}" if result.untuned_ms_per_step else ""
        outcome = f"{before}. Saved {result.changed} in {result.cache}"
    screen.print(f"{result.ms_per_step:.3f} ms per step{outcome}")
    if json:
        print_json(asdict(result))
