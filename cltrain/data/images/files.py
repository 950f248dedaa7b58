"""The images in a folder, without what operating systems and editors leave there.

Paths are text here, since a Path for each of 60,000 files costs more than finding them.
"""

import logging
import os
from collections.abc import Iterator, Sequence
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


def list_images(root: Path) -> list[ImageFile]:
    if not root.is_dir():
        found = "a file" if root.exists() else "nothing there"
        raise InputError(f"{root}: expected a folder of images, found {found}.")
    if files := list(walk_images(root)):
        return files
    raise no_images(root)


def no_images(root: Path) -> InputError:
    return InputError(f"{root}: expected images, such as .jpg, .png, .webp or .tif files, found none in it.")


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
