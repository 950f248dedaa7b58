"""A box and a class for each object in a photo."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt

from cltrain.data.arrays import Chunk
from cltrain.data.description import Target
from cltrain.data.samples import Arrays
from cltrain.engine import Tensor, clip, concat, maximum, sigmoid
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.nn import Loss, Metric
from cltrain.nn.boxes import BOX_VALUES, CLASS, LOGITS, SCORE
from cltrain.nn.losses.detection import TaskAligned
from cltrain.nn.metrics.detection import COCO_DETECTIONS, Map50, MeanAveragePrecision
from cltrain.tasks.base import Baseline, Columns, Probability, Task
from cltrain.tasks.detection.drawing import draw_boxes
from cltrain.tasks.detection.report import BoxCounts
from cltrain.tasks.detection.suppression import export_suppression, suppress
from cltrain.tasks.sections import Boxes, Section

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

_log = logging.getLogger(__name__)
_USUAL_MOST = 300
_SIDES = ("left", "top", "right", "bottom")
Share = Annotated[float, Field(ge=0, le=1)]


@cache
def _warn_once(message: str, *values: object) -> None:
    _log.warning(message, *values)


class Detection(Task):
    """Finds the objects in a photo, and gives each a box, a class and a score."""

    reads = "detection"
    monitor = "map"
    lists = "objects"
    draws_on_photos = True
    known_as = ("detect", "object_detection", "boxes")

    threshold: Share = 0.25
    """The lowest score that `predict` gives. The metrics judge all scores."""
    nms_iou: Share = 0.6
    """Of two boxes of a class whose IoU is higher than this, only the one with the higher score is kept."""
    max_boxes: PositiveInt | None = None
    """The most for a photo. By default 300, or twice as many as the fullest training photo has."""

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return True

    def default_loss(self) -> Loss:
        return TaskAligned()

    def default_metrics(self) -> list[Metric]:
        return [Map50(), MeanAveragePrecision()]

    def fit(self, output: Tensor) -> Self:
        advice = "Use the block 'detector', or end with 'predict_boxes: $outputs'"
        self.expect_shape((self.shape[0], LOGITS + self.width), "a box and scores for each point", advice)
        return self

    def predict(self, output: Tensor) -> Tensor:
        start, end = clip(output[..., :2], 0, 1), clip(output[..., 2:4], 0, 1)
        return concat([start, maximum(start, end), sigmoid(output[..., LOGITS:])], 2)

    @property
    def prediction_shape(self) -> Shape:
        most = self.max_boxes or max(_USUAL_MOST, 2 * self.target.target_shape[0])
        return min(most, self.shape[0]), BOX_VALUES

    def finish(self, predictions: Array) -> Array:
        return np.array([suppress(each, self.nms_iou, self.prediction_shape[0]) for each in predictions])

    def export(self, writer: Writer, predictions: str) -> str:
        return export_suppression(writer, predictions, self.width, self.nms_iou, self.prediction_shape[0])

    def with_threshold(self, threshold: float) -> Self:
        return self.model_copy(update={"threshold": threshold})

    def table(self, chunk: Chunk[Arrays], predictions: Array) -> Columns:
        """An array's pixels are those of the model's input."""
        sizes = chunk.sizes or [next(iter(chunk.inputs.values())).shape[1:3]] * len(predictions)
        shown = self._shown(predictions)
        photos, boxes = np.nonzero(shown)[0], predictions[shown].astype(np.float64)
        pixels = (boxes[:, :4] * np.tile(np.array(sizes)[photos, ::-1], 2)).round(2)
        return {
            "input": [chunk.names[photo] for photo in photos.tolist()],
            "class": [self.target.classes[int(number)] for number in boxes[:, CLASS]],
            "score": [Probability(round(score, 6)) for score in boxes[:, SCORE].tolist()],
            **dict(zip(_SIDES, pixels.T.tolist(), strict=True)),
        }

    def overlay(self, prediction: Array, photo: Array) -> Array:
        boxes = prediction[self._shown(prediction)]
        return draw_boxes(photo, Boxes(boxes[:, :4], boxes[:, CLASS], self.target.classes, boxes[:, SCORE]))

    def _shown(self, predictions: Array) -> Array:
        shown = (predictions[..., SCORE] >= self.threshold) & (predictions[..., SCORE] > 0)
        if shown[..., -1].any() and shown.shape[-1] < self.shape[0]:
            _warn_once(
                "a photo has reached the limit of %s boxes, so those with lower scores are left out. Raise "
                "--threshold, or train with 'data.task: {detection: {max_boxes: N}}'.",
                f"{shown.shape[-1]:,}",
            )
        return shown

    def class_counts(self) -> BoxCounts:
        limits = (x.max_detections for x in self.metrics if isinstance(x, MeanAveragePrecision))
        return BoxCounts(self.target.classes, self.threshold, max(limits, default=COCO_DETECTIONS))

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        return Baseline("finds nothing", np.zeros((1, 1, BOX_VALUES)))

    def report(self, scores: Array, targets: Array) -> list[Section]:
        (counts := self.class_counts()).add(scores, targets)
        return counts.report()
