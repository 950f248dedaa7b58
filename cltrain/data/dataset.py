"""From the `data` section to samples that are ready for a device."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cltrain.data.audit import duplicates
from cltrain.data.augment import Augmentation
from cltrain.data.description import DataDescription
from cltrain.data.epochs import Epochs, training_epochs
from cltrain.data.holdout import TableRows
from cltrain.data.section import DataSection
from cltrain.data.sources.random import Random
from cltrain.data.sources.tabular import TabularSource
from cltrain.data.splits import Split, stratified_rows
from cltrain.data.tables.encoding import TableEncoding
from cltrain.data.targets import (
    UnfitTargets,
    input_as_target,
    measure_targets,
    read_targets,
    strata,
    warn_of_unseen_classes,
)
from cltrain.data.transforms import Transform, fit_transforms
from cltrain.engine.graph.dtypes import Array

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    description: DataDescription
    splits: Mapping[str, Split]
    """`train`, and `validation` and `test` where there are any."""
    transforms: tuple[Transform, ...]
    """Fitted to the training split."""
    augmentations: tuple[Augmentation, ...]
    epochs: Epochs


def load_splits(
    section: DataSection, seed: int, fitted: TableEncoding | None = None, earlier: TableEncoding | None = None
) -> tuple[DataDescription, dict[str, Split]]:
    """The source's splits, with validation samples held out of training unless it has its own.

    `fitted` is a trained model's, and takes the place of fitting a table's columns anew. `earlier` is that of
    a model to start from, which may have had other targets and another file.
    """
    if isinstance(section.source, TabularSource):
        return _table_splits(section, section.source, seed, fitted, earlier)
    description, splits = _with_targets(section, seed)
    if section.holdout.share == 0:
        splits.pop("validation", None)
    elif "validation" not in splits:
        whole = splits["train"]
        kept, held_out = _hold_out(section, strata(description, whole), whole.labels, seed)
        splits |= {"train": whole.take(kept), "validation": whole.take(held_out)}
    elif section.holdout.column is not None:
        raise section.error("the source has its own validation split. Give only a share.", "validation")
    return description, {
        name: splits[name].left_on_disk() for name in ("train", "validation", "test") if name in splits
    }


def _hold_out(section: DataSection, labels: Array, table: TableRows | None, seed: int) -> tuple[Array, Array]:
    if section.holdout.column is not None:
        if table is None:
            raise section.error("this source has no columns to split by. Give only a share.", "validation")
        return section.holdout.divide(table, seed)
    kept, held_out = stratified_rows(labels, section.holdout.share, seed)
    if not len(held_out):
        raise section.error(
            f"no class of the {len(labels)} samples has a second one to hold out. "
            "Add samples, or set data.validation to 0.",
            "validation",
        )
    return kept, held_out


def _table_splits(
    section: DataSection,
    source: TabularSource,
    seed: int,
    fitted: TableEncoding | None,
    earlier: TableEncoding | None,
) -> tuple[DataDescription, dict[str, Split]]:
    """The split comes first, so that nothing is fitted to validation rows."""
    if section.target == "input":
        raise section.error(f"the source {source.type_name} has its own target. Remove this one.", "target")
    try:
        samples = source.read(section.task)
    except UnfitTargets as failure:
        raise section.error(str(failure), "task" if section.task else "source") from None
    rows = {"train": np.arange(len(samples.rows))}
    if section.holdout.share:
        labels = strata(samples.description, Split(samples.rows, samples.targets))
        table = TableRows(samples.cells, samples.rows, samples.reader)
        rows["train"], rows["validation"] = _hold_out(section, labels, table, seed)
    if fitted is None or {column.name: column.kind for column in fitted.columns} != samples.types:
        fitted = source.fit(samples, rows["train"])
        if earlier:
            fitted = fitted.encoded_as(earlier, getattr(source, "length", None))
        for finding in source.findings(samples):
            advice = " Leave it out with the source's 'ignore'." if finding.is_useless else ""
            _log.warning(
                "%s: the column '%s' %s.%s", samples.cells.path, finding.column, finding.reason, advice
            )
        if samples.description.target_kind == "classes":
            warn_of_unseen_classes(samples.description.classes, samples.targets[rows["train"]])
    description, whole = source.encoded(samples, fitted)
    return description, {name: whole.take(part) for name, part in rows.items()}


def _with_targets(section: DataSection, seed: int) -> tuple[DataDescription, dict[str, Split]]:
    if section.target == "input" and section.task not in (None, "regression"):
        raise section.error("'target: input' is always regression. Remove one of the two.", "task")
    try:
        description, splits = section.source.load_for(section.task, seed)
        if section.target == "input":
            return input_as_target(description, splits)
        return read_targets(description, splits, section.task, is_noise=isinstance(section.source, Random))
    except UnfitTargets as failure:
        raise section.error(str(failure), "task" if section.task else "source") from None


def measured_transforms(
    section: DataSection, description: DataDescription, inputs: Array
) -> tuple[Transform, ...]:
    transforms = section.transforms_for(description)
    holds_pixels = description.input_dtype == "uint8" and len(description.input_shape) == 3
    if holds_pixels and section.transforms is None and not transforms:
        _log.warning(
            "the inputs look like images, and reach the model as 0 to 255. "
            "Set data.transforms to [to_float, normalize], or to [] to keep them so."
        )
    return fit_transforms(transforms, description, inputs)


def load_dataset(
    section: DataSection,
    seed: int,
    transforms: Callable[[DataSection, DataDescription, Array], tuple[Transform, ...]] = measured_transforms,
    earlier: TableEncoding | None = None,
) -> Dataset:
    """`transforms` fits them to the training inputs."""
    description, splits = load_splits(section, seed, earlier=earlier)
    if description.task == "regression":
        description = description.model_copy(update={"statistics": measure_targets(splits["train"].wanted)})
    if description.input_kind == "image":
        for finding in duplicates(description, splits):
            _log.warning("%s", finding)
    inputs = splits["train"].inputs
    epochs = training_epochs(section, description, splits["train"], seed)
    augmentations = tuple(each.fit(description, inputs) for each in section.augment)
    return Dataset(description, splits, transforms(section, description, inputs), augmentations, epochs)
