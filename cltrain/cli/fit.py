"""`cltrain fit`"""

import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from cltrain.cli.options import Config, DeviceChoice, Json, Overrides, refuse_unbuilt
from cltrain.cli.output import console, print_json


def fit(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new or empty folder; by default runs/<name>-<n>.")
    ] = None,
    resume: Annotated[bool, Option("--resume", hidden=True)] = False,
    devices: Annotated[str | None, Option(hidden=True)] = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Annotated[
        bool, Option("--debug", help="Show tracebacks, and name the first layer that is not finite. Slower.")
    ] = False,
) -> None:
    """Train the model of a config, into a new run folder."""
    from cltrain.cli.progress import Bar, Lines
    from cltrain.model.experiment import load_experiment
    from cltrain.training import loop

    refuse_unbuilt("--resume", resume, "Leave it out to start a new run.")
    refuse_unbuilt("--devices", devices, "Choose one device with --device.")
    experiment = load_experiment(config, overrides or ())
    if device is not None:
        experiment = experiment.model_copy(update={"device": device})
    screen = console(json)
    display = Bar(screen) if screen.is_interactive else Lines(screen)
    try:
        result = loop.fit(experiment, out, overrides or (), display, debug=debug)
    finally:
        display.close()
    display.summarise(result)
    if json:
        summary = asdict(result)
        summary["interrupted"] = summary.pop("signal") is not None
        print_json(summary)
    if result.signal:
        raise Exit(130 if result.signal == signal.SIGINT else 143)
