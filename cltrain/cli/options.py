"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cltrain.errors import InputError

Config = Annotated[Path, Argument(metavar="CONFIG", help="A YAML config.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Changes to it, such as train.epochs=3.", show_default=False),
]
OptionalModel = Annotated[
    Path | None,
    Argument(
        metavar="[MODEL]", help="A run folder or a checkpoint; by default the newest run.", show_default=False
    ),
]
DeviceChoice = Annotated[
    str | None,
    Option(
        "--device",
        metavar="DEVICE",
        help="auto, gpu, cpu, numpy, an index from `cltrain devices`, or part of a name.",
        show_default=False,
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and send all else to standard error.")]
# `main` acts on this flag, so that commands need only accept it.
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]


def refuse_unbuilt(flag: str, given: object, advice: str) -> None:
    """For flags that cltrain reserves, but that this version cannot honour."""
    if given:
        raise InputError(f"this version has no {flag}. {advice}")
