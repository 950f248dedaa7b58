"""Starts a study or joins it, and refuses one whose trials would not be comparable with ours."""

import json
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.study import StudyDirection

from cltrain.errors import InputError, RunError
from cltrain.experiment.config import parse_experiment
from cltrain.experiment.search_space import SearchSpace
from cltrain.files import replacing
from cltrain.spec.values import plain
from cltrain.sweep.database import Database, file_url, parse_url
from cltrain.sweep.study import SharedStudy
from cltrain.training.changes import config_changes, differences, fingerprints
from cltrain.training.plan import Plan

STUDY, MARKER = "study.db", "study.json"
"""The marker says which study the folder's trials belong to."""
_MAY_DIFFER = ("device", "data.stream", "train.checkpoint_every", "train.tensorboard")
_MOST_LISTED = 10


@contextmanager
def open_study(space: SearchSpace, plan: Plan, folder: Path, storage: str | None) -> Iterator[SharedStudy]:
    url = file_url(folder / STUDY) if storage is None else parse_url(storage)
    _check_folder(folder, embedded=storage is None)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(
            f"cannot make {folder}: {error.strerror}. Choose another folder with --out."
        ) from error
    name, ours = space.base.name, _identity(space, plan)
    with closing(Database(url)) as database:
        with database.lock():
            marker = _read_marker(folder)
            if marker and name not in optuna.get_all_study_names(database.storage):
                raise _another_study(folder, marker)
            direction = StudyDirection.MAXIMIZE if plan.monitor.maximise else StudyDirection.MINIMIZE
            study = optuna.create_study(
                storage=database.storage, study_name=name, direction=direction, load_if_exists=True
            )
            if "cltrain" not in study.user_attrs and not study.trials:
                study.set_user_attr("cltrain", ours | {"id": secrets.token_hex(8)})
            theirs = study.user_attrs.get("cltrain")
            if marker and theirs and marker["id"] != theirs["id"]:
                raise _another_study(folder, marker)
            if faults := _changes(theirs, ours) if theirs else ["another program made it"]:
                place, fix = (folder, "--out DIR") if storage is None else (database.name, "name=NEW")
                lines = [*faults[:_MOST_LISTED], f"Undo that, or start a new study with {fix}."]
                heading = f"the study '{name}' in {place} was made with another config:"
                raise InputError("\n  ".join([heading, *lines]))
            if theirs and not marker:
                with replacing(folder / MARKER) as file:
                    where = None if storage is None else database.name
                    file.write(json.dumps({"name": name, "id": theirs["id"], "storage": where}).encode())
        yield SharedStudy(database, study, space)


def _identity(space: SearchSpace, plan: Plan) -> dict[str, Any]:
    train = space.base.train.model_copy(update={"monitor": plan.monitor.name})
    return {
        "config": space.base.model_copy(update={"train": train}).to_yaml(),
        "parameters": plain(space.section.parameters),
        "splits": {name: each.model_dump() for name, each in fingerprints(plan.dataset).items()},
    }


def _changes(theirs: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    old, new = (parse_experiment(each["config"], "the study") for each in (theirs, ours))
    changes = config_changes(old.completed_by(new), new)  # It says nothing of options that came after it.
    changes += differences(theirs["parameters"], ours["parameters"], "sweep.parameters")
    faults = [str(change) for change in changes if change.path not in _MAY_DIFFER]
    return faults or ["the data has changed, or the way it is read"] * (theirs["splits"] != ours["splits"])


def _check_folder(folder: Path, embedded: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: expected a folder for the sweep, found a file. Choose another.")
    # Listed first: a worker that starts beside us writes the marker before anything else.
    foreign = [entry for entry in folder.glob("*") if not entry.name.startswith((".", STUDY))]
    marker = _read_marker(folder)
    if marker is None and foreign:
        raise InputError(f"{folder} is not empty, and holds no sweep. Choose another folder with --out.")
    if marker and embedded and not (folder / STUDY).exists():
        raise _another_study(folder, marker)


def _read_marker(folder: Path) -> dict[str, Any] | None:
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        return {key: marker[key] for key in ("name", "id", "storage")}
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _another_study(folder: Path, marker: dict[str, Any]) -> InputError:
    place = marker["storage"] or folder / STUDY
    return InputError(
        f"{folder} holds the trials of a study '{marker['name']}' that was kept in {place}, and this is not "
        "that study. Give its name and --storage, or choose another folder with --out."
    )
