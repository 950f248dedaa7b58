"""A vector for each sample, near those of its class."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from cltrain.data.description import Target
from cltrain.data.samples import Arrays
from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import ShapeError
from cltrain.nn import Loss, Metric
from cltrain.nn.distances import unit_length
from cltrain.nn.layer import show_shape
from cltrain.nn.losses.embedding import PairLoss, Triplet
from cltrain.nn.metrics.classification import ScoreMetric
from cltrain.nn.metrics.ranking import RecallAtK
from cltrain.tasks.base import Baseline, Columns, Proposal, shortest
from cltrain.tasks.classification import Classification
from cltrain.tasks.embedding.report import report
from cltrain.tasks.sections import Section

_MOST_RAW_VALUES = 3072


class Embedding(Classification):
    """Learns a vector for each sample, so that those of one class lie close. The head has any width."""

    known_as = ("embed", "metric_learning", "similarity")

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return bool(losses) and all(isinstance(loss, PairLoss) for loss in losses)

    def default_loss(self) -> Loss:
        return Triplet(mining="batch_hard")

    def default_metrics(self) -> list[Metric]:
        return [RecallAtK()] if self.target.target_kind == "classes" else []

    def unfit_reason(self, component: Loss | Metric) -> str | None:
        if isinstance(component, ScoreMetric):
            return "it needs class scores, but this loss trains embeddings. Use recall_at_k."
        if isinstance(component, Loss) and not isinstance(component, PairLoss):
            return "it needs class scores, but the task is embedding. Use triplet, contrastive or info_nce."
        return super().unfit_reason(component)

    def fit(self, output: Tensor) -> Self:
        if len(self.shape) != 1:
            raise ShapeError(
                "expected the model's output to be (batch, features), an embedding for each sample, found "
                f"{show_shape(output.shape)}. Put 'flatten' or 'global_avg_pool' before the end."
            )
        return self

    def comparable(self, prediction: Tensor) -> Tensor:
        by_angle = all(isinstance(loss, PairLoss) and loss.by_angle for loss in self.losses)
        return unit_length(prediction) if by_angle else prediction

    def scores(self, output: Tensor) -> Tensor:
        return self.comparable(output)

    def columns(self, predictions: Array) -> Columns:
        return {f"embedding{number}": shortest(values) for number, values in enumerate(predictions.T)}

    def metadata(self) -> dict[str, Sequence[str]]:
        return {}

    def class_counts(self) -> None:
        return None

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        raw, generator = next(iter(inputs.values())), np.random.default_rng(0)
        if raw.dtype == np.int32:  # Ids have no distances.
            return Baseline("picks neighbours at random", generator.normal(size=(len(raw), 8)))
        size = raw[0].size
        used = np.sort(generator.permutation(size)[:_MOST_RAW_VALUES])
        name = "finds neighbours among the raw inputs" + f", by {len(used):,} of their values" * (
            len(used) < size
        )
        return Baseline(name, np.stack([raw[row].ravel()[used] for row in range(len(raw))]))

    def propose(self) -> Proposal:
        # Among many classes, a batch that is drawn at random holds few pairs.
        sampler = "pk" if len(self.target.classes) >= 32 else None
        return Proposal("the embedding", units="64", sampler=sampler, is_invariant=True)

    def report(self, scores: Array, targets: Array) -> list[Section]:
        return report(self.about.classes, scores, self.answers(targets))
