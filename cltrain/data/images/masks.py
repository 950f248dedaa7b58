"""The classes in masks: the values that a viewer shows, without the shades that smoothing or JPEG adds."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cltrain.data.images.cache import Decoded, RowCache, stamp
from cltrain.data.images.decode import BrokenImage, opened_upright, read_header
from cltrain.data.images.files import ImageFile
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
COLOUR = 1 << 24
"""Added to a mask's 0xRRGGBB, to tell it from a number."""
MOST_CLASSES = 256
_NO_INDEX = -1
_JPEG_NOISE, _SAME_SHADE, _OTHER_SHADE = 10, 24, 64
"""Differences in a channel: within a flat region of a JPEG; within a class; between two classes."""
_CENSUS_SHAPE = (MOST_CLASSES + 1, 6)
_FILES_JUDGED = 5


def value_name(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def value_of(name: str) -> int:
    """Raises ValueError for a name that no mask can hold."""
    if re.fullmatch("#[0-9a-fA-F]{6}", name):
        return int(_packed(np.frombuffer(bytes.fromhex(name[1:]), np.uint8)))
    if re.fullmatch(r"-?\d{1,7}", name):
        return int(name)
    raise ValueError(f"expected a whole number, or a colour such as '#ff00ff', found '{name}'.")


def _packed(rgb: Array) -> Array:
    red, green, blue = (rgb[..., each].astype(np.int32) for each in range(3))
    return np.where((red == green) & (green == blue), red, COLOUR + (red << 16 | green << 8 | blue))


def _channels(values: Array) -> Array:
    """Undoes `_packed`. A number is a grey."""
    values = np.asarray(values)[..., None]
    return np.where(values >= COLOUR, values >> np.array([16, 8, 0], np.int32) & 255, values)


def read_mask(path: str, as_stored: bool = False) -> tuple[Array, Array | None, bool]:
    """The stored numbers or colours; if those are indices, what each shows; and whether the file is lossy."""
    with opened_upright(path) as (mask, is_lossy):
        if mask.mode in ("1", "P"):
            entries = mask.getpalette() or [0, 0, 0, 255, 255, 255]
            palette = _packed(np.pad(entries, (0, 768 - len(entries))).reshape(-1, 3))
            return np.asarray(mask).astype(np.int32), palette, is_lossy
        values = np.asarray(mask)
        if values.ndim == 3:
            colours = _packed(values[..., [0, 1, 2] if values.shape[-1] > 2 else [0, 0, 0]])
            if mask.mode.endswith("A") and not as_stored and (alpha := values[..., -1]).min() < 255:
                painted = alpha > alpha.max() // 2  # Clear is 0, so a mask in black alone must be 255.
                colours = painted * (colours if colours[painted].any() else np.int32(255))
            return colours, None, is_lossy
        if (values != np.rint(values)).any() or abs(values.astype(float)).max() >= COLOUR:
            raise ValueError("expected whole numbers that stand for classes")
        return values.astype(np.int32), None, is_lossy


def look_like_masks(files: Sequence[ImageFile], surely: bool) -> bool:
    """Whether a few values cover most pixels, in files from all over the list."""
    for file in files[:: -(-len(files) // _FILES_JUDGED)]:
        try:
            counts = np.sort(np.unique(read_mask(file.path)[0], return_counts=True)[1])
        except BrokenImage:
            if surely:
                return False
            continue
        if counts[-16:].sum() < (0.9 if surely else 0.3) * counts.sum():
            return False
    return True


def _census(path: str, as_stored: bool) -> Array:
    """A row for each of the commonest values: what it shows, its palette index, and four counts of pixels.

    Those are all its pixels; the solid ones, which are like their four neighbours; the blends, which lie
    between two opposite neighbours; and those in a lossy file.
    """
    stored, palette, is_lossy = read_mask(path, as_stored)
    shown = stored if palette is None else palette[stored]
    noise, solid, blend = _JPEG_NOISE * is_lossy, np.ones(stored.shape, bool), np.zeros(stored.shape, bool)
    for plane in np.moveaxis(_channels(shown), -1, 0) if shown.max() >= COLOUR else [shown]:
        padded = np.pad(plane, 1, "edge")
        for before, after in ((padded[:-2, 1:-1], padded[2:, 1:-1]), (padded[1:-1, :-2], padded[1:-1, 2:])):
            rise, fall = plane - before, after - plane
            solid &= (abs(rise) <= noise) & (abs(fall) <= noise)
            blend |= np.sign(rise) * np.sign(fall) > 0
    flat = stored.ravel()
    values = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
    places = np.searchsorted(values, stored)
    counts = [
        np.bincount(each, minlength=len(values)) for each in (places.ravel(), places[solid], places[blend])
    ]
    names = (values, np.full_like(values, _NO_INDEX)) if palette is None else (palette[values], values)
    rows = np.stack([*names, *counts, counts[0] * is_lossy], -1)[np.argsort(-counts[0])[: _CENSUS_SHAPE[0]]]
    return np.pad(rows, ((0, _CENSUS_SHAPE[0] - len(rows)), (0, 0)))


@dataclass(frozen=True)
class MaskClasses:
    values: tuple[int, ...]
    """In order."""
    by_index: bool
    """Whether a mask with a palette gives its indices, and not its colours."""
    as_stored: bool = False
    """Whether transparency is passed over, as in version 1 of the decoding."""

    @classmethod
    def find(
        cls, root: Path, masks: Sequence[ImageFile], known: Collection[int] = (), as_stored: bool = False
    ) -> "MaskClasses":
        """Those of the `known` values that occur are classes for certain."""
        cache = RowCache((str(root.resolve()), "census", masks[0].path, as_stored), _CENSUS_SHAPE, "int32")
        stamps = [stamp(file.path) for file in masks]
        census = cache.rows(stamps, partial(_census, as_stored=as_stored), [x.path for x in masks]).rows
        rows = census[census[..., 2] > 0].astype(np.int64)
        shown, indices = rows[:, 0], rows[:, 1]
        by_index = as_stored or (
            _palettes_agree(shown, indices) and not np.isin(shown, [0, 255, *known]).all()
        )
        values, places = np.unique(np.where(by_index & (indices >= 0), indices, shown), return_inverse=True)
        counts = [np.bincount(places, column) for column in rows[:, 2:].T]
        if not as_stored and not (by_index and indices.max(initial=_NO_INDEX) >= 0):
            values = _without_strays(root, values, counts, known)
            if values.tolist() == [0, 255, 65535] and 65535 not in known:  # White, in 8 and in 16 bits.
                values = values[:2]
        has_strays = len(values) < len(counts[0])
        if len(values) > MOST_CLASSES or (has_strays and not look_like_masks(masks, surely=False)):
            raise InputError(
                f"{root}: expected masks, with flat regions of at most {MOST_CLASSES} values, found more. "
                "Check that the source's 'masks' names their folder."
            )
        if has_strays:
            _log.info("%s: stray shades in the masks go to the nearest of %d classes.", root, len(values))
        return cls(tuple(values.tolist()), bool(by_index))

    def load(self, key: object, partners: dict[ImageFile, ImageFile], size: tuple[int, ...]) -> Decoded:
        """For each image, its mask as the numbers of classes, stretched to (height, width)."""
        pairs = [(image.path, mask.path) for image, mask in partners.items()]
        cache = RowCache((key, self), size)
        stamps = [stamp(*pair) for pair in pairs]
        return cache.rows(stamps, partial(self._numbers_of_pair, size), pairs)

    def _numbers_of_pair(self, size: tuple[int, ...], pair: tuple[str, str]) -> Array:
        return self.numbers(*pair, size)

    def numbers(self, image_path: str, path: str, size: tuple[int, ...]) -> Array:
        image, (stored, palette, _) = read_header(image_path), read_mask(path, self.as_stored)
        height, width = stored.shape
        # A smaller mask may be off by a pixel, from rounding.
        if abs(height * image.width - width * image.height) > max(image.height, image.width):
            raise BrokenImage(
                f"{path}: it is {height} high and {width} wide, "
                f"but its image is shown {image.height} high and {image.width} wide"
            )
        rows, columns = (
            ((np.arange(n) + 0.5) * of / n).astype(int) for n, of in zip(size, stored.shape, strict=True)
        )
        values, places = np.unique(stored[rows][:, columns].ravel(), return_inverse=True)
        values = values if palette is None or self.by_index else palette[values]
        distances = np.square(_channels(values)[:, None] - _channels(np.array(self.values)), dtype=float)
        return distances.sum(-1).argmin(-1)[places].reshape(size)


def _palettes_agree(shown: Array, indices: Array) -> bool:
    """Whether each index has one colour in all the masks, which no other number shows."""
    pairs = set(zip(shown.tolist(), np.where(indices < 0, shown, indices).tolist(), strict=True))
    colours = dict(pairs)
    paletted = set(zip(shown[indices >= 0].tolist(), indices[indices >= 0].tolist(), strict=True))
    return len(colours) == len(pairs) and len({index for _, index in paletted}) == len(paletted)


def _without_strays(root: Path, values: Array, counts: Sequence[Array], known: Collection[int]) -> Array:
    """All the values, unless the masks are lossy or smoothed. Then, those that fill regions."""
    pixels, solid, blends, lossy = counts
    colours, is_known = _channels(values), np.isin(values, list(known))
    is_region = (solid >= np.where(lossy > pixels / 2, 0.5, 0.1) * pixels) & (solid >= 4)
    shades = colours[~is_region & ~is_known & (blends >= 0.2 * pixels)]
    is_smoothed = len(shades) > max(2, is_region.sum() / 2) and np.ptp(shades, axis=0).max() >= _OTHER_SHADE
    if not (is_region.any() and (is_smoothed or lossy.any())):
        return values

    def distances(chosen: list[int]) -> Array:
        return abs(colours[:, None] - colours[chosen]).max(-1).min(-1, initial=COLOUR)

    chosen, is_exact = np.flatnonzero(is_known).tolist(), solid - lossy > pixels / 2
    gaps = distances(chosen)
    for row in np.argsort(-pixels, kind="stable"):
        if is_region[row] and pixels[row] > 1e-5 * pixels.sum() and gaps[row] > _SAME_SHADE * ~is_exact[row]:
            chosen.append(row)
            gaps = distances(chosen)
    while True:  # Thin lines fill no region, but no blend of the other classes reaches their colour.
        low, high = colours[chosen].min(0), colours[chosen].max(0)
        beyond = np.maximum(low - colours, colours - high).max(-1)
        if beyond.max() < _OTHER_SHADE:
            break
        chosen.append(int(np.argmax(pixels * (beyond > beyond.max() - _SAME_SHADE))))
    gaps = distances(chosen)
    is_lost = is_region & (gaps > 2) & (pixels > 0.05 * pixels.sum())
    if is_lost.any() or pixels[gaps <= _JPEG_NOISE].sum() < pixels.sum() / 2 or len(chosen) < 2:
        raise InputError(
            f"{root}: the masks are smoothed or saved as JPEG, and their classes cannot be told apart. "
            "Export them as PNG without smoothing, or list their values in the source's 'classes'."
        )
    found = values[chosen]
    for value in set(known) - set(found.tolist()):  # JPEG may shift a colour in all its pixels.
        is_near = abs(colours[chosen] - _channels(np.array(value))).max(-1) <= _JPEG_NOISE
        found[is_near & ~is_known[chosen]] = value
    return np.unique(found)
