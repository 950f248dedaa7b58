"""The images in a folder, and the splits and classes that its folders' names give them.

Paths are text here, since a Path for each of 60,000 files costs more than finding them.
"""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cltrain.errors import InputError
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
UNREADABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".psd", ".dcm")
"""Images all the same, so they are named as broken instead of being passed over."""
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm", *UNREADABLE_SUFFIXES),
)
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "icon\r"}
_COMPANIONS = (".txt", ".md", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".xmp", ".aae", ".yaml", ".yml")
_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NAMES_SHOWN = 10
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "segmentations", "segmentationclass", "labels", "annotations")


class ImageFile(NamedTuple):
    path: str
    folders: tuple[str, ...]
    """Those between the folder that was searched and the file."""
    name: str

    @property
    def relative(self) -> str:
        return "/".join((*self.folders, self.name))

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    @property
    def relative_stem(self) -> str:
        return "/".join((*self.folders, self.stem))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def split_named(folder: str) -> str | None:
    return _SPLIT_FOLDERS.get(folder.lower())


def warn_left_out(names: Sequence[str], what: str) -> None:
    if names:
        _log.warning("%s (%s, left out): %s", what, f"{len(names):,}", listed(names, _NAMES_SHOWN))


def walk_images(root: Path) -> Iterator[ImageFile]:
    """All the images under `root`, in the order of their paths. Links are followed, but not in circles."""
    others: list[str] = []
    yield from _walk(str(root), (), (), others)
    warn_left_out(others, "files that are not named like images")


def find_images(root: Path) -> Iterator[ImageFile]:
    """`walk_images`, for a folder that must hold some."""
    if not root.is_dir():
        found = "a file" if root.exists() else "nothing there"
        raise InputError(f"{root}: expected a folder of images, found {found}.")
    if (first := next(files := walk_images(root), None)) is None:
        raise InputError(
            f"{root}: expected images, such as .jpg, .png, .webp or .tif files, found none in it."
        )
    return chain([first], files)


def list_images(root: Path) -> list[ImageFile]:
    return list(find_images(root))


def _walk(
    folder: str, folders: tuple[str, ...], above: tuple[str, ...], others: list[str]
) -> Iterator[ImageFile]:
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        with os.scandir(folder) as found:
            entries = sorted((each.name, each.path, each.is_dir()) for each in found)
    except OSError as error:
        raise InputError(f"{folder}: cannot read it: {error.strerror}") from error
    for name, path, is_folder in entries:
        if is_litter(name):
            continue
        if is_folder:
            yield from _walk(path, (*folders, name), (*above, real), others)
        elif is_image_name(name):
            yield ImageFile(path, folders, name)
        elif not name.lower().endswith(_COMPANIONS):
            others.append(path)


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
