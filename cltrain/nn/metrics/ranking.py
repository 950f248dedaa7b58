"""Metrics that rank all samples of a split, and so finish on the host."""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import PositiveInt

from cltrain.engine import Tensor, argmax, exp, full, log, one_hot, where
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import Batch
from cltrain.nn.distances import squared_distance_rows
from cltrain.nn.metrics.base import Metric
from cltrain.nn.metrics.classification import ScoreMetric


def _log_odds(logits: Tensor) -> Tensor:
    """In the order of the softmax's probabilities, which themselves round to 1 and then tie."""
    shifted = logits - logits.max(-1, keepdims=True)
    is_top, shares = one_hot(argmax(logits), logits.shape[-1]), exp(shifted)
    rest = where(is_top, 0, shares).sum(-1, keepdims=True)
    return shifted - log(where(is_top, rest, rest - shares + 1))


def _area_under_curve(scores: Array, positive: Array, weights: Array) -> float:
    """The chance that a positive outscores a negative. A tie counts half."""
    _, level = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(level, positive * weights), np.bincount(level, ~positive * weights)
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / (positives.sum() * negatives.sum()))


class Auc(ScoreMetric):
    """The exact area under the ROC curve. Measured on validation and test splits only.

    With more than two classes or labels it is the mean of each against the rest, leaving out those that
    the split lacks.
    """

    keeps_rows = True
    known_as = ("roc_auc", "roc_auc_score", "auroc")

    def build(self, batch: Batch) -> dict[str, Tensor]:
        scores = batch.output if batch.independent else _log_odds(batch.output)
        if batch.about.kind == "multi_label":
            truth = batch.target > 0.5
        else:
            classes = max(2, scores.shape[-1])
            truth = one_hot(batch.labels(), classes)
            if classes == 2:
                scores, truth = scores[..., -1:], truth[..., -1:]
        return {"scores": scores, "truth": truth, "weight": batch.weighted(full(scores.shape[:-1], 1))}

    def result(self, sums: Mapping[str, Array]) -> float:
        scores, truth = (sums[name][sums["weight"] > 0].T for name in ("scores", "truth"))
        mixed = truth.any(axis=1) & ~truth.all(axis=1)
        weights = sums["weight"][sums["weight"] > 0]
        areas = [_area_under_curve(*each, weights) for each in zip(scores[mixed], truth[mixed], strict=True)]
        return float(np.mean(areas)) if areas and not np.isnan(scores).any() else math.nan


class RecallAtK(Metric):
    """The share of samples with one of their class among their k nearest. Reported as `recall_at_1`.

    Measured on validation and test splits only, each within itself. Samples that are alone in their class
    are left out. Nearness is Euclidean, or by angle under `info_nce`.
    """

    accepts = ("classes",)
    keeps_rows = True
    known_as = ("recall@k", "recall@1", "recall_at_1")

    k: PositiveInt = 1
    """How many neighbours count. Of equally near ones, those of other classes come first."""

    @property
    def label(self) -> str:
        return f"recall_at_{self.k}"

    def build(self, batch: Batch) -> dict[str, Tensor]:
        if batch.target.ndim != 1:
            raise self.error(
                "it needs one class for each sample, but the targets have one for each position."
            )
        weight = batch.weighted(full(batch.target.shape, 1))
        return {"embeddings": batch.output, "labels": batch.target, "weight": weight}

    def result(self, sums: Mapping[str, Array]) -> float:
        embeddings, labels = (sums[name][sums["weight"] > 0] for name in ("embeddings", "labels"))
        if not len(labels) or not np.isfinite(embeddings).all():
            return math.nan
        hits = queries = 0
        for rows, squares in squared_distance_rows(embeddings, embeddings):
            np.fill_diagonal(squares[:, rows], np.inf)
            same = labels[rows, None] == labels
            nearest = np.where(same, squares, np.inf).min(axis=1, keepdims=True)
            in_the_way = ((squares <= nearest) & ~same).sum(axis=1)[np.isfinite(nearest[:, 0])]
            hits, queries = hits + int((in_the_way < self.k).sum()), queries + len(in_the_way)
        return hits / queries if queries else math.nan
