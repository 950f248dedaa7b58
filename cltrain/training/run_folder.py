"""The folder that holds a run."""

from __future__ import annotations

import csv
import re
from pathlib import Path

from cltrain.errors import InputError, RunError
from cltrain.model.checkpoint import Epoch
from cltrain.model.experiment import Experiment
from cltrain.model.locate import RUNS

CONFIG, METRICS = "config.yaml", "metrics.csv"


def check_free(folder: Path) -> None:
    """Refuses a folder that has anything in it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: expected a folder for the run, found a file. Choose another.")
    if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise InputError(
            f"{folder} is not empty, and a run never overwrites anything. Choose another folder."
        )


def create_run(experiment: Experiment, folder: Path | None) -> Path:
    """Makes the folder, by default `runs/<name>-<n>`, with the config in it."""
    try:
        if folder is None:
            folder = _new_numbered_folder(experiment.name)
        check_free(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # Of two runs that start in one folder at once, only one creates this file.
        with (folder / CONFIG).open("x", encoding="utf-8") as file:
            file.write(experiment.to_yaml())
    except OSError as error:
        raise RunError(
            f"cannot start a run in {folder or RUNS}: {error.strerror}. Choose another folder with --out."
        ) from error
    return folder


def _new_numbered_folder(name: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    matches = (re.fullmatch(rf"{re.escape(name)}-([0-9]+)", entry.name) for entry in RUNS.iterdir())
    number = max((int(match[1]) for match in matches if match), default=0)
    while True:
        number += 1
        try:
            (folder := RUNS / f"{name}-{number}").mkdir()
        except FileExistsError:
            continue
        return folder


def append_metrics(folder: Path, epoch: Epoch) -> None:
    row = {"epoch": epoch.epoch, "step": epoch.step, "lr": epoch.lr, **epoch.metrics}
    try:
        with (folder / METRICS).open("a", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(row)
            writer.writerow(row.values())
    except OSError as error:
        raise RunError(f"cannot write {folder / METRICS}: {error.strerror}") from error
