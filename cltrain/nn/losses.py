"""Losses. They take logits."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import PositiveFloat

from cltrain.engine import Tensor, log_softmax, one_hot, softmax, where
from cltrain.nn.batch import Batch
from cltrain.spec.component import Component


class Loss(Component, kind="loss"):
    """A total over a count. Both add up over batches, so the loss of a whole split is exact."""

    link: ClassVar[str | None] = None
    """The activation that the loss has inside. If the model ends in it, the loss gets its input."""

    loss_weight: PositiveFloat = 1.0
    """Its factor in a list of losses."""

    @abstractmethod
    def build(self, batch: Batch) -> dict[str, Tensor]:
        """The scalars `total` and `count`: for a plain mean, `batch.average(values)`."""

    def probabilities(self, logits: Tensor) -> Tensor | None:
        """What the outputs mean under this loss, if it classifies."""
        return None


class CrossEntropy(Loss):
    """-log softmax(output)[label]. Shapes: output (batch, ..., classes), labels (batch, ...)."""

    known_as = ("cross_entropy_loss", "categorical_crossentropy", "sparse_categorical_crossentropy", "ce")
    hints: ClassVar = {"from_logits": "Logits and a final softmax are told apart without it: remove it."}
    link = "softmax"

    def build(self, batch: Batch) -> dict[str, Tensor]:
        batch.expect_class_scores()
        is_label = one_hot(batch.target, batch.output.shape[-1])
        return batch.average(-where(is_label, log_softmax(batch.output), 0).sum(-1))

    def probabilities(self, logits: Tensor) -> Tensor:
        return softmax(logits)
