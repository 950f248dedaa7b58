"""Photos with a box around each object."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from cltrain.data.arrays import class_numbers
from cltrain.data.boxes.annotations import SPLITS, Parts, Photo
from cltrain.data.boxes.reader import as_targets, read_boxes
from cltrain.data.description import DataDescription
from cltrain.data.features.arrays import Channels, Size
from cltrain.data.images.layouts import in_order
from cltrain.data.images.loading import SKIP_ADVICE, LabelledFiles, load_labelled, survey, usual_size
from cltrain.data.sources.image_folder import IMAGE_HINTS, ImageSource
from cltrain.data.splits import Split
from cltrain.errors import InputError
from cltrain.nn.boxes import BOX_VALUES, objects_by_class
from cltrain.nn.metrics.detection import COCO_DETECTIONS
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
_USUAL_SIDE, _LARGEST_SIDE, _SMALL_OBJECT, _COARSEST_STRIDE = 288, 640, 16, 32


class Boxes(ImageSource):
    """Photos with a box around each object, in the format of Pascal VOC, YOLO or COCO."""

    known_as = ("detection", "voc", "pascal_voc", "yolo", "coco")
    hints: ClassVar = {**IMAGE_HINTS, "root": "path", "data": "path", "annotations": "path"}

    path: Path
    """A Pascal VOC folder, a YOLO folder or its data.yaml, or a COCO .json file or the folder around it."""
    size: Size | None = None
    """N or [height, width], to which each photo is stretched. By default it follows photos and objects."""
    channels: Channels | None = None
    """1 for grey, 3 for colour. By default the images' own, with all their bands."""
    skip_broken: bool = False
    """Whether to go on without the images that cannot be read. They are named either way."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        parts, trained = read_boxes(self.path), self._trained
        train, classes = training_photos(self.path, parts), classes_of(parts)
        shape = (max(len(photo.boxes) for photo in train), BOX_VALUES)
        if trained and set(classes) <= set(trained.classes):
            classes, shape = trained.classes, (trained.target_shape[0], BOX_VALUES)
        size = self.size or trained or suitable_size(train)
        description = self._describe([photo.file for photo in train], size, self.channels)
        description = description.model_copy(
            update={"task": "detection", "classes": classes, "target_shape": shape}
        )
        return description, self._splits(self.path, parts, description, SKIP_ADVICE)

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        if description.target_is_input:
            return super().read_labelled(path, description)
        parts = read_boxes(path, alone=True)
        name = next(name for name in reversed(SPLITS) if name in parts)
        if len(parts) > 1:
            _log.info("Scoring the %s images of %s", name, path)
        class_numbers(classes_of({name: parts[name]}), description.classes, path)
        return self._splits(path, {name: parts[name]}, description)[name]

    def audit(self, description: DataDescription, splits: Mapping[str, Split]) -> Iterator[str]:
        if description.target_is_input:
            return
        targets = {name: split.targets for name, split in splits.items() if split.targets is not None}
        counts = objects_by_class(targets["train"][:], description.outputs)
        if unseen := [name for name, count in zip(description.classes, counts, strict=True) if not count]:
            yield f"no training photo has an object of the class {listed(unseen)}, so it cannot be learned."
        crowded = [each[:] for each in targets.values() if each.shape[1] > COCO_DETECTIONS]
        most = max((objects_by_class(photo, 1).max() for each in crowded for photo in each), default=0)
        if most > COCO_DETECTIONS:
            yield (
                f"a photo has {most:,} objects of one class. All are learned and predicted, but as COCO "
                f"defines map, it counts {COCO_DETECTIONS}. To count all, write "
                f"'metrics: [map50: {2 * most}, map: {2 * most}]'."
            )

    def _splits(
        self, root: Path, parts: Parts, description: DataDescription, advice: str = ""
    ) -> dict[str, Split]:
        numbers = {name: number for number, name in enumerate(description.classes)}
        labelled = {
            name: LabelledFiles([photo.file for photo in photos], as_targets(photos, numbers))
            for name, photos in parts.items()
        }
        return load_labelled(root, labelled, description, self.skip_broken, advice)


def training_photos(path: Path, parts: Parts) -> list[Photo]:
    if "train" not in parts:
        raise InputError(f"{path}: expected training photos, found only those of {' and '.join(parts)}.")
    if not count_objects(parts["train"]):
        survey([photo.file for photo in parts["train"]])  # Perhaps none can be read.
        but = " that is not marked difficult or iscrowd" * any(photo.boxes for photo in parts["train"])
        raise InputError(f"{path}: its training photos have no box{but}, so there is nothing to learn.")
    return parts["train"]


def classes_of(parts: Parts) -> tuple[str, ...]:
    """Those that occur, sorted, so that every format gives the same."""
    return in_order(box.name for photos in parts.values() for photo in photos for box in photo.boxes)


def count_objects(photos: Iterable[Photo]) -> Counter[str]:
    return Counter(box.name for photo in photos for box in photo.boxes if not box.is_ignored)


def suitable_size(photos: Sequence[Photo]) -> tuple[int, int]:
    """Small enough for a CPU, unless a tenth of the objects would then be too small to find."""
    corners = np.array([box.corners for photo in photos for box in photo.boxes if not box.is_ignored])
    small = math.sqrt(np.quantile((corners[:, 2:] - corners[:, :2]).prod(1), 0.1))
    side = round(min(max(_SMALL_OBJECT / small, _USUAL_SIDE), _LARGEST_SIDE))
    height, width = usual_size(survey([photo.file for photo in photos]), side)
    height, width = (max(2, round(each / _COARSEST_STRIDE)) * _COARSEST_STRIDE for each in (height, width))
    return height, width
