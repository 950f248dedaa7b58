"""The images in a folder, without what operating systems and editors leave there.

Paths are text here, since a Path for each of 60,000 files costs more than finding them.
"""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from cltrain.errors import InputError
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
UNREADABLE_SUFFIXES = (".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".psd", ".dcm")
"""Images all the same, so they are named as broken instead of being passed over."""
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", *UNREADABLE_SUFFIXES),
)
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "icon\r"}
_COMPANIONS = (".txt", ".md", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".xmp", ".aae", ".yaml", ".yml")
_OTHER_MEDIA = {
    "audio": (".wav", ".mp3", ".flac", ".ogg", ".m4a"),
    "video": (".mp4", ".avi", ".mov", ".mkv", ".webm"),
}
_FILES_JUDGED = 1000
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


def plain_name(name: str) -> str:
    """macOS spells accents in file names in its own way, and old names may be in no encoding."""
    if name.isascii():
        return name
    name = name.encode(errors="surrogateescape").decode(errors="surrogateescape")  # In an ASCII locale.
    return unicodedata.normalize("NFC", name).encode(errors="replace").decode()


def warn_left_out(names: Sequence[str], what: str) -> None:
    if names:
        _log.warning("%s (%s, left out): %s", what, f"{len(names):,}", listed(names, _NAMES_SHOWN))


def walk_files(root: Path, is_wanted: Callable[[str], object]) -> Iterator[ImageFile]:
    """By their names, in the order of their paths. Links are followed, but not in circles."""
    return (file for file in _walk(str(root), (), ()) if is_wanted(file.name))


def walk_images(root: Path, quietly: bool = False) -> Iterator[ImageFile]:
    others: list[str] = []
    for file in _walk(str(root), (), ()):
        if is_image_name(file.name):
            yield file
        elif not file.name.lower().endswith(_COMPANIONS):
            others.append(file.path)
    warn_left_out([] if quietly else others, "files that are not named like images")


def find_images(root: Path) -> Iterator[ImageFile]:
    """`walk_images`, for a folder that must hold some."""
    if not root.is_dir():
        found = "a file" if root.exists() else "nothing there"
        raise InputError(f"{root}: expected a folder of images, found {found}.")
    if (first := next(files := walk_images(root), None)) is None:
        raise InputError(
            f"{root}: expected images, such as .jpg, .png, .webp or .tif files, found none in it."
            + _other_data(root)
        )
    return chain([first], files)


def list_images(root: Path) -> list[ImageFile]:
    return list(find_images(root))


def _walk(folder: str, folders: tuple[str, ...], above: tuple[str, ...]) -> Iterator[ImageFile]:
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
            yield from _walk(path, (*folders, name), (*above, real))
        else:
            yield ImageFile(path, folders, name)


def _other_data(root: Path) -> str:
    suffixes = Counter(path.suffix.lower() for path in islice(root.rglob("*.*"), _FILES_JUDGED))
    for suffix, _ in suffixes.most_common():
        if kind := next((kind for kind, known in _OTHER_MEDIA.items() if suffix in known), None):
            return f" It holds {kind} ({suffix} files), which cltrain does not read."
    return ""
