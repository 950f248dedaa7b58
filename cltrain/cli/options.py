"""The arguments and flags that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cltrain.errors import InputError


class Precision(StrEnum):
    off = "off"
    auto = "auto"
    bf16 = "bf16"
    fp16 = "fp16"


Config = Annotated[Path, Argument(metavar="CONFIG", help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Config overrides, such as train.epochs=3.")
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A run folder, a model file or hf:NAME.")]
OptionalModel = Annotated[
    Path | None,
    Argument(metavar="[MODEL]", help="A run folder, a model file or hf:NAME; by default the newest run."),
]
ScoredSplit = Annotated[
    str | None, Option(metavar="NAME", help="test, validation or train; by default test, or else validation.")
]
LabelledData = Annotated[
    Path | None, Option(metavar="PATH", help="New labelled data, laid out as the training data was.")
]
DeviceChoice = Annotated[
    str | None,
    Option(
        "--device",
        metavar="DEVICE",
        help="auto, gpu, cpu, numpy, an index from `cltrain devices`, or part of a name.",
    ),
]
Devices = Annotated[
    str | None,
    Option(
        metavar="DEVICE,...", help="Share each batch among these devices, such as 0,1. Needs the `mpi` extra."
    ),
]
AsIs = Annotated[
    bool, Option("--as-is", help="Accept a column of a table that is wholly unlike its training values.")
]
Amp = Annotated[
    Precision,
    Option(help="Mixed precision, as in a config. Only off gives the same outputs as exported ONNX."),
]
Tta = Annotated[
    bool, Option("--tta", help="Average the outputs for mirrored and shifted views of each image.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and send the rest to standard error.")]
# `main` acts on this flag, so that commands need only accept it.
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]


def output_option(metavar: str, help: str) -> Any:
    return Option("--output", "-o", metavar=metavar, help=help)


def refuse_split_with_data(split: str | None, data: Path | None) -> None:
    if split is not None and data is not None:
        raise InputError(
            "--split chooses a part of the model's own data, and --data gives other data. Keep one."
        )
