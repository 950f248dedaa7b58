"""From the `data` section to samples that are ready for a device: read, split, fit, encode."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cltrain.data.audit import duplicates, uneven_classes, unseen_classes
from cltrain.data.augment import Augmentation
from cltrain.data.copies import Digests
from cltrain.data.description import DataDescription
from cltrain.data.features import Feature, Text
from cltrain.data.samples import Samples
from cltrain.data.schema import Schema
from cltrain.data.sources import Random
from cltrain.data.sources.base import RawData, Request
from cltrain.data.splits import Holdout
from cltrain.data.targets.arrays import UnfitTargets, measure_targets, with_storage
from cltrain.data.transforms import Transform, fit_transforms
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment
from cltrain.experiment.data_section import DataSection
from cltrain.experiment.row_weights import with_row_weights
from cltrain.experiment.splitting import Division, Earlier, divide
from cltrain.interop.huggingface.language import Language
from cltrain.processes import sharing_workers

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
    holdout: Holdout
    division: Division


def measured_transforms(
    name: str, section: DataSection, description: DataDescription, inputs: Array
) -> tuple[Transform, ...]:
    return fit_transforms(section.transforms_for(description), description, inputs)


@sharing_workers()
def load_dataset(
    experiment: Experiment,
    transforms: FitTransforms = measured_transforms,
    earlier: Earlier | None = None,
    for_model: Callable[[Schema], Schema] = lambda schema: schema,
    language: Language | None = None,
) -> Dataset:
    """`for_model` gives the unfitted features what the model dictates, such as a tokenizer."""
    section, raw = experiment.data, read_data(experiment, earlier, language)
    raw = replace(raw, schema=for_model(raw.schema))
    holdout, digests = _choose_holdout(section, raw, earlier), Digests(raw.splits["train"], raw.schema)
    division = divide(experiment, holdout, raw, digests, earlier)
    schema, splits = encode_splits(section, raw, division, earlier)
    if raw.documents is not None:
        inherited = earlier.documents if earlier else raw.documents[:0]
        division = replace(
            division, digests={**division.digests, "documents": raw.documents, "inherited": inherited}
        )
    if schema.images:  # Another version of Pillow may decode the same files a level apart.
        own = [Digests(raw.splits["validation"], raw.schema)] if "validation" in raw.splits else []
        files = np.array([each.checksum for each in (digests, *own)], np.uint64)
        division = replace(division, digests={**division.digests, "files": files})
    train, findings = division.to_fit(splits["train"]), [*section.source.review(raw)]
    if len(raw.splits) > 1 and not digests.repeat_by_chance:
        findings += duplicates(splits, "images" if schema.images else "samples", "validation" in raw.splits)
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
    return Dataset(schema, splits, fit_augmentations(section, schema, train), holdout, division)


def _choose_holdout(section: DataSection, raw: RawData, earlier: Earlier | None) -> Holdout:
    """Where the config is silent, rows that belong together are kept together."""
    holdout, is_settled = section.holdout, earlier is not None and earlier.is_same_run
    if is_settled or holdout.columns or not holdout.share or not (found := section.source.holdout_for(raw)):
        return holdout
    key, written = "group" if found.group else "time", ", ".join(found.columns)
    reason = f"rows share their '{written}'" if found.group else f"the rows follow each other by '{written}'"
    if "validation" not in section.model_fields_set:
        _log.info("Since %s, the validation split goes by it.", reason)
        return found
    written = f"[{written}]" if found.columns[1:] else written
    size = f"folds: {holdout.folds}" if holdout.folds and found.group else f"share: {holdout.share}"
    advice = f"Write 'validation: {{{size}, {key}: {written}}}'."
    _log.warning(
        "%s", section.error(f"{reason}, so a random split flatters the model. {advice}", "validation")
    )
    return holdout


def read_data(
    experiment: Experiment, earlier: Earlier | None = None, language: Language | None = None
) -> RawData:
    section, outputs = experiment.data, experiment.output_sections()
    tasks = {name: each.task.reads if each.task else None for name, each in outputs.items()}
    judges = {name: [*(each.loss or ()), *(each.metrics or ())] for name, each in outputs.items()}
    classified = frozenset(
        name for name, own in judges.items() if any("values" not in x.accepts for x in own)
    )
    stored = earlier.schema if earlier and earlier.is_same_run else None
    if section.target == "input" and set(tasks.values()) - {None, "regression"}:
        raise section.error("'target: input' is always regression. Remove one of the two.", "task")
    try:
        is_input, share = section.target == "input", section.holdout.share
        request = Request(tasks, experiment.seed, is_input, classified, stored, share, language)
        raw = section.source.read(replace(request, inherited=earlier.documents) if earlier else request)
        return with_row_weights(section, raw)
    except UnfitTargets as failure:
        task = outputs.get(failure.output, next(iter(outputs.values()))).task
        if task and not section.target:
            raise task.error(str(failure)) from None
        raise section.error(str(failure), "target" if section.target else "source") from None


def encode_splits(
    section: DataSection, raw: RawData, division: Division, earlier: Earlier | None
) -> tuple[Schema, Splits]:
    """Nothing is fitted to validation rows. An `earlier` model's features are kept, for the same columns."""
    train = (
        raw.splits["train"].take(division.rows["train"][1])
        if "train" in division.rows
        else raw.splits["train"]
    )
    for output in (name for name, present in train.present.items() if not present.any()):
        raise section.error(f"every row with a value in '{output}' is held out. Add some.", "validation")
    features = inherited_features(raw.schema, earlier.schema) if earlier else None
    features = features or {
        name: _fitted(section, name, x, train.inputs[name]) for name, x in raw.schema.features.items()
    }
    stored = earlier.schema.targets if earlier and earlier.is_same_run else {}
    targets = {
        name: with_storage(x, train.known_targets(name), stored.get(name))
        for name, x in raw.schema.targets.items()
    }
    schema = replace(raw.schema, features=features, targets=targets)
    splits = division.split({name: schema.encode_samples(each) for name, each in raw.splits.items()})
    wanted = ("train", "validation", "test") if section.holdout.share else ("train", "test")
    return schema, {name: splits[name] for name in wanted if len(splits.get(name, ()))}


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
