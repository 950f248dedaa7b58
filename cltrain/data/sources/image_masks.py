"""Images with a class for each pixel."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import field_validator

from cltrain.data.arrays import class_numbers
from cltrain.data.description import DataDescription
from cltrain.data.features.arrays import Size
from cltrain.data.images.files import by_split, find_mask_folders
from cltrain.data.images.loading import SKIP_ADVICE, input_shape, part_to_score, settle_broken
from cltrain.data.images.masks import MaskPairs, check_values, class_name, class_value, pair
from cltrain.data.sources.base import Source
from cltrain.data.sources.image_folder import IMAGE_HINTS
from cltrain.data.splits import Split
from cltrain.errors import InputError


class ImageMasks(Source):
    """Images and their masks, paired by file stem. The masks' distinct values are the classes."""

    known_as = ("masks", "segmentation")
    hints: ClassVar = {**IMAGE_HINTS, "ignore_index": "ignore", "path": "Give 'images' and 'masks'."}

    images: Path
    """The folder of images, which may have `train`, `val` and `test` inside."""
    masks: Path
    """The folder of masks: grey, palette or colour images, but not JPEG."""
    size: Size | None = None
    """N or [height, width], to which each whole image is stretched. By default their own, up to 224."""
    ignore: str | None = None
    """A value, such as 255 or '#ff00ff', whose pixels count in no loss or metric."""
    channels: Literal[1, 3] | None = None
    """1 for grey, 3 for colour. By default the images' own."""
    skip_broken: bool = False
    """Whether to go on without the pairs that cannot be read. They are named either way."""

    @field_validator("ignore")
    @classmethod
    def _a_masks_value(cls, name: str | None) -> str | None:
        try:
            return name if name is None else class_name(class_value(name))
        except ValueError:
            raise ValueError(
                f"expected a whole number, or a colour such as '#ff00ff', found '{name}'."
            ) from None

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        files, partners = pair(self.images, self.masks)
        parts = by_split(files)
        shape = input_shape(parts["train"], self.size, self.channels)
        pairs = {
            name: MaskPairs.load(self.images, name, part, partners, shape) for name, part in parts.items()
        }
        broken = [line for each in pairs.values() for line in each.broken]
        usable = bool(pairs["train"].rows)
        settle_broken(broken, self.skip_broken and usable, SKIP_ADVICE if usable else "")
        ignored = set() if self.ignore is None else {class_value(self.ignore)}
        values = sorted(ignored.union(*(each.values() for each in pairs.values())))
        check_values(values, self.masks)
        if len(values) - len(ignored) < 2:
            found = ", ".join(map(class_name, values))
            raise self.error(
                f"expected two values to tell apart, beside an ignored one, found {found}.", "masks"
            )
        description = DataDescription(
            input_shape=shape,
            input_dtype="uint8",
            input_kind="image",
            classes=tuple(map(class_name, values)),
            target_shape=shape[:2],
            ignored=self.ignore,
        )
        return description, {name: each.split(values) for name, each in pairs.items() if each.rows}

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        if not path.is_dir() or description.target_is_input:
            return super().read_labelled(path, description)
        folders = (path / self.images.name, path / self.masks.name)
        if folders[0] == folders[1] or not all(folder.is_dir() for folder in folders):
            folders = find_mask_folders(path) or (path / "images", path / "masks")
        if not all(folder.is_dir() for folder in folders):
            raise InputError(f"{path}: expected the folders images and masks in it.")
        files, partners = pair(*folders)
        pairs = MaskPairs.load(
            folders[0], *part_to_score(folders[0], files), partners, description.input_shape
        )
        settle_broken(pairs.broken, self.skip_broken and bool(pairs.rows), "")
        class_numbers([class_name(value) for value in pairs.values()], description.classes, folders[1])
        return pairs.split([class_value(name) for name in description.classes])
