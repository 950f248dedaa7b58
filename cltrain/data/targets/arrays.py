"""From targets as a source holds them to classes, labels or numbers, as `data.task` says or they suggest."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cltrain.data.description import DataDescription, Reading, Target, TargetStatistics
from cltrain.data.rows import channel_statistics, chunks_of, value_range
from cltrain.data.samples import Samples
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array

_log = logging.getLogger(__name__)
FEW_CLASSES, _MOST_MASK_CLASSES = 20, 200
_SUM_TOLERANCE = 0.02  # Probabilities are often saved with two or three decimals.


class UnfitTargets(ValueError):
    """The targets cannot serve the task. The caller knows which line of the config to blame."""

    output = ""
    """Which of several outputs it is about."""


def read_targets(
    description: DataDescription, splits: Mapping[str, Split], task: Reading | None, classified: bool = False
) -> tuple[DataDescription, dict[str, Split]]:
    """A source that names neither classes nor columns leaves the meaning of its targets to this."""
    raw = {name: split.targets for name, split in splits.items() if split.targets is not None}
    if len(raw) < len(splits):
        advice = "Add y"
        if description.input_kind == "image":
            advice = (
                "Put the images in a folder for each of two or more classes, or name a table with 'labels'"
            )
        raise UnfitTargets(
            f"the source has no targets. {advice}, or for an autoencoder set 'data.target: input'."
        )
    if description.outputs:
        if task in (None, description.task):
            return description, dict(splits)
        raw = {name: _as_numbers(description, targets, task) for name, targets in raw.items()}
    facts, encoded = _encode(np.concatenate(list(raw.values())), splits["train"].inputs, task, classified)
    parts = dict(zip(raw, np.split(encoded, np.cumsum([len(each) for each in raw.values()])), strict=False))
    description = description.model_copy(update={"classes": (), "target_shape": encoded.shape[1:], **facts})
    return description, {name: replace(split, targets=parts[name]) for name, split in splits.items()}


def input_as_target(
    description: DataDescription, splits: Mapping[str, Split]
) -> tuple[DataDescription, dict[str, Split]]:
    shape = description.input_shape
    facts = {
        "task": "regression",
        "classes": (),
        "soft": False,
        "ignored": None,
        "columns": _numbered("x", shape[-1]),
        "is_bytes": description.input_dtype == "uint8",
    }
    description = description.model_copy(update={**facts, "target_shape": shape, "target_is_input": True})
    return description, {name: replace(split, targets=split.inputs) for name, split in splits.items()}


def with_storage(target: Target, values: Array, stored: Target | None) -> Target:
    """With the `shift` and `unit` that its training values need, or else those of a `stored` model."""
    if stored:
        return target.model_copy(update={"shift": stored.shift, "unit": stored.unit})
    if target.task != "regression" or target.target_is_input:
        return target
    columns = np.asarray(values, np.float64).reshape(-1, values.shape[-1])
    middle, spread = np.median(columns, 0), columns.std(0)
    usual = float(np.median(abs(columns - middle), 0).max() or spread.max())  # An outlier does not count.
    unit = 1.0 if not usual or 1e-9 < usual < 1e12 else 2.0 ** round(np.log2(usual))
    if unit == 1 and not ((abs(middle) > 1e4 * spread) & (spread > 0)).any():
        return target
    return target.model_copy(update={"shift": tuple(middle.tolist()), "unit": unit})


def measure_targets(values: Array) -> TargetStatistics:
    mean, std = channel_statistics(chunks_of(values), values.shape[-1])
    low, high = value_range(values)
    return TargetStatistics(mean=mean.tolist(), std=std.tolist(), low=low, high=high)


def strata(targets: Mapping[str, Target], samples: Samples[Array]) -> Array:
    """The groups that a validation split should draw from evenly: the classes of the first such output."""
    for name, target in targets.items():
        if target.task == "classification" and not target.positions:
            labels = np.asarray(samples.targets[name])
            labels = labels.argmax(-1) if target.soft else labels
            return (
                np.where(samples.present[name], labels, target.outputs) if name in samples.present else labels
            )
    return np.zeros(len(samples), np.int32)


def _as_numbers(description: DataDescription, labels: Array, task: Reading | None) -> Array:
    if task == "regression" and description.target_kind == "classes":
        try:
            return np.array(description.classes, np.float64)[labels]
        except ValueError:
            pass
    raise UnfitTargets(f"the source has {description.summary()}, which do not suit {task}. Remove 'task'.")


def _encode(y: Array, x: Array, task: Reading | None, classified: bool) -> tuple[dict[str, Any], Array]:
    """What the targets are, as fields of a description, and their values for the device."""
    if y.dtype.kind == "U":
        if task not in (None, "classification"):
            raise UnfitTargets(f"{task} needs numbers, but the targets are text, such as '{y.flat[0]}'.")
        return _classes(y)
    shares = y.ndim > 1 and y.shape[-1] > 1 and y.min() >= 0 and y.max() <= 1
    sums_to_one = shares and bool((abs(y.sum(-1) - 1) <= _SUM_TOLERANCE).all())
    whole = y.dtype.kind != "f" or bool((y == np.rint(y)).all())
    per_position = _follows_positions(y, x)
    if task == "regression":
        return _values(y, per_position)
    if task == "multi_label":
        if y.min() < 0 or y.max() > 1:
            raise UnfitTargets(
                f"multi_label needs a 0 or 1 for each label, found {y.min():g} to {y.max():g}."
            )
        return _labels(y[..., None] if y.ndim == 1 or (per_position and y.ndim > 2) else y)
    is_mask = per_position and y.ndim > 2
    if sums_to_one and not is_mask:
        names = _numbered("", y.shape[-1])
        if whole:
            return {"task": "classification", "classes": names}, y.argmax(-1).astype(np.int32)
        return {"task": "classification", "classes": names, "soft": True}, y.astype(np.float32)
    if shares and whole and not is_mask:
        return _labels(y)
    labels = y[..., 0] if y.ndim > 1 and y.shape[-1] == 1 else y
    if task == "classification":
        if not whole and (labels.ndim > 1 or len(np.unique(labels)) > FEW_CLASSES):
            raise UnfitTargets(
                "classification needs class numbers, or probabilities that add up to 1 along the last axis, "
                f"found other values in the shape {y.shape}. Use regression or multi_label."
            )
        return _classes(labels)
    if whole and (labels.ndim == 1 or _follows_positions(labels, x)):
        is_numbered = (labels.ndim > 1 or labels.min() in (0, 1)) and _look_like_numbered(labels)
        if is_numbered or (labels.ndim == 1 and look_like_classes(labels, classified)):
            return _classes(labels)
        _log.info(
            "The targets are whole numbers from %g to %g, and are read as quantities. "
            "Set data.task to regression or classification to settle it.",
            *(y.min(), y.max()),
        )
    return _values(y, per_position)


def _follows_positions(y: Array, x: Array) -> bool:
    """Whether there is a target for each pixel or step of the input, or for each of its tokens."""
    if y.ndim < 2 or y.shape[1:] != x.shape[1 : y.ndim]:
        return False
    return y.ndim < x.ndim or (y.ndim == 2 and bool((x == np.rint(x)).all()))


def look_like_classes(values: Array, classified: bool = False) -> bool:
    """For one number a sample. `classified` says that the loss or a metric is one for classes.

    Classes are numbered from 0 or 1, or have scattered codes that recur. Any other run is a quantity.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if (distinct != np.rint(distinct)).any() or len(distinct) <= 2:
        return bool((distinct == np.rint(distinct)).all())
    if 2 * len(distinct) > len(values) and not (classified and len(distinct) <= FEW_CLASSES):
        return False
    steps = np.diff(distinct.astype(np.float64)) == 1
    in_a_run = counts[np.append(steps, False) | np.append(False, steps)].sum() > 0.7 * len(values)
    is_numbered = distinct[0] in (0, 1) or distinct.tolist() == [-1, 0, 1]
    if classified or (is_numbered and len(distinct) <= FEW_CLASSES):
        return True
    if in_a_run:
        return bool(
            distinct[0] in (0, 1) and steps.mean() > 0.9 and counts.max() <= 4 * np.quantile(counts, 0.1)
        )
    # Amounts are round, or end in 9. Many codes are long, and lie far apart or have one length.
    are_amounts = counts[(distinct % 5 == 0) | (distinct % 10 == 9)].sum() > 0.8 * len(values)
    are_years = distinct[0] > 1700 and distinct[-1] < 2100
    are_codes = np.median(np.diff(distinct)) >= 10 or 100 <= distinct[0] > distinct[-1] / 10
    recur = counts[counts >= 3].sum() >= 0.97 * len(values) and len(values) >= 5 * len(distinct)
    return not are_years and (len(distinct) <= FEW_CLASSES or bool(recur and are_codes and not are_amounts))


def _look_like_numbered(labels: Array) -> bool:
    """Few values; or integers that count up from 0 or 1 without many gaps, and recur."""
    values = np.unique(labels)
    if len(values) <= FEW_CLASSES:
        return True
    if labels.ndim > 2 and values[-1] <= 255 and values[-2] > _MOST_MASK_CLASSES:
        return False  # A grey image.
    counts_up = values[0] in (-1, 0, 1) and values[-2] < 2 * len(values)  # The last may be a mask's 255.
    return labels.dtype.kind != "f" and counts_up and 2 * len(values) <= labels.size


def class_names(values: Array) -> list[str]:
    """A whole number has one name, whatever its type."""
    return [str(value).removesuffix(".0" if values.dtype.kind == "f" else "") for value in values]


def _classes(labels: Array) -> tuple[dict[str, Any], Array]:
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    values = np.unique(labels)
    names = tuple(class_names(values))
    if len(names) < 2:
        raise UnfitTargets(f"every target is {names[0]}, so there is nothing to learn. Add other samples.")
    dtype = np.uint8 if labels.ndim > 1 and len(names) <= 256 else np.int32
    return {"task": "classification", "classes": names}, np.searchsorted(values, labels).astype(dtype)


def _labels(y: Array) -> tuple[dict[str, Any], Array]:
    return {"task": "multi_label", "classes": _numbered("", y.shape[-1])}, y.astype(np.float32)


def _values(y: Array, per_position: bool) -> tuple[dict[str, Any], Array]:
    y = y[..., None] if y.ndim == 1 or (per_position and y.ndim > 2) else y
    return {"task": "regression", "columns": _numbered("y", y.shape[-1])}, y


def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if stem and count == 1 else tuple(f"{stem}{number}" for number in range(count))
