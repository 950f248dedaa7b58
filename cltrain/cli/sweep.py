"""`cltrain sweep`"""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from cltrain.cli.options import Config, Debug, DeviceChoice, Json, Overrides
from cltrain.cli.output import console, print_json
from cltrain.errors import InputError, RunError

_DATABASE_URL = re.compile(r"([^=]*storage=)?[\w+]+://")


def sweep(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The sweep's folder; by default runs/<name>-sweep.")
    ] = None,
    storage: Annotated[
        str | None,
        Option(metavar="URL", help="A database that machines share, such as postgresql://USER@HOST/DB."),
    ] = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Search hyperparameters. The same command resumes the search, or joins it as another worker."""
    # Errors about overrides and paths repeat them, and a URL may hold a password.
    if any(_DATABASE_URL.match(word) for word in overrides or ()):
        raise InputError("expected KEY=VALUE, found a database's URL. Put --storage before it.")
    if find_spec("optuna") is None:
        raise InputError("a sweep needs Optuna, from the extra 'sweep'. Run: pip install optuna")
    from cltrain.cli.sweep_display import SweepDisplay, as_json
    from cltrain.sweep import worker
    from cltrain.training.interrupts import exit_status

    with SweepDisplay(console(json)) as display:
        result = worker.sweep(config, overrides or (), out, storage, device, display)
    display.summarise(result)
    if json:
        print_json(as_json(result))
    if result.signal:
        raise Exit(exit_status(result.signal))
    if result.best is None:
        raise RunError("every trial failed. Fix the cause, and start a new study with --out DIR.")
