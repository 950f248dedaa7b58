"""A detector's scores by class, its precision and recall, and its worst misses and false alarms."""

from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.nn.boxes import CLASS, SCORE
from cltrain.nn.metrics.detection import RECALLS, THRESHOLDS, Matches, match
from cltrain.tasks import sections as s
from cltrain.tasks.class_scores import ClassCounts, ClassScores, weakest

_MOST_CLASSES, _MOST_CURVES = 50, 6


class BoxCounts(ClassCounts):
    """Precision, recall and F1 are those of the detections from `threshold` up, at an IoU of 0.5."""

    def __init__(self, classes: Sequence[str], threshold: float, most: int):
        super().__init__(classes)
        self._threshold, self._most, self._photos = threshold, most, list[Matches]()

    def add(self, logits: Array, targets: Array) -> None:
        self._photos += [match(*each, THRESHOLDS, self._most) for each in zip(logits, targets, strict=True)]

    def scores(self) -> ClassScores:
        whole = Matches.joined(self._photos)
        shown = whole.detections[:, SCORE] >= self._threshold
        hits, false_alarms = (whole.detections[shown & x[:, 0]] for x in (whole.hits, whole.false_alarms))
        counted = hits, np.concatenate([hits, false_alarms]), whole.objects
        self._counts[:] = [
            np.bincount(x[:, CLASS].astype(int), minlength=len(self._classes)) for x in counted
        ]
        scores = {}
        for number, (name, others) in enumerate(super().scores().items()):
            curves = np.zeros((1, 1)) if (found := whole.precisions(number)) is None else found
            scores[name] = {"map50": float(curves[0].mean()), "map": float(curves.mean()), **others}
        return scores

    def report(self) -> list[s.Section]:
        scores, whole = self.scores(), Matches.joined(self._photos)
        names = weakest(scores, _MOST_CLASSES)
        rows: list[list[s.Cell]] = [
            [
                name,
                *(x if key == "support" else s.Share(x, key == "map50") for key, x in scores[name].items()),
            ]
            for name in names
        ]
        note = (
            "The weakest come first. Precision, recall and F1 count the boxes that predict gives, which "
            f"score {self._threshold:g} or more. A box is right if its IoU with an object is at least 0.5."
        )
        curves = ((name, whole.precisions(self._classes.index(name))) for name in names[:_MOST_CURVES])
        series = [s.Series(name, RECALLS, each[0]) for name, each in curves if each is not None]
        table = s.Table(["class", "map50", "map", "precision", "recall", "F1", "objects"], rows)
        plot = s.Plot("precision", "recall", series, "line")
        overview = [s.Section("Scores by class", [note, table, plot])] if names else []
        return [*overview, *self._mistakes()]

    def _mistakes(self) -> list[s.Section]:
        """A miss is the worse the lower its object scored, and a false alarm the higher it did."""
        least, costs = self._threshold, np.zeros((2, len(self._photos)))
        wrong: list[list[Array]] = [[], []]
        for row, photo in enumerate(self._photos):
            missed = photo.found_at[:, 0] < max(least, 1e-9)
            alarms = photo.detections[photo.false_alarms[:, 0] & (photo.detections[:, SCORE] >= least)]
            costs[:, row] = (1 - photo.found_at[missed, 0]).sum(), (alarms[:, SCORE] ** 2).sum()
            wrong[0].append(photo.objects[missed])
            wrong[1].append(alarms)
        kinds = {
            "Worst misses": ("missed", "No box was predicted for these objects."),
            "Worst false alarms": ("false alarms", "These boxes fit no object, or one that lacks its label."),
        }
        return [
            s.Section(title, [note, s.Examples([self._example(row, label, boxes[row]) for row in rows])])
            for (title, (label, note)), cost, boxes in zip(kinds.items(), costs, wrong, strict=True)
            if len(rows := s.worst_rows(cost, cost > 0))
        ]

    def _example(self, row: int, label: str, wrong: Array) -> s.Example:
        photo = self._photos[row]
        shown = photo.detections[photo.detections[:, SCORE] >= self._threshold]
        panels = {"true": photo.objects, "predicted": shown, label: wrong}
        pictures = {
            key: s.Boxes(x[:, :4], x[:, CLASS].astype(int), self._classes) for key, x in panels.items()
        }
        return s.Example(row, {label: len(wrong), "objects": len(photo.objects)}, pictures)
