"""What the readers of all formats give, and how they find photos and splits."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from cltrain.data.images.files import ImageFile, is_image_name, plain_name, warn_left_out
from cltrain.data.images.layouts import by_split, is_image_folder, split_named
from cltrain.errors import InputError
from cltrain.formats import reading
from cltrain.formats.text import encoding_of

_log = logging.getLogger(__name__)
SPLITS = ("train", "validation", "test")
WITH_IMAGES = "Export the labels with their images, or copy the photos there."


class Box(NamedTuple):
    name: str
    corners: Sequence[float]
    """Left, top, right and bottom."""
    is_ignored: bool = False


class Photo(NamedTuple):
    file: ImageFile
    boxes: Sequence[Box]
    frame: Sequence[float] | None
    """The width and height in which the corners are pixels, or zeros if unknown. None if they are shares."""
    is_upright: bool = False
    """Whether the corners are known to be in the photo as a viewer shows it, even if the frame is not."""


Parts = dict[str, list[Photo]]
"""By split."""


def read_text(path: Path) -> str:
    with reading(path):
        content = path.read_bytes()
        is_plain = content.isascii() and b"\0" not in content
        text = content.decode("ascii" if is_plain else encoding_of(content))
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def start_of(path: Path) -> bytes:
    """Enough to tell a file's format by its ASCII letters, in any encoding."""
    if not path.is_file():
        return b""
    with reading(path), path.open("rb") as file:
        return file.read(2**16).replace(b"\0", b"")


def read_lines(path: Path) -> list[str]:
    return [line for each in read_text(path).splitlines() if (line := each.strip())]


def number(written: Any, meaning: str) -> float:
    """Tools follow their computer's language, and may write a decimal comma."""
    try:
        value = float(written.replace(",", ".") if isinstance(written, str) else written)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        found = "nothing" if written in (None, "") else repr(str(written)[:40])
        raise ValueError(f"expected a number for {meaning}, found {found}.")
    return value


def turned(corners: Sequence[float], degrees: Any) -> Sequence[float]:
    """The box around a rotated one. CVAT exports it unrotated, with the angle as an attribute."""
    if not (angle := math.radians(number(degrees or 0, "the rotation"))):
        return corners
    (left, top, right, bottom), cos, sin = corners, abs(math.cos(angle)), abs(math.sin(angle))
    x, y, across, down = (left + right) / 2, (top + bottom) / 2, abs(right - left) / 2, abs(bottom - top) / 2
    across, down = across * cos + down * sin, across * sin + down * cos
    return x - across, y - down, x + across, y + down


def original_stem(stem: str) -> str:
    """Label Studio puts a code before a photo's name, and may export the labels without the photos."""
    return unquote(re.sub(r"^[0-9a-f]{8}(-|__)", "", stem))


def is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def class_name(written: Any) -> str:
    return plain_name(" ".join(str(written).split()))


def steps_of(written: str) -> list[str]:
    """Of a path from any computer."""
    return [step for step in re.split(r"[\\/]", written) if step not in ("", ".", "..")]


class PhotoIndex:
    """Finds the photo that an annotation means, although the folders have moved since it was written."""

    def __init__(self, files: Iterable[ImageFile]):
        self._named: dict[str, list[ImageFile]] = defaultdict(list)
        self._splits = set[str]()
        for file in files:
            self._named[plain_name(file.stem).casefold()].append(file)
            self._splits |= _splits(file.folders)

    def find(self, name: str, near: Sequence[str] = ()) -> ImageFile | None:
        """Of several with that stem, the one whose folders are most like those in `name` and `near`."""
        *folders, last = steps_of(plain_name(name)) or [""]
        stem = last.rpartition(".")[0] if is_image_name(last) else last
        candidates = self._named.get(stem.casefold()) or self._named.get(original_stem(stem).casefold(), [])
        # Where a split has its own folder, a photo that is missing there is not its namesake in another.
        if wanted := (_splits(tuple(folders)) or _splits(tuple(near))) & self._splits:
            candidates = [file for file in candidates if (_splits(file.folders) or wanted) & wanted]
        if len(candidates) < 2:
            return next(iter(candidates), None)
        words = _words((*near, *folders))

        def likeness(file: ImageFile) -> tuple[int, bool, bool, bool, int]:
            own, is_among_images = _words(file.folders), any(map(is_image_folder, file.folders))
            return len(own & words), is_among_images, file.stem == stem, file.name == last, -len(own)

        first, second, *_ = sorted(candidates, key=likeness, reverse=True)
        if likeness(first) == likeness(second):
            raise InputError(f"the boxes of '{name}' may be for {first.path} or {second.path}. Rename one.")
        return first


@lru_cache(4096)
def _splits(folders: tuple[str, ...]) -> frozenset[str]:
    return frozenset(split for name in folders if (split := split_named(name)[0]))


def _words(folders: tuple[str, ...]) -> set[str]:
    return {*_splits(folders), *map(str.casefold, folders)}


def split_lists(folder: Path) -> dict[str, Path]:
    """The files in it, such as val.txt, that list a split's photos."""
    named = {
        path: split_named(path.stem.lower().replace("trainval", "train")) for path in folder.glob("*.txt")
    }
    # Backwards, so that train.txt takes the place of trainval.txt.
    return {split: path for path, (split, rest) in sorted(named.items(), reverse=True) if split and not rest}


def listed_photos(path: Path, index: PhotoIndex) -> list[ImageFile]:
    found = {line: index.find(line.strip('"'), [path.stem]) for line in read_lines(path)}
    warn_left_out(
        [line for line, file in found.items() if not file], f"lines of {path} without a labelled photo"
    )
    return [file for file in found.values() if file]


def by_folder(photos: Sequence[Photo]) -> Parts:
    by_path = {photo.file.path: photo for photo in photos}
    parts = by_split([photo.file for photo in photos])
    return {name: [by_path[file.path] for file in files] for name, files in parts.items()}


def by_list(photos: Sequence[Photo], lists: Mapping[str, Collection[str]]) -> Parts:
    """`lists` hold paths. Without one for training, the photos in no list train."""
    parts = {name: [x for x in photos if x.file.path in paths] for name, paths in lists.items()}
    listed = set().union(*lists.values())
    rest = [photo for photo in photos if photo.file.path not in listed]
    if "train" in lists:
        warn_left_out([photo.file.path for photo in rest], "labelled photos that no split lists")
    return {"train": rest} | parts


def kept_apart(parts: Parts) -> Parts:
    """A photo in two splits stays in the one that is held out, unless that only repeats the other."""
    paths = {name: {photo.file.path for photo in parts.get(name, ())} for name in SPLITS}
    for earlier, later in (("train", "validation"), ("train", "test"), ("validation", "test")):
        if paths[earlier] and paths[earlier] <= paths[later]:
            _log.warning(
                "the %s split repeats the %s photos, so they are taken only for that.", later, earlier
            )
            paths[later] -= paths[earlier]
        elif shared := paths[earlier] & paths[later]:
            _log.info(
                "%s %s photos are in the %s split too, and count only there.", len(shared), earlier, later
            )
            paths[earlier] -= shared
    return {
        name: sorted((x for x in parts[name] if x.file.path in own), key=lambda x: (x.file.name, x.file.path))
        for name, own in paths.items()
        if own
    }
