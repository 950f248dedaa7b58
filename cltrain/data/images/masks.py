"""Images paired with masks, whose values are classes."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cltrain.data.images.cache import RowCache, stamp
from cltrain.data.images.decode import COLOUR, read_mask
from cltrain.data.images.files import ImageFile, list_images, warn_left_out
from cltrain.data.images.loading import load_images
from cltrain.data.samples import Origins
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
MOST_CLASSES = 256
_FEW_CLASSES = 16


def pair(images: Path, masks: Path) -> tuple[list[ImageFile], dict[str, str]]:
    """The images that have a mask, and by each one's path its mask's."""
    if images.is_dir() and masks.is_dir() and images.samefile(masks):
        raise InputError(f"{masks}: expected the masks in a folder of their own, found the images' folder.")
    shown, masked = _apart(images, masks), _apart(masks, images)
    # Folders count only where stems alone are ambiguous.
    plain = all(len({file.stem for file in files}) == len(files) for files in (shown, masked))
    by_stem = []
    for root, files in ((images, shown), (masks, masked)):
        stems = [file.stem if plain else file.relative_stem for file in files]
        if repeated := [stem for stem, count in Counter(stems).items() if count > 1]:
            raise InputError(f"{root}: several files have the stem {listed(repeated)}. Keep one of each.")
        by_stem.append(dict(zip(stems, files, strict=True)))
    pictures, answers = by_stem
    partners = {file.path: answers[stem].path for stem, file in pictures.items() if stem in answers}
    if not partners:
        raise InputError(
            f"{masks}: expected masks named as their images are, such as {shown[0].stem}.png, "
            f"found {masked[0].name}. Rename them."
        )
    warn_left_out([file.path for file in shown if file.path not in partners], "images without a mask")
    warn_left_out(
        [file.path for stem, file in answers.items() if stem not in pictures], "masks without an image"
    )
    return [file for file in shown if file.path in partners], partners


def _apart(root: Path, other: Path) -> list[ImageFile]:
    """One folder may lie inside the other."""
    inner = (
        other.resolve().relative_to(root.resolve()).parts
        if root.resolve() in other.resolve().parents
        else None
    )
    files = [file for file in list_images(root) if not inner or file.folders[: len(inner)] != inner]
    if not files:
        raise InputError(f"{root}: expected images, found none outside {other}.")
    return files


def class_name(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def class_value(name: str) -> int:
    """Raises ValueError for a name that no mask can hold."""
    if not name.startswith("#"):
        return int(name)
    red, green, blue = bytes.fromhex(name[1:])
    return red if red == green == blue else COLOUR + int(name[1:], 16)


@dataclass(frozen=True)
class MaskPairs:
    """Decoded, with the masks' own values."""

    key: tuple[object, ...]
    images: Array
    masks: Array
    rows: list[int]
    """Each image's row among the masks."""
    stamps: list[int]
    broken: list[str]
    origins: Origins

    @classmethod
    def load(
        cls,
        root: Path,
        part: str,
        files: Sequence[ImageFile],
        partners: dict[str, str],
        shape: tuple[int, ...],
    ) -> "MaskPairs":
        def decode(item: int) -> Array:
            return read_mask(partners[files[item].path], shape[:2], files[item].path)

        key = (str(root.resolve()), part, str(Path(partners[files[0].path]).parent))
        stamps = [stamp(file.path, partners[file.path]) for file in files]
        masks = RowCache(key, shape[:2], "int32").rows(stamps, decode)
        images = load_images(root, key, [files[item] for item in masks.kept], shape, crop=False)
        kept = [stamps[masks.kept[row]] for row in images.kept]
        origins = Origins.of_files([files[masks.kept[row]] for row in images.kept])
        broken = sorted(masks.broken + images.broken)
        return cls(key, images.rows, masks.rows, images.kept, kept, broken, origins)

    def values(self) -> set[int]:
        found: set[int] = set()
        for row in self.rows:
            flat = np.asarray(self.masks[row]).ravel()
            found.update(flat[:1].tolist(), np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist())
            if len(found) > MOST_CLASSES:
                break
        return found

    def split(self, values: Sequence[int]) -> Split:
        """With the masks' values replaced by their places among these, which are in order."""
        cache, known = RowCache((*self.key, tuple(values)), self.masks.shape[1:]), np.array(values)
        numbered = cache.rows(self.stamps, lambda item: np.searchsorted(known, self.masks[self.rows[item]]))
        return Split(self.images, numbered.rows, origins=self.origins)


def check_values(values: Iterable[int], masks: Path) -> None:
    found = sorted(values)
    advice = "Each value is a class, so save masks without smoothed edges."
    if len(found) > MOST_CLASSES:
        raise InputError(f"{masks}: expected at most {MOST_CLASSES} distinct values, found more. {advice}")
    if len(found) > _FEW_CLASSES and 230 < found[-2] < 255:
        _log.warning("%s: the masks hold %d shades of grey. %s", masks, len(found), advice)
