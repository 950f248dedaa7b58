"""From the `data` section to samples that are ready for a device."""

from collections.abc import Mapping
from dataclasses import dataclass

from cltrain.data.description import DataDescription
from cltrain.data.section import DataSection
from cltrain.data.splits import Split, stratified_rows
from cltrain.data.transforms import Transform, fit_transforms


@dataclass(frozen=True)
class Dataset:
    description: DataDescription
    splits: Mapping[str, Split]
    """`train`, and `validation` and `test` where there are any."""
    transforms: tuple[Transform, ...]
    """Fitted to the training split."""


def load_splits(section: DataSection, seed: int) -> tuple[DataDescription, dict[str, Split]]:
    """The source's splits, with validation samples held out of training unless it has its own."""
    description, splits = section.source.load(seed)
    if section.validation == 0:
        splits.pop("validation", None)
    elif "validation" not in splits:
        whole = splits["train"]
        kept, held_out = stratified_rows(whole.targets, section.validation, seed)
        if not len(held_out):
            raise section.error(
                f"no class of the {len(whole)} samples has a second one to hold out. "
                "Add samples, or set data.validation to 0.",
                "validation",
            )
        splits |= {"train": whole.take(kept), "validation": whole.take(held_out)}
    return description, {name: splits[name] for name in ("train", "validation", "test") if name in splits}


def load_dataset(section: DataSection, seed: int) -> Dataset:
    description, splits = load_splits(section, seed)
    transforms = section.transforms_for(description)
    return Dataset(description, splits, fit_transforms(transforms, description, splits["train"].inputs))
