"""cltrain export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from cltrain.cli.options import Debug, Json, OptionalModel, output_option
from cltrain.cli.output import console, format_bytes, print_json


def export(
    model: OptionalModel = None,
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="onnx, h5, safetensors, npz, or hf for a language model. By default what the file's "
            "suffix says, else onnx or hf.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        output_option("FILE", "The file, or for hf the folder; by default beside the checkpoint."),
    ] = None,
    raw_images: Annotated[
        bool, Option("--raw-images", help="Give ONNX that takes uint8 photos of any size, and resizes them.")
    ] = False,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Write a trained model as ONNX, as its weights, or as a folder for transformers."""
    from cltrain.inference.export import writing
    from cltrain.inference.loading import load_model

    trained = load_model(model)
    path = writing.export(trained, format, output, raw_images)
    size = sum(each.stat().st_size for each in (path.iterdir() if path.is_dir() else [path]))
    console(json).print(f"Exported {trained.path} to {path} ({format_bytes(size)})")
    if json:
        print_json({"checkpoint": trained.path, "file": path, "bytes": size})
