"""Average precision, as COCO defines it. It ranks a whole split, and so finishes on the host."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import PositiveInt

from cltrain.engine import Tensor, full
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import Batch
from cltrain.nn.boxes import CLASS, IGNORED, OBJECT, SCORE, STATE, overlaps
from cltrain.nn.metrics.base import PREDICTIONS, Metric

THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10))
COCO_DETECTIONS = 100
RECALLS = np.linspace(0, 1, 101)


class Matches(NamedTuple):
    """The detections and the objects of a photo, or of many. Flags have a column for each least IoU."""

    detections: Array
    hits: Array
    false_alarms: Array
    """A detection of an ignored box is neither."""
    objects: Array
    found_at: Array
    """For each object, the score of the detection that found it, or 0."""

    @classmethod
    def joined(cls, parts: Iterable["Matches"]) -> "Matches":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def precisions(self, number: int) -> Array | None:
        """For each least IoU, a class's best precision from each of `RECALLS` on. None without objects."""
        if not (objects := (self.objects[:, CLASS] == number).sum()):
            return None
        rows = np.flatnonzero(self.detections[:, CLASS] == number)
        rows = rows[np.argsort(-self.detections[rows, SCORE], kind="stable")]
        hits, false_alarms = self.hits[rows].cumsum(0), self.false_alarms[rows].cumsum(0)
        best = np.maximum.accumulate((hits / np.maximum(hits + false_alarms, 1))[::-1])[::-1]
        curves = zip(best.T, hits.T / objects, strict=True)
        return np.array([np.append(each, 0)[np.searchsorted(recall, RECALLS)] for each, recall in curves])


def match(detections: Array, boxes: Array, thresholds: Sequence[float], most: int) -> Matches:
    """One photo's detections, from the highest score down, each take the free object that they fit best."""
    detections, boxes = detections[detections[:, SCORE] > 0].astype(np.float64), boxes.astype(np.float64)
    if len(detections) > most:
        rank = np.tril(detections[:, None, CLASS] == detections[:, CLASS]).sum(1)
        detections = detections[rank <= most]
    # Reversed, since of objects that fit equally well COCO takes the last.
    objects, ignored = boxes[boxes[:, STATE] == OBJECT][::-1], boxes[boxes[:, STATE] == IGNORED]
    least, fits, columns = np.array(thresholds), overlaps(detections, objects), np.arange(len(thresholds))
    hits, found_at = np.zeros((len(detections), len(least)), bool), np.zeros((len(objects), len(least)))
    for row in np.flatnonzero(fits.max(1, initial=0) >= least[0]):
        free = fits[row, :, None] * (found_at == 0)
        best = free.argmax(0)
        hit = hits[row] = free[best, columns] >= least
        found_at[best[hit], hit] = detections[row, SCORE]
    is_excused = overlaps(detections, ignored, within=True).max(1, initial=0)[:, None] >= least
    return Matches(detections, hits, ~hits & ~is_excused, objects, found_at)


class MeanAveragePrecision(Metric, name="map"):
    """A detector's average precision as COCO defines it: the mean over the IoUs 0.5, 0.55 and so on to 0.95.

    It is the mean of the classes that the split has, and is measured on validation and test splits only.
    """

    accepts = ("boxes",)
    keeps_rows = True
    known_as = ("map50-95", "mean_average_precision", "coco_map")
    thresholds: ClassVar[Sequence[float]] = THRESHOLDS

    max_detections: PositiveInt = COCO_DETECTIONS
    """How many detections of each class count in a photo. Raise it if photos have more objects than that."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        weight = batch.weighted(full(batch.target.shape[:1], 1))
        return {PREDICTIONS: batch.output, "boxes": batch.target, "weight": weight}

    def result(self, sums: Mapping[str, Array]) -> float:
        photos = zip(*(sums[name][sums["weight"] > 0] for name in (PREDICTIONS, "boxes")), strict=True)
        matches = Matches.joined(match(x, y, self.thresholds, self.max_detections) for x, y in photos)
        curves = [matches.precisions(number) for number in np.unique(matches.objects[:, CLASS])]
        return float(np.mean(np.array(curves))) if curves else math.nan


class Map50(MeanAveragePrecision):
    """A detector's average precision where a box is right from an IoU of 0.5. Otherwise it is as `map`."""

    known_as = ("ap50", "map@0.5", "map@50")
    thresholds = THRESHOLDS[:1]
