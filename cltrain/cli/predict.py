"""`cltrain predict`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cltrain.cli.options import Amp, AsIs, Debug, DeviceChoice, Json, Model, Precision, Tta
from cltrain.cli.output import console, print_data, print_json, printable
from cltrain.errors import InputError
from cltrain.progress import timed


def predict(
    model: Model,
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="INPUT...", help="Images, folders, tables, text files or arrays, without preprocessing."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help=".csv, .xlsx or .parquet for predictions, .npy or .npz for raw outputs, or a folder for "
            "masks and drawn boxes; by default CSV on standard output.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this column of a table. Repeat it for several.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add p_CLASS for each class or label.")
    ] = False,
    threshold: Annotated[
        float | None,
        Option(
            metavar="P",
            min=0,
            max=1,
            help="The probability from which a label, or the second of two classes, is predicted. "
            "For a detector, the lowest score.",
        ),
    ] = None,
    gallery: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="For an embedder: the samples to search for neighbours, or their saved .npz."
        ),
    ] = None,
    top: Annotated[int | None, Option(metavar="K", min=1, help="How many neighbours; by default 5.")] = None,
    skip_broken: Annotated[
        bool, Option("--skip-broken", help="Name the images that cannot be read, and go on without them.")
    ] = False,
    overlay: Annotated[bool, Option("--overlay", help="Draw each mask in colour on its photo.")] = False,
    tta: Tta = False,
    amp: Amp = Precision.off,
    as_is: AsIs = False,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Run a trained model on new samples."""
    watch = timed()
    from cltrain.engine.devices import start_drivers

    start_drivers(device or "auto")
    from cltrain.inference.loading import load_model
    from cltrain.inference.prediction.files import Predictions, Request
    from cltrain.inference.prediction.writers import csv_parts

    if not inputs:
        raise InputError(
            f"expected a model and then its inputs, found only {model}. "
            "Give both, as in: cltrain predict runs/my-1 new/"
        )
    watch.switch("load")
    request = Request(
        inputs, output, gallery, top, skip_broken, keep or (), probabilities, threshold, overlay
    )
    loaded = load_model(model, device or "auto", amp.value)
    loaded = loaded.with_tta() if tta else loaded
    predictions = Predictions(loaded.taking_columns_as_they_are() if as_is else loaded, request)
    watch.switch("write")
    if output is not None:
        predictions.write(output)
        console(json).print(
            f"Wrote {predictions.count:,} prediction{'s' * (predictions.count != 1)} to {output}"
        )
    if json:
        result = {"output": output} if output else {"predictions": list(predictions.records())}
        print_json(
            {
                "checkpoint": loaded.path,
                "samples": predictions.count,
                **result,
                "skipped": predictions.skipped,
                "stages": watch.read(),
            }
        )
    elif output is None:
        print_data(map(printable, csv_parts(predictions.tables())))
