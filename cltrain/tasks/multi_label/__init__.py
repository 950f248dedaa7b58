"""Any number of labels for each sample."""

from collections.abc import Sequence

import numpy as np

from cltrain.data.description import Target
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.nn import Loss, Metric
from cltrain.nn.losses.classification import BinaryCrossEntropy
from cltrain.nn.metrics.classification import F1, Accuracy, Iou
from cltrain.tasks.base import Baseline, Columns, Probability, Proposal, on_host
from cltrain.tasks.classification import Classification
from cltrain.tasks.multi_label.report import report
from cltrain.tasks.sections import Section

SEPARATOR = ";"


class MultiLabel(Classification):
    """Predicts a yes or a no for each of several labels. The head gives a score for each."""

    reads = "multi_label"
    known_as = ("tagging",)

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return True

    def default_loss(self) -> Loss:
        return BinaryCrossEntropy()

    def default_metrics(self) -> list[Metric]:
        return [Accuracy(), Iou() if self.target.positions else F1()]

    def columns(self, predictions: Array) -> Columns:
        """The probability is that of exactly this set of labels."""
        labels, shares = np.array(self.about.classes), on_host(self.probabilities, predictions)
        present = (
            predictions > 0
            if shares is None
            else shares >= (0.5 if self.threshold is None else self.threshold)
        )
        joint = (
            [None] * len(present)
            if shares is None
            else map(Probability, np.where(present, shares, 1 - shares).prod(-1))
        )
        return {"prediction": [SEPARATOR.join(labels[row]) for row in present], "probability": [*joint]}

    def answers(self, targets: Array) -> Array:
        return targets > 0.5

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        scores = self._logits_of(self._shares(train))
        return Baseline("gives each label its frequency, whatever the input", scores, scores)

    def propose(self) -> Proposal:
        return Proposal("a score for each label", is_invariant=True)

    def report(self, scores: Array, targets: Array) -> list[Section]:
        return report(self.about.classes, scores, self.answers(targets))
