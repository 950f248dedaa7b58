"""`cltrain eval`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from cltrain.cli.options import Debug, DeviceChoice, Json, OptionalModel, refuse_unbuilt
from cltrain.cli.output import console, format_metrics, print_json


def eval(
    model: OptionalModel = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="test, validation or train; by default test, or else validation."),
    ] = None,
    data: Annotated[Path | None, Option(hidden=True)] = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Measure a trained model's loss and metrics."""
    from cltrain.model.trained import Model

    refuse_unbuilt("--data", data, "It evaluates on the model's own source; choose a part with --split.")
    result = Model.load(model, device or "auto").evaluation(split)
    if json:
        print_json(asdict(result))
    else:
        console().print(f"{result.checkpoint} on {result.samples:,} {result.split} samples")
        console().print(format_metrics(result.metrics))
