"""Predictions and exports replace earlier outputs, but nothing that could not be made again."""

from collections.abc import Sequence
from pathlib import Path

from cltrain.checkpoint.base import BASE
from cltrain.errors import InputError
from cltrain.inference.loading import LoadedModel

RUN_FILES = (
    BASE,
    "best.h5",
    "last.h5",
    "best.new.h5",
    "last.new.h5",
    "config.yaml",
    "metrics.csv",
    "report.html",
)


def check_destination(path: Path, model: LoadedModel | None, inputs: Sequence[Path] = ()) -> None:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    place = path.resolve()
    named = [
        each
        for config in (model and model.experiment, model and model.located)
        if config
        for each in config.paths()
    ]
    is_in_a_run = any(place.with_name(name).exists() for name in ("config.yaml", "best.h5", "last.h5"))
    if place.name.lower() in RUN_FILES and is_in_a_run:
        raise InputError(f"{path} belongs to a run. Choose another name.")
    for files, what in (
        ([model.path] if model else [], "the model itself"),
        (inputs, "also an input"),
        (named, "what the model was trained from"),
    ):
        if path.is_file() and any(file.exists() and path.samefile(file) for file in files):
            raise InputError(f"{path} is {what}, and would be overwritten. Choose another name.")
