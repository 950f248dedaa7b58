"""Splits and classes, as the names of folders give them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from cltrain.data.images.files import ImageFile, is_image_name, is_litter, split_named, warn_left_out

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "segmentations", "segmentationclass", "labels", "annotations")


def by_split(files: Sequence[ImageFile]) -> dict[str, list[ImageFile]]:
    """The files of each split, with its folder taken off their `folders`. Without such folders, all train."""
    if not _has_split_folders(files):
        return {"train": list(files)}
    splits: dict[str, list[ImageFile]] = {"train": [], "validation": [], "test": [], "": []}
    for file in files:
        split = split_named(file.folders[0]) if file.folders else None
        splits[split or ""].append(ImageFile(file.path, file.folders[1:], file.name))
    warn_left_out([file.path for file in splits.pop("")], "images outside the train, val and test folders")
    return {name: part for name, part in splits.items() if part}


def _has_split_folders(files: Sequence[ImageFile]) -> bool:
    places = {file.folders[:2] for file in files if file.folders}
    inside_train = [place for place in places if split_named(place[0]) == "train"]
    if all(split_named(place[0]) for place in places):
        return bool(inside_train)
    # Beside other folders, `train` may be a class of vehicles.
    return len(inside_train) > 1 and all(len(place) > 1 for place in inside_train)


def class_of(file: ImageFile) -> str:
    return plain_name(file.folders[0])


def plain_name(name: str) -> str:
    """macOS spells accents in file names in its own way, and old names may be in no encoding."""
    return name if name.isascii() else unicodedata.normalize("NFC", name).encode(errors="replace").decode()


def in_class_folders(files: Sequence[ImageFile]) -> list[ImageFile]:
    warn_left_out([file.path for file in files if not file.folders], "images that are in no class's folder")
    return [file for file in files if file.folders]


def in_order(classes: Iterable[str]) -> tuple[str, ...]:
    """By value if all are numbers, else as text."""
    names = sorted(set(classes))
    return tuple(
        sorted(names, key=float) if all(re.fullmatch(r"-?\d+(\.\d+)?", each) for each in names) else names
    )


def warn_of_empty_folders(root: Path, files: Sequence[ImageFile]) -> None:
    """Of classes or splits that were meant to have images."""
    used, deep = {file.folders[:2] for file in files}, _has_split_folders(files)
    used |= {place[:1] for place in used}
    folders = [*root.glob("*/"), *(root.glob("*/*/") if deep else ())]
    places = [folder.relative_to(root).parts for folder in sorted(folders) if folder.is_dir()]
    empty = [place for place in places if place not in used and not any(map(is_litter, place))]
    warn_left_out([str(root.joinpath(*place)) for place in empty], "folders without images")


def find_mask_folders(root: Path) -> tuple[Path, Path] | None:
    """A folder of images and one of their masks, by the names that such folders usually have."""
    inside = {folder.name.lower(): folder for folder in root.glob("*/") if folder.is_dir()}
    images = next((inside[name] for name in _IMAGE_FOLDERS if name in inside), None)
    candidates = (inside[name] for name in _MASK_FOLDERS if name in inside)
    masks = next(
        (each for each in candidates if any(is_image_name(file.name) for file in each.rglob("*"))), None
    )
    return (images, masks) if images and masks else None
