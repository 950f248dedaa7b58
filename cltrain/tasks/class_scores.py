"""Precision, recall and F1 for each class, counted on the host from outputs as metrics see them."""

from collections.abc import Callable, Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array

IGNORED = -1
ClassScores = dict[str, dict[str, float]]


def predicted_classes(logits: Array) -> Array:
    return logits.argmax(-1) if logits.shape[-1] > 1 else (logits[..., 0] > 0).astype(np.int32)


class ClassCounts:
    def __init__(self, classes: Sequence[str], answers: Callable[[Array], Array] = np.asarray):
        """`answers` turns targets into places in `classes` or IGNORED, or into a boolean for each label."""
        self._classes, self._answers = classes, answers
        self._counts = np.zeros((3, len(classes)), np.int64)
        self._has_positions = False

    def add(self, logits: Array, targets: Array) -> None:
        actual, width, self._has_positions = self._answers(targets), len(self._classes), logits.ndim > 2
        if actual.dtype == bool:
            self._counts += [x.reshape(-1, width).sum(0) for x in ((logits > 0) & actual, logits > 0, actual)]
        else:
            predicted = predicted_classes(logits)
            chosen = actual[predicted == actual], predicted[actual != IGNORED], actual[actual != IGNORED]
            self._counts += [np.bincount(each, minlength=width) for each in chosen]

    def scores(self) -> ClassScores:
        """By name. A ratio of nothing is 0, as in the metrics. `support` counts samples or positions."""
        hits, predicted, actual = self._counts
        ratios = {
            "precision": (hits, predicted),
            "recall": (hits, actual),
            "f1": (2 * hits, predicted + actual),
        }
        if self._has_positions:
            ratios["iou"] = hits, predicted + actual - hits
        columns = {key: part / np.maximum(whole, 1) for key, (part, whole) in ratios.items()}
        return {
            name: {key: each[place].item() for key, each in (columns | {"support": actual}).items()}
            for place, name in enumerate(self._classes)
        }


def weakest(scores: ClassScores, count: int) -> list[str]:
    """The names of the classes with the lowest F1, of those that occur."""
    present = (name for name in scores if scores[name]["support"])
    return sorted(present, key=lambda name: (scores[name]["f1"], -scores[name]["support"]))[:count]
