"""From a set in any of the formats to each photo's boxes, as shares of the photo that a viewer shows."""

import logging
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from cltrain.data.boxes.annotations import Box, Parts, Photo, kept_apart, start_of
from cltrain.data.boxes.coco import looks_like_coco, read_coco
from cltrain.data.boxes.voc import read_voc
from cltrain.data.boxes.yolo import YAML_SUFFIXES, looks_like_yolo, read_yolo
from cltrain.data.images.cache import RowCache, stamp
from cltrain.data.images.decode import read_header
from cltrain.data.images.files import walk_files, warn_left_out
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.nn.boxes import BOX_VALUES, IGNORED, OBJECT
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
VOC, COCO, YOLO = "Pascal VOC", "COCO", "YOLO"
_SIGNS = {
    VOC: (".xml", lambda start: b"<bndbox" in start),
    COCO: (".json", looks_like_coco),
    YOLO: (".txt", looks_like_yolo),
}
_FILES_JUDGED = 1000
_SLACK = 1.02
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""For each EXIF orientation that swaps the axes, whether x and y are mirrored after that."""


def box_format(path: Path) -> str | None:
    """That of a detection set, by the annotation files in it."""
    if not path.is_dir():
        return (
            YOLO if path.suffix.lower() in YAML_SUFFIXES else COCO if path.suffix.lower() == ".json" else None
        )
    files = list(walk_files(path, lambda name: name.lower().endswith((".xml", ".json", ".txt"))))
    for name, (suffix, is_sign) in _SIGNS.items():
        for file in islice((each for each in files if each.name.lower().endswith(suffix)), _FILES_JUDGED):
            if is_sign(start_of(Path(file.path))):
                return name
    return None


def read_boxes(path: Path, alone: bool = False) -> Parts:
    """With `alone`, a COCO file does not bring the other splits' files with it."""
    if not path.exists():
        raise InputError(f"{path}: expected photos with boxes, found nothing there.")
    kind = box_format(path)
    if not kind or (kind == COCO and start_of(path).lstrip().startswith(b"[")):
        raise InputError(
            f"{path}: expected a Pascal VOC folder, a YOLO folder or its data.yaml, or a COCO .json file, "
            "but found no boxes in those formats. Export the labels as one of them."
        )
    parts = kept_apart(
        read_coco(path, alone) if kind == COCO else read_voc(path) if kind == VOC else read_yolo(path)
    )
    sizes = {name: _sizes(photos) for name, photos in parts.items()}
    # One tool labelled all the photos, so what some boxes show holds for the others.
    are_upright = any(
        _shows_wrong_frame(x, sizes[name].get(x.file.path)) for name in parts for x in parts[name]
    )
    framed = {name: _in_shares(photos, sizes[name], are_upright) for name, photos in parts.items()}
    cut = {
        name: [photo._replace(boxes=[*map(_clipped, photo.boxes)]) for photo in x]
        for name, x in framed.items()
    }
    empty = [x.file.path for part in cut.values() for x in part for box in x.boxes if _is_empty(box)]
    warn_left_out(empty, "boxes that are empty or outside their photos")
    return {
        name: [photo._replace(boxes=[box for box in photo.boxes if not _is_empty(box)]) for photo in photos]
        for name, photos in cut.items()
        if photos
    }


def as_targets(photos: Sequence[Photo], numbers: Mapping[str, int]) -> Array:
    """With as many rows for each as the fullest photo needs."""
    targets = np.zeros((len(photos), max(1, *(len(x.boxes) for x in photos)), BOX_VALUES), np.float32)
    for rows, photo in zip(targets, photos, strict=True):
        for row, box in zip(rows, photo.boxes, strict=False):
            row[:] = *box.corners, IGNORED if box.is_ignored else OBJECT, numbers[box.name]
    return targets


def _clipped(box: Box) -> Box:
    """A box that was dragged up or to the left may have its corners swapped."""
    (left, right), (top, bottom) = (
        sorted(min(max(x, 0), 1) for x in box.corners[axis::2]) for axis in (0, 1)
    )
    return Box(box.name, (left, top, right, bottom), box.is_ignored)


def _is_empty(box: Box) -> bool:
    left, top, right, bottom = box.corners
    return min(right - left, bottom - top) < 1e-6


def _size(path: str) -> Array:
    header = read_header(path)
    return np.array([header.width, header.height])


def _sizes(photos: Sequence[Photo]) -> dict[str, Array]:
    """By path, the upright width and height of those that are labelled in pixels and can be read."""
    if not (paths := [photo.file.path for photo in photos if photo.frame is not None]):
        return {}
    found = RowCache((paths[0], "sizes"), (2,), "int32").rows([*map(stamp, paths)], _size, paths)
    return dict(zip((paths[item] for item in found.kept), np.array(found.rows[:], np.int64), strict=True))


def _shows_wrong_frame(photo: Photo, size: Array | None) -> bool:
    """Whether its boxes fit the upright photo, and not the size that its annotation gives."""
    if (
        size is None
        or not photo.boxes
        or (frame := np.array(photo.frame)).min() <= 0
        or _are_alike(frame, size)
    ):
        return False
    corners = np.reshape([box.corners for box in photo.boxes], (-1, 2))
    return bool((corners > frame * _SLACK).any() and (corners <= size * _SLACK).all())


def _in_shares(photos: Sequence[Photo], sizes: Mapping[str, Array], are_upright: bool) -> list[Photo]:
    """Photos that cannot be read stay, so that decoding names them."""
    framed, misfits = [], []
    for photo in photos:
        if photo.frame is None:
            framed.append(photo)
        elif not photo.boxes or photo.file.path not in sizes:
            framed.append(Photo(photo.file, [], None))
        elif (corners := _shares(photo, sizes[photo.file.path], are_upright)) is None:
            misfits.append(photo.file.path)
        else:
            pairs = zip(photo.boxes, corners.reshape(-1, 4).tolist(), strict=True)
            framed.append(Photo(photo.file, [Box(x.name, own, x.is_ignored) for x, own in pairs], None))
    if misfits:
        _log.warning(
            "photos that were cropped or turned after labelling, since their annotations give other "
            "proportions (%s, left out): %s",
            *(f"{len(misfits):,}", listed(misfits)),
        )
    return framed


def _shares(photo: Photo, size: Array, are_upright: bool) -> Array | None:
    """Corners as (boxes, 2, 2). `size` is the upright photo's, which may have been scaled since."""
    corners, frame = np.reshape([box.corners for box in photo.boxes], (-1, 2, 2)), np.array(photo.frame)
    if frame.min() <= 0:
        return corners / size
    if _are_alike(frame, size):
        return corners / frame
    if _shows_wrong_frame(photo, size):
        return corners / size
    is_swapped = _are_alike(frame[::-1], size)
    if is_swapped and (photo.is_upright or are_upright) and (corners <= frame[::-1] * _SLACK).all():
        return corners / frame[::-1]
    # Some tools ignore the EXIF orientation, and show the photo on its side.
    if is_swapped and (mirrors := _TURNS.get(_orientation(photo.file.path))):
        turned = (corners / frame)[..., ::-1]
        return np.where(mirrors, 1 - turned, turned)
    return None


def _are_alike(first: Array, second: Array) -> bool:
    return bool(1 / _SLACK <= first[0] * second[1] / (first[1] * second[0]) <= _SLACK)


def _orientation(path: str) -> int:
    from PIL import ExifTags, Image

    with Image.open(path) as image:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
