"""What differs between a saved run and the one that would continue it, and whether that may differ."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.checkpoint.format import Checkpoint, Fingerprint
from cltrain.experiment.config import Experiment, parse_experiment
from cltrain.experiment.dataset import Dataset

_FREE = (
    *("name", "device", "amp", "sweep", "scheduler", "data.stream"),
    *("train.epochs", "train.max_steps", "train.checkpoint_every", "train.early_stopping"),
    *("train.clip_norm", "train.clip_value", "train.tensorboard"),
)
"""These leave the saved state, the samples' order and the earlier scores their meaning."""
_SHOWN = 120


@dataclass(frozen=True)
class Change:
    path: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.path} was {_show(self.old)}, and is now {_show(self.new)}"

    @property
    def is_free(self) -> bool:
        """Whether a run can go on across it. An optimizer's options may change, but not its kind."""
        return any(f"{self.path}.".startswith(f"{free}.") for free in _FREE) or self.path.startswith(
            "optimizer."
        )


def _show(value: Any) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def differences(old: Any, new: Any, path: str = "") -> Iterator[Change]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and (old.keys() & new.keys() or not (old and new)):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}".removeprefix("."))
    elif isinstance(old, list) and isinstance(new, list):
        for index in range(max(len(old), len(new))):
            was, now = (items[index] if index < len(items) else None for items in (old, new))
            yield from differences(was, now, f"{path}[{index}]")
            if was != now and len(old) != len(new):
                return  # After an insertion, all the rest differs.
    else:
        yield Change(path, old, new)


def _comparable(experiment: Experiment) -> Any:
    """Without the places of data files: those may move, and their content is compared.

    Files of first weights may move too, or be gone.
    """
    experiment = parse_experiment(experiment.to_yaml())
    experiment = experiment.with_layer_values(lambda value: "a file" if isinstance(value, Path) else value)
    config, source = experiment.to_config(), experiment.data.source
    config["train"]["init_from"] = experiment.train.init_from and "a model"
    for option, value in source:
        if isinstance(value, Path):
            config["data"]["source"][source.type_name][option] = None
    return config


def config_changes(old: Experiment, new: Experiment) -> list[Change]:
    return list(differences(_comparable(old), _comparable(new)))


def fingerprints(dataset: Dataset) -> dict[str, Fingerprint]:
    """Of the splits that training reads."""
    return {
        name: Fingerprint(samples=len(split), checksum=split.checksum())
        for name, split in dataset.splits.items()
        if name != "test"
    }


def data_changes(saved: Checkpoint, dataset: Dataset, now: Mapping[str, Fingerprint]) -> list[str]:
    assert saved.training
    # What is fitted follows from the samples, and another computer may round it otherwise.
    old, new = (
        {
            "inputs": {name: list(about.shape) for name, about in each.inputs.items()},
            "input_columns": list(each.features),
            **{
                f"{name}_{key}" if len(each.targets) > 1 else key: value
                for name, target in each.targets.items()
                for key, value in target.model_dump(mode="json", exclude={"statistics"}).items()
            },
        }
        for each in (saved.schema, dataset.schema)
    )
    changes = [f"the data's {change}" for change in differences(old, new)]
    before = saved.training.record.splits
    has_same_files = np.array_equal(
        saved.digests.get("files", np.nan), dataset.division.digests.get("files", [])
    )
    for name in before | dict(now):
        had, has = (splits[name].samples if name in splits else 0 for splits in (before, now))
        if had != has:
            changes.append(f"the data's {name} split had {had:,} samples, and now has {has:,}")
        elif before[name] != now[name] and not has_same_files:
            changes.append(f"the data's {name} split still has {has:,} samples, but other values or order")
    return changes
