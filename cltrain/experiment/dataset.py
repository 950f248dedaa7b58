"""From the `data` section to samples that are ready for a device: read, split, fit, encode."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from cltrain.data.audit import duplicates, uneven_classes, unseen_classes
from cltrain.data.augment import Augmentation
from cltrain.data.description import DataDescription
from cltrain.data.features import Feature, Text
from cltrain.data.samples import Samples
from cltrain.data.schema import Schema
from cltrain.data.sources import Random
from cltrain.data.sources.base import RawData, Request
from cltrain.data.splits import stratified_rows
from cltrain.data.targets.arrays import UnfitTargets, measure_targets, strata
from cltrain.data.transforms import Transform, fit_transforms
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment
from cltrain.experiment.data_section import DataSection

_log = logging.getLogger(__name__)

Splits = dict[str, Samples[Array]]
FitTransforms = Callable[[str, DataSection, DataDescription, Array], tuple[Transform, ...]]
"""Is given an input's name, and its training samples."""


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    splits: Mapping[str, Samples[Array]]
    """`train`, and `validation` and `test` where there are any."""
    augmentations: Mapping[str, tuple[Augmentation, ...]]
    """By input, fitted to the training split."""


def measured_transforms(
    name: str, section: DataSection, description: DataDescription, inputs: Array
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
    experiment: Experiment, transforms: FitTransforms = measured_transforms, earlier: Schema | None = None
) -> Dataset:
    """`earlier` is the schema of a model to start from. Its features are kept, for the same columns."""
    section, raw = experiment.data, read_data(experiment)
    schema, splits = split_and_encode(experiment, raw, earlier)
    train = splits["train"]
    findings = [*section.source.review(raw), *duplicates(splits, "images" if schema.images else "samples")]
    is_noise = isinstance(section.source, Random)  # A benchmark may have more classes than samples.
    for output, target in () if is_noise else schema.targets.items():
        findings += [*unseen_classes(output, target, splits), *uneven_classes(output, target, splits)]
    for finding in findings:
        _log.warning("%s", finding)
    if section.transforms and not schema.transformable:
        raise section.error(
            "the inputs are ids of words or categories, which it would garble. Remove it.", "transforms"
        )
    fitted = {
        name: transforms(name, section, schema.describe(name), train.inputs[name])
        for name in schema.transformable
    }
    targets = {
        output: each.model_copy(update={"statistics": measure_targets(train.known_targets(output))})
        for output, each in schema.targets.items()
        if each.task == "regression"
    }
    schema = replace(schema, transforms=fitted, targets={**schema.targets, **targets})
    return Dataset(schema, splits, fit_augmentations(section, schema, train))


def read_data(experiment: Experiment) -> RawData:
    section, outputs = experiment.data, experiment.output_sections()
    tasks = {name: each.task.reads if each.task else None for name, each in outputs.items()}
    if section.target == "input" and set(tasks.values()) - {None, "regression"}:
        raise section.error("'target: input' is always regression. Remove one of the two.", "task")
    try:
        return section.source.read(Request(tasks, experiment.seed, section.target == "input"))
    except UnfitTargets as failure:
        task = outputs.get(failure.output, next(iter(outputs.values()))).task
        if task and not section.target:
            raise task.error(str(failure)) from None
        raise section.error(str(failure), "target" if section.target else "source") from None


def split_and_encode(experiment: Experiment, raw: RawData, earlier: Schema | None) -> tuple[Schema, Splits]:
    """The split comes first, so that no feature is fitted to validation rows."""
    section, whole = experiment.data, raw.splits["train"]
    rows = _hold_out(section, raw, experiment.seed)
    for output in whole.present:
        if rows and not whole.present[output][rows["train"]].any():
            raise section.error(f"every row with a value in '{output}' is held out. Add some.", "validation")
    features = inherited_features(raw.schema, earlier) if earlier else None
    if features is None:
        train = whole.take(rows["train"]) if rows else whole
        features = {
            name: _fitted(section, name, x, train.inputs[name]) for name, x in raw.schema.features.items()
        }
    schema = replace(raw.schema, features=features)
    splits = {name: replace(x, inputs=schema.encode(x.inputs, whole=True)) for name, x in raw.splits.items()}
    splits |= {name: splits["train"].take(part) for name, part in rows.items()}
    wanted = ("train", "validation", "test") if section.holdout.share else ("train", "test")
    return schema, {name: splits[name] for name in wanted if name in splits}


def _fitted(section: DataSection, name: str, feature: Feature, values: Array) -> Feature:
    try:
        return feature.fitted(values)
    except ValueError as failure:
        if isinstance(failure, InputError):
            raise
        raise section.error(
            f"the column '{name}' cannot be {feature.type_name}: {failure}", "source"
        ) from None


def inherited_features(new: Schema, old: Schema) -> dict[str, Feature] | None:
    """The old ones, if they are for the same columns, in any order. A lone text may have any name."""
    pairs = {name: (new.features.get(name), each) for name, each in old.features.items()}
    if [*map(type, (*new.features.values(), *old.features.values()))] == [Text, Text]:
        pairs = {name: (each, *old.features.values()) for name, each in new.features.items()}  # type: ignore[misc]
    inherited = {name: own.inherit(x) for name, (own, x) in pairs.items() if own and type(own) is type(x)}
    features = {name: each for name, each in inherited.items() if each}
    return features if len(features) == len(new.features) == len(old.features) else None


def _hold_out(section: DataSection, raw: RawData, seed: int) -> dict[str, Array]:
    """The rows of the source's training split to train and to validate on. Empty if it stays whole."""
    holdout, whole = section.holdout, raw.splits["train"]
    if holdout.column is not None and ("validation" in raw.splits or raw.table is None):
        fault = "has its own validation split" if "validation" in raw.splits else "has no columns to split by"
        raise section.error(f"this source {fault}. Give only a share.", "validation")
    if not holdout.share or "validation" in raw.splits:
        return {}
    if holdout.column is not None and raw.table:
        kept, held_out = holdout.divide(raw.table, seed)
    else:
        kept, held_out = stratified_rows(strata(raw.schema.targets, whole), holdout.share, seed)
    if not len(held_out):
        message = f"no class of the {len(whole)} samples has a second one to hold out."
        raise section.error(f"{message} Add samples, or set data.validation to 0.", "validation")
    return {"train": kept, "validation": held_out}


def fit_augmentations(
    section: DataSection, schema: Schema, train: Samples[Array]
) -> dict[str, tuple[Augmentation, ...]]:
    """They change a table's photos, or the only input of any other source."""
    if not section.augment:
        return {}
    if not (inputs := schema.images if schema.dialect else list(schema.inputs)):
        raise section.augment[0].error(
            "it changes images and arrays, and would garble a table or text. Remove it."
        )
    return {
        name: tuple(each.fit(schema.describe(name), train.inputs[name]) for each in section.augment)
        for name in inputs
    }
