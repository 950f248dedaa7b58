"""From the `data` section to samples that are ready for a device."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from cltrain.data.audit import duplicates
from cltrain.data.augment import Augmentation
from cltrain.data.description import DataDescription
from cltrain.data.epochs import Epochs, training_epochs
from cltrain.data.section import DataSection
from cltrain.data.splits import Split, stratified_rows
from cltrain.data.targets import UnfitTargets, input_as_target, measure_targets, read_targets, strata
from cltrain.data.transforms import Transform, fit_transforms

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


def load_splits(section: DataSection, seed: int) -> tuple[DataDescription, dict[str, Split]]:
    """The source's splits, with validation samples held out of training unless it has its own."""
    description, splits = _with_targets(section, seed)
    if section.validation == 0:
        splits.pop("validation", None)
    elif "validation" not in splits:
        whole = splits["train"]
        kept, held_out = stratified_rows(strata(description, whole), section.validation, seed)
        if not len(held_out):
            raise section.error(
                f"no class of the {len(whole)} samples has a second one to hold out. "
                "Add samples, or set data.validation to 0.",
                "validation",
            )
        splits |= {"train": whole.take(kept), "validation": whole.take(held_out)}
    return description, {
        name: splits[name].left_on_disk() for name in ("train", "validation", "test") if name in splits
    }


def _with_targets(section: DataSection, seed: int) -> tuple[DataDescription, dict[str, Split]]:
    if section.target == "input" and section.task not in (None, "regression"):
        raise section.error("'target: input' is always regression. Remove one of the two.", "task")
    try:
        description, splits = section.source.load_for(section.task, seed)
        if section.target == "input":
            return input_as_target(description, splits)
        return read_targets(description, splits, section.task)
    except UnfitTargets as failure:
        raise section.error(str(failure), "task" if section.task else "source") from None


def load_dataset(section: DataSection, seed: int) -> Dataset:
    description, splits = load_splits(section, seed)
    if description.task == "regression":
        description = description.model_copy(update={"statistics": measure_targets(splits["train"].wanted)})
    if description.input_kind == "image":
        for finding in duplicates(description, splits):
            _log.warning("%s", finding)
    transforms = section.transforms_for(description)
    holds_pixels = description.input_dtype == "uint8" and len(description.input_shape) == 3
    if holds_pixels and section.transforms is None and not transforms:
        _log.warning(
            "the inputs look like images, and reach the model as 0 to 255. "
            "Set data.transforms to [to_float, normalize], or to [] to keep them so."
        )
    inputs = splits["train"].inputs
    epochs = training_epochs(section, description, splits["train"], seed)
    augmentations = tuple(each.fit(description, inputs) for each in section.augment)
    return Dataset(
        description, splits, fit_transforms(transforms, description, inputs), augmentations, epochs
    )
