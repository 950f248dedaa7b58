"""Metrics that count right and wrong answers."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from cltrain.engine import Tensor, equal, iota, one_hot, where
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import CLASSIFYING, Batch
from cltrain.nn.metrics.base import Metric


class ScoreMetric(Metric, abstract=True):
    """Reads the output as class scores, which an embedder's is not."""

    accepts = CLASSIFYING


def _answers(batch: Batch) -> tuple[Tensor, Tensor]:
    """The predicted and the true yes or no for each class, both of shape (batch, ..., classes)."""
    if batch.about.kind == "multi_label":
        return batch.output > 0, batch.target > 0.5
    classes = max(2, batch.output.shape[-1])
    return one_hot(batch.predicted_labels(), classes), one_hot(batch.labels(), classes)


class Accuracy(ScoreMetric):
    """The share of labels whose class has the highest score; for multi-label, of right yes-or-no answers."""

    known_as = ("acc", "binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy")

    def build(self, batch: Batch) -> dict[str, Tensor]:
        if batch.about.kind == "multi_label":
            return batch.average(equal(*_answers(batch)))
        return batch.average(equal(batch.predicted_labels(), batch.labels()))


class TopK(ScoreMetric):
    """The share of labels whose class is among the k highest scores. Reported as `top_5`, for k = 5."""

    accepts = ("classes", "soft")
    known_as = ("top_k_accuracy", "top_k_categorical_accuracy", "sparse_top_k_categorical_accuracy", "top_5")

    k: PositiveInt = 5
    """How many guesses count. Of equal scores the earlier class ranks higher."""

    @property
    def label(self) -> str:
        return f"top_{self.k}"

    def build(self, batch: Batch) -> dict[str, Tensor]:
        scores, labels, width = batch.output, batch.labels(), batch.output.shape[-1]
        if self.k >= width:
            message = f"expected k below the model's {width} outputs, found {self.k}: it would always be 1."
            raise self.error(f"{message} Lower it, or use accuracy.", "k")
        own = where(one_hot(labels, width), scores, 0).sum(-1, keepdims=True)
        # Those behind are counted, so that a NaN is a miss.
        behind = (scores < own) | (equal(scores, own) & (iota(width) > labels[..., None]))
        return batch.average(behind.sum(-1) >= width - self.k)


class CountMetric(ScoreMetric, abstract=True):
    average: Literal["macro", "micro", "weighted"] | None = None
    """The mean over the classes that occur or are predicted; one ratio of all counts; or the mean weighted
    by the classes' sizes. It is added to the name, as in `f1_micro`. By default: of two classes the second
    alone, else macro."""

    @property
    def label(self) -> str:
        return f"{self.type_name}_{self.average}" if self.average else self.type_name

    @abstractmethod
    def ratio(self, hits: Array, predicted: Array, actual: Array) -> tuple[Array, Array]:
        """The numerator and the denominator, from counts by class."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        predicted, actual = _answers(batch)
        if self.average is None and batch.about.kind != "multi_label" and actual.shape[-1] == 2:
            predicted, actual = predicted[..., 1:], actual[..., 1:]
        counts = {"hits": predicted & actual, "predicted": predicted, "actual": actual}
        return {name: batch.column_totals(each) for name, each in counts.items()}

    def result(self, sums: Mapping[str, Array]) -> float:
        counts = np.array([sums["hits"], sums["predicted"], sums["actual"]], np.float64)
        if self.average == "micro":
            counts = counts.sum(axis=1, keepdims=True)
        part, whole = self.ratio(*counts)
        weights = counts[2] if self.average == "weighted" else counts.any(axis=0)
        return float(np.average(part / np.where(whole, whole, 1), weights=weights)) if weights.any() else 0.0


class Precision(CountMetric):
    """Of the answers that name a class, the share that is right; 0 where there is none."""

    def ratio(self, hits: Array, predicted: Array, actual: Array) -> tuple[Array, Array]:
        return hits, predicted


class Recall(CountMetric):
    """Of the labels of a class, the share that is found; 0 where there is none."""

    known_as = ("sensitivity",)

    def ratio(self, hits: Array, predicted: Array, actual: Array) -> tuple[Array, Array]:
        return hits, actual


class F1(CountMetric):
    """The harmonic mean of a class's precision and recall."""

    known_as = ("f1_score", "dice")

    def ratio(self, hits: Array, predicted: Array, actual: Array) -> tuple[Array, Array]:
        return 2 * hits, predicted + actual


class Iou(CountMetric):
    """Intersection over union of where a class is predicted and where it is, over all pixels of a split."""

    known_as = ("mean_iou", "miou", "jaccard", "jaccard_score")

    def ratio(self, hits: Array, predicted: Array, actual: Array) -> tuple[Array, Array]:
        return hits, predicted + actual - hits
