"""The folder that holds a run."""

import csv
import io
import itertools
import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cltrain.checkpoint.format import Epoch
from cltrain.checkpoint.locate import BEST, LAST, RUNS
from cltrain.errors import InputError, RunError
from cltrain.experiment.config import Experiment
from cltrain.files import is_refusal, remove_partial_files, replacing
from cltrain.spec.overrides import StoredOverride
from cltrain.spec.writer import write_text
from cltrain.training.lock import RunLock

CONFIG, METRICS, REPORT = "config.yaml", "metrics.csv", "report.html"
_OVERRIDES = "# For --resume, the overrides and the folders they were typed in: "
"""Ends config.yaml, which is there before any checkpoint is."""
_log = logging.getLogger(__name__)


def check_free(folder: Path) -> None:
    """Refuses a folder that has anything in it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: expected a folder for the run, found a file. Choose another.")
    if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        advice = ", or add --resume to continue the run in it." if is_run(folder) else "."
        raise InputError(
            f"{folder} is not empty, and a run never overwrites anything. Choose another folder{advice}"
        )


def is_run(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (BEST, LAST)) or read_overrides(folder) is not None


def newest_named(name: str) -> Path | None:
    """Of the runs under runs/ with this `name`, the one that was started or resumed last."""
    line = write_text({"name": name}).strip()
    runs = [file for file in RUNS.glob(f"*/{CONFIG}") if line in _lines(file) and is_run(file.parent)]
    newest = max(runs, key=lambda file: (file.stat().st_mtime_ns, len(str(file)), file), default=None)
    return newest.parent if newest else None


def create_run(name: str, folder: Path | None) -> RunLock:
    """Makes the folder, by default `runs/<name>-<n>`."""
    try:
        folder = folder or _new_numbered_folder(name)
        check_free(folder)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(
            f"cannot start a run in {folder or RUNS}: {error.strerror}. Choose another folder with --out."
        ) from error
    lock = RunLock(folder)
    try:
        check_free(folder)  # A short run may have come and gone since the first look.
    except InputError:
        lock.close()
        raise
    return lock


def _new_numbered_folder(name: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    matches = (re.fullmatch(rf"{re.escape(name)}-([0-9]+)", entry.name) for entry in RUNS.iterdir())
    highest = max((int(match[1]) for match in matches if match), default=0)
    for number in itertools.count(highest + 1):
        with suppress(FileExistsError):  # Another run has just taken it.
            (RUNS / f"{name}-{number}").mkdir()
            break
    return RUNS / f"{name}-{number}"


def begin(folder: Path, experiment: Experiment, overrides: Sequence[str]) -> None:
    """Clears away what a kill left, and writes the config."""
    remove_partial_files(folder)
    typed = [[text, str(StoredOverride.folder_of(text))] for text in overrides]
    with replacing(folder / CONFIG) as file:
        file.write(f"{experiment.to_yaml()}{_OVERRIDES}{json.dumps(typed)}\n".encode())


def read_overrides(folder: Path) -> list[str] | None:
    """None unless the folder has a config that `begin` wrote."""
    for line in _lines(folder / CONFIG):
        if line.startswith(_OVERRIDES):
            with suppress(ValueError, TypeError):
                typed = json.loads(line.removeprefix(_OVERRIDES))
                return [StoredOverride(text, Path(place)) for text, place in typed]
    return None


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace").splitlines()
    return []


def put_back(kept: Path, path: Path) -> None:
    """Makes `path` what `kept` is, be that a file or none."""
    try:
        if kept.exists():
            kept.replace(path)
        else:
            path.unlink()
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error


class MetricsFile:
    """metrics.csv. It follows the record, which is what a checkpoint keeps."""

    def __init__(self, folder: Path):
        self._path = folder / METRICS
        self._rows: int | None = None  # In the file, if that is known.
        self._warned = False

    def update(self, history: Sequence[Epoch]) -> None:
        known, self._rows = self._rows, None
        try:
            self._write(history, known)
        except (OSError, RunError) as error:
            # A spreadsheet on Windows lets nobody write a file that it shows.
            if not is_refusal(error):
                cause = error.__cause__ or error
                raise RunError(f"cannot write {self._path}: {getattr(cause, 'strerror', cause)}") from error
            if not self._warned:
                _log.warning("cannot write %s. If a program has it open, close it there.", self._path)
            self._warned = True
        else:
            self._rows = len(history)

    def _write(self, history: Sequence[Epoch], known: int | None) -> None:
        if not history:
            self._path.unlink(missing_ok=True)
        elif known is None and not self._warned:
            with replacing(self._path) as whole:
                whole.write(_as_csv(history, header=True))
        elif known != len(history):
            with self._path.open("ab" if known else "wb") as file:
                file.write(_as_csv(history[known:], header=not known))


def _as_csv(epochs: Sequence[Epoch], header: bool) -> bytes:
    rows = [{"epoch": each.epoch, "step": each.step, "lr": each.lr, **each.metrics} for each in epochs]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(rows[0])
    writer.writerows(row.values() for row in rows)
    return text.getvalue().encode()
