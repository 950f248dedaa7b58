"""`cltrain predict`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cltrain.cli.options import Debug, DeviceChoice, Json, refuse_unbuilt
from cltrain.cli.output import console, print_json


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A run folder or a checkpoint.")],
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help=".npy files of raw samples, as the source holds them.")
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help=".csv for classes, .npy for the model's outputs; by default CSV on standard output.",
        ),
    ] = None,
    gallery: Annotated[Path | None, Option(hidden=True)] = None,
    top: Annotated[str | None, Option(hidden=True)] = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Run a trained model on new samples."""
    from cltrain.model.prediction_files import Predictions, check_output
    from cltrain.model.trained import Model

    refuse_unbuilt("--gallery or --top", gallery or top, "Write the model's outputs with -o FILE.npy.")
    if output is not None:
        check_output(output, inputs)
    loaded = Model.load(model, device or "auto")
    predictions = Predictions(loaded, inputs)
    summary = {"checkpoint": loaded.path, "samples": len(predictions.outputs)}
    if output is not None:
        predictions.write(output)
        console(json).print(f"Wrote {len(predictions.outputs):,} predictions to {output}")
        if json:
            print_json(summary | {"output": output})
    elif json:
        print_json(summary | {"predictions": [row._asdict() for row in predictions.rows()]})
    else:
        print(predictions.as_csv(), end="", flush=True)
