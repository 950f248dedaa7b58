"""Checkpoints: all that predicting and resuming need, laid out as docs/checkpoints.md says."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import BaseModel, ConfigDict

from cltrain.checkpoint.base import Base
from cltrain.checkpoint.migrations import from_format_1
from cltrain.data.schema import Schema
from cltrain.engine.backend import Amp
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment, ModelConfig, parse_stored
from cltrain.experiment.pipeline import WEIGHTS
from cltrain.files import replacing
from cltrain.formats.hdf5 import Entries, read_hdf5, write_hdf5
from cltrain.nn.building.tree import Assets

FORMAT, FORMAT_VERSION = "cltrain", 2
_RECORD, _STATE, _ASSETS, _DIGESTS = "training/record", "training/state/", "assets/", "digests/"


class Epoch(BaseModel):
    """A row of metrics.csv."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    epoch: int
    step: int
    lr: float
    metrics: dict[str, float]


class Fingerprint(BaseModel):
    """Tells whether a split has changed."""

    model_config = ConfigDict(frozen=True)

    samples: int
    checksum: int


class KernelChoices(BaseModel):
    model_config = ConfigDict(frozen=True)

    driver: str
    """A digest of the device's name and its driver's version."""
    schedules: dict[str, dict[str, Any]]


class RunRecord(BaseModel):
    """What the host knows of a run so far."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    device: str
    amp: Amp
    validation_amp: Amp | None = None
    """Format 1 has none, and validated in `amp`."""
    overrides: tuple[str, ...]
    splits: dict[str, Fingerprint]
    steps_per_epoch: int
    monitor: str
    kernels: KernelChoices | None = None
    ranks: int = 1
    best_score: float | None = None
    best_epoch: int | None = None
    history: tuple[Epoch, ...] = ()


@dataclass(frozen=True)
class TrainingState:
    record: RunRecord
    arrays: Mapping[str, Array]
    """All that a step changes beside the weights, by its name in the step's state."""


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    """An experiment, unless the model came from another program."""
    schema: Schema
    weights: Mapping[str, Array]
    """By `layer/weight`."""
    assets: Assets = field(default_factory=Assets)
    training: TrainingState | None = None
    digests: Mapping[str, Array] = field(default_factory=dict)
    """Of the samples in its `train` and `validation` splits."""
    folder: Path | None = None
    """The folder that held its run's folder. That tells where its data is, once both have been moved."""
    base: Base | None = None
    """Those of the weights that lie in a file of their own."""


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with replacing(path) as file:
        _write(file, checkpoint, path.parent)


def checkpoint_bytes(checkpoint: Checkpoint, folder: Path) -> memoryview:
    """For a file in `folder`."""
    _write(image := io.BytesIO(), checkpoint, folder)
    return image.getbuffer()


def _write(file: BinaryIO, checkpoint: Checkpoint, folder: Path) -> None:
    apart = checkpoint.base.weights if checkpoint.base else {}
    entries: dict[str, Array | str] = {
        **({"base": checkpoint.base.digest} if checkpoint.base else {}),
        "config": checkpoint.config.to_yaml(),
        **{_DIGESTS + name: array for name, array in checkpoint.digests.items()},
        **checkpoint.schema.to_texts(),
        **{WEIGHTS + name: array for name, array in checkpoint.weights.items() if name not in apart},
        **{_ASSETS + name: np.frombuffer(x, np.uint8) for name, x in checkpoint.assets.contents.items()},
    }
    if checkpoint.training:
        entries["folder"] = os.fsencode(folder.resolve().parent).decode(errors="replace")
        entries[_RECORD] = checkpoint.training.record.model_dump_json()
        entries |= {_STATE + name: array for name, array in checkpoint.training.arrays.items()}
    write_hdf5(file, {"format": FORMAT, "format_version": FORMAT_VERSION}, entries)


def read_checkpoint(path: Path, to_resume: bool = True) -> Checkpoint:
    """Only resuming needs the optimizer's state, which is most of the file."""
    attributes, stored = read_hdf5(path, _check_format, () if to_resume else (f"{_STATE}optimizer/",))
    entries: Entries = stored
    try:
        if attributes["format_version"] == 1:
            entries = from_format_1(entries, f"{path}:/config")
        training = None
        if _RECORD in entries:
            record = RunRecord.model_validate_json(_text(entries, _RECORD))
            training = TrainingState(record, _arrays_under(entries, _STATE))
        config = parse_stored(_text(entries, "config"), f"{path}:/config", path.parent)
        folder = Path(_text(entries, "folder")) if "folder" in entries else None
        schema = Schema.from_stored(
            json.loads(_text(entries, "data")), json.loads(_text(entries, "transforms"))
        )
        unscaled = any(each.task == "regression" and not each.statistics for each in schema.targets.values())
        if unscaled and isinstance(config, Experiment):
            raise ValueError("the description of its data lacks the targets' statistics.")
        base = Base.read(path, _text(entries, "base")) if "base" in entries else None
        frozen = {name: np.asarray(x, np.float32) for name, x in base.weights.items()} if base else {}
        return Checkpoint(
            config,
            schema,
            frozen | _arrays_under(entries, WEIGHTS),
            Assets({name: x.tobytes() for name, x in _arrays_under(entries, _ASSETS).items()}, sealed=True),
            training,
            _arrays_under(entries, _DIGESTS),
            folder,
            base,
        )
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: cannot use this checkpoint: {error}") from error


def _check_format(path: Path, attributes: Mapping[str, Any]) -> None:
    version = attributes.get("format_version")
    if str(attributes.get("format")) != FORMAT or not isinstance(version, np.integer):
        raise InputError(
            f"{path}: expected a checkpoint that cltrain wrote, found another program's HDF5 file, "
            "or a damaged one."
        )
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: its format is version {version}, and this cltrain reads up to {FORMAT_VERSION}. "
            "Upgrade cltrain."
        )


def _text(entries: Entries, name: str) -> str:
    text = entries.get(name)
    if not isinstance(text, str):
        raise ValueError(f"it lacks the text /{name}.")
    return text


def _arrays_under(entries: Entries, prefix: str) -> dict[str, Array]:
    return {
        name.removeprefix(prefix): np.asarray(x) for name, x in entries.items() if name.startswith(prefix)
    }
