"""A class for each pixel or token."""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from cltrain.data.description import Target
from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.nn import Loss, Metric
from cltrain.nn.metrics.classification import Accuracy, Iou
from cltrain.tasks.base import Proposal
from cltrain.tasks.classification import Classification
from cltrain.tasks.sections import Section, class_colours
from cltrain.tasks.segmentation.report import report


class Segmentation(Classification):
    """Predicts a class at each pixel of an image, or at each step of a sequence."""

    draws_masks = draws_on_photos = True
    monitor = "iou"
    known_as = ("segment", "semantic_segmentation", "token_classification")

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return bool(target.positions)

    def default_metrics(self) -> list[Metric]:
        return [Accuracy(), Iou()]

    def fit(self, output: Tensor) -> Self:
        if not self.target.positions:
            raise self.error(
                f"segmentation needs masks, but the targets are {self.target.summary()}. Remove it."
            )
        return super().fit(output)

    @property
    def mask_values(self) -> list[str]:
        """What the training masks hold for each class that has an output."""
        values = dict(zip(self.target.classes, self.target.mask_values, strict=False))
        return [values.get(name, name) for name in self.about.classes]

    def draw(self, prediction: Array, size: tuple[int, int]) -> Array:
        return _shades(self.mask_values)[self._classes(prediction, size)]

    def overlay(self, prediction: Array, photo: Array) -> Array:
        """The photo's bytes, tinted as in the report. The class that is black in masks stays clear."""
        classes, is_clear = self._classes(prediction, photo.shape[:2]), np.array(self.mask_values) == "0"
        return np.where(
            is_clear[classes, None], photo, photo // 2 + class_colours(len(is_clear))[classes] // 2
        )

    def _classes(self, prediction: Array, size: tuple[int, int]) -> Array:
        """Enlarges scores, not classes, for smooth edges; and one at a time, to save memory."""
        from PIL import Image

        scores = self.class_scores(prediction)
        best, classes = np.full(size, -np.inf, np.float32), np.zeros(size, np.uint16)
        for number in range(scores.shape[-1]):
            plane = Image.fromarray(np.ascontiguousarray(scores[..., number], np.float32))
            enlarged = np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR))
            classes[enlarged > best] = number
            np.maximum(best, enlarged, out=best)
        return classes

    def propose(self) -> Proposal:
        return Proposal("a score for each class, at each position", image_loss="[cross_entropy, dice]")

    def report(self, scores: Array, targets: Array) -> list[Section]:
        return report(self.about.classes, scores, self.answers(targets))


def _shades(classes: Sequence[str]) -> Array:
    """The masks' own values or colours, where a PNG can hold them; else the classes' numbers."""
    are_values = [name.isdecimal() and int(name) < 2**16 for name in classes]
    if any(re.fullmatch("#[0-9a-f]{6}", name) for name in classes):
        colours = [[int(name)] * 3 if name.isdecimal() else list(bytes.fromhex(name[1:])) for name in classes]
        return np.array(colours, np.uint8)
    shades = np.array([int(name) for name in classes]) if all(are_values) else np.arange(len(classes))
    return shades.astype(np.uint8 if shades.max() < 256 else np.uint16)
