"""Precision, recall and F1 for each class, counted on the host from outputs as metrics see them."""

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.nn.objective import Objective
from cltrain.nn.targets import Targets

IGNORED = -1
ClassScores = dict[str, dict[str, float]]


def gives_classes(objective: Objective) -> bool:
    return objective.targets.kind != "values" and not objective.embeds


def actual_answers(about: Targets, targets: Array) -> Array:
    """Places in `about.classes`, or IGNORED; for multi-label targets, a yes or no for each label."""
    if about.kind != "classes":
        return targets > 0.5 if about.kind == "multi_label" else targets.argmax(-1)
    labels = targets.astype(np.int32)
    if about.ignored is None:
        return labels
    return np.where(labels == about.ignored, IGNORED, labels - (labels > about.ignored))


def predicted_answers(about: Targets, logits: Array) -> Array:
    if about.kind == "multi_label":
        return logits > 0
    return logits.argmax(-1) if logits.shape[-1] > 1 else (logits[..., 0] > 0).astype(np.int32)


class ClassCounts:
    def __init__(self, about: Targets):
        self._about = about
        self._counts = np.zeros((3, len(about.classes)), np.int64)
        self._has_positions = False

    def add(self, logits: Array, targets: Array) -> None:
        predicted, actual = predicted_answers(self._about, logits), actual_answers(self._about, targets)
        width, self._has_positions = len(self._about.classes), logits.ndim > 2
        if self._about.kind == "multi_label":
            self._counts += [x.reshape(-1, width).sum(0) for x in (predicted & actual, predicted, actual)]
        else:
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
            for place, name in enumerate(self._about.classes)
        }


def weakest(scores: ClassScores, count: int) -> list[str]:
    """The names of the classes with the lowest F1, of those that occur."""
    present = (name for name in scores if scores[name]["support"])
    return sorted(present, key=lambda name: (scores[name]["f1"], -scores[name]["support"]))[:count]
