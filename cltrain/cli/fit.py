"""`cltrain fit`"""

from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from cltrain.cli.options import Config, DeviceChoice, Devices, Json, Overrides
from cltrain.cli.output import collected_warnings, console, print_json
from cltrain.errors import for_shell
from cltrain.progress import timed


def _resume_command(config: Path, run: Path, devices: str | None) -> str:
    words = ["cltrain", "fit", str(config), "--out", str(run), "--resume"]
    words += ["--devices", devices] if devices else []
    return for_shell(*words)


def fit(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new or empty folder; by default runs/<name>-<n>.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out, or else the newest of this name.")
    ] = False,
    devices: Devices = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Annotated[
        bool, Option("--debug", help="Show tracebacks, and name the first layer that is not finite. Slower.")
    ] = False,
) -> None:
    """Train the model of a config, into a new run folder or one to resume."""
    from cltrain.cli.ranks import as_ranks, listed_devices

    watch, choices = timed(), listed_devices(devices, device)
    device = choices[0] if len(choices) == 1 else device
    # As an override, the device is one of the things that a resumed run remembers.
    changes = [
        *(overrides or ()),
        *([] if device is None else [f"device={dumps(device, ensure_ascii=False)}"]),
    ]
    with as_ranks(choices, debug) as ranks, collected_warnings() as warnings:
        from cltrain.cli.progress import Bar, Lines
        from cltrain.experiment.config import load_experiment
        from cltrain.training.fit import Trainer
        from cltrain.training.interrupts import exit_status

        if not ranks.leads:
            return Trainer(debug=debug, ranks=ranks).follow()
        screen = console(json)
        kind = Bar if screen.is_interactive else Lines
        display = kind(screen, lambda run: _resume_command(config, run, devices))
        trainer = Trainer(display, debug, ranks)
        try:
            if resume:
                result = trainer.resume(config, out, changes)
            else:
                result = trainer.fit(load_experiment(config, changes), out, changes)
        finally:
            display.close()
        verdict = display.summarise(result)
        if json:
            summary = asdict(result) | {
                "baseline": verdict and asdict(verdict.baseline),
                "constant": verdict and asdict(verdict.constant),
                "warnings": [*warnings, *(verdict.caveats if verdict else ())],
                "stages": watch.read(),
            }
            summary["interrupted"] = summary.pop("signal") is not None
            print_json(summary)
    if result.signal:
        raise Exit(exit_status(result.signal))
