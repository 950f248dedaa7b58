"""Losses that compare the samples of a batch with each other: those of a class should lie close."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import PositiveFloat

from cltrain.engine import Tensor, equal, exp, iota, log, relu, stop_gradient, where
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import Batch, mean_of
from cltrain.nn.distances import distances, squared_distances, unit_length
from cltrain.nn.losses.base import Loss
from cltrain.nn.losses.classification import softplus

_FAR = 1e30  # Finite, so that the difference of two is no NaN.


class PairLoss(Loss, abstract=True):
    accepts = ("classes",)
    by_angle: ClassVar[bool] = False
    """Whether only an embedding's direction counts."""

    @abstractmethod
    def costs(self, x: Tensor, positive: Tensor, negative: Tensor) -> tuple[Tensor, Tensor]:
        """The terms, and which count. The masks (batch, batch) mark pairs of one class, and of two."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        labels, rows = batch.labels(), iota(batch.output.shape[0])
        same, pairs = equal(labels[:, None], labels[None]), ~equal(rows[:, None], rows[None])
        if batch.weight is not None:
            pairs = pairs & (batch.weight[:, None] > 0) & (batch.weight[None] > 0)
        costs, counted = self.costs(batch.output, pairs & same, pairs & ~same)
        return {"total": where(counted, costs, 0).sum(), "count": counted.astype("float32").sum()}

    def result(self, sums: Mapping[str, Array]) -> float:
        return mean_of(sums) if sums["count"] else 0.0


def _next_in_row(allowed: Tensor) -> Tensor:
    """Keeps in row i the first True after column i, going round the end."""
    size = allowed.shape[0]
    nearness = where(allowed, (iota(size)[:, None] - iota(size)[None] + size) % size, 0)
    return allowed & equal(nearness, nearness.max(1, keepdims=True))


class Triplet(PairLoss):
    """max(0, d(anchor, positive) - d(anchor, negative) + margin), with Euclidean distances within a batch.

    Shapes: output (batch, features), labels (batch). A batch with no valid triplet costs 0.
    """

    known_as = ("triplet_loss", "triplet_margin", "triplet_margin_loss")

    margin: PositiveFloat = 1.0
    """How much further a negative should be than a positive."""
    mining: Literal["plain", "batch_hard", "batch_all"] = "plain"
    """Each anchor's next positive and negative in the batch; its furthest and nearest; or every triplet."""
    squared: bool = False
    """Whether distances are squared."""

    def costs(self, x: Tensor, positive: Tensor, negative: Tensor) -> tuple[Tensor, Tensor]:
        apart = squared_distances(x) if self.squared else distances(x)
        if self.mining == "batch_all":
            lead = apart[:, :, None] - apart[:, None]
            return relu(lead + self.margin), positive[:, :, None] & negative[:, None]
        if self.mining == "plain":
            to_positive = where(_next_in_row(positive), apart, 0).sum(1)
            to_negative = where(_next_in_row(negative), apart, 0).sum(1)
        else:
            to_positive = where(positive, apart, -_FAR).max(1)
            to_negative = where(negative, apart, _FAR).min(1)
        return relu(to_positive - to_negative + self.margin), positive.max(1) & negative.max(1)


class Contrastive(PairLoss):
    """d² for a pair of one class and max(0, margin - d)² for any other, averaged over a batch's pairs.

    Shapes: output (batch, features), labels (batch). The distance d is Euclidean.
    """

    known_as = ("contrastive_loss",)

    margin: PositiveFloat = 1.0
    """The distance beyond which different classes cost nothing."""

    def costs(self, x: Tensor, positive: Tensor, negative: Tensor) -> tuple[Tensor, Tensor]:
        apart = distances(x)
        return where(positive, apart, relu(self.margin - apart)) ** 2, positive | negative


class InfoNce(PairLoss):
    """The cross-entropy of picking an anchor's positive from among its negatives, by cosine similarity.

    Shapes: output (batch, features), labels (batch). The mean is over a batch's pairs of one class.
    """

    known_as = ("nt_xent", "nt_xent_loss", "info_nce_loss")
    by_angle = True

    temperature: PositiveFloat = 0.1
    """Divides the similarities. The lower it is, the more the nearest negatives count."""

    def costs(self, x: Tensor, positive: Tensor, negative: Tensor) -> tuple[Tensor, Tensor]:
        x = unit_length(x)
        # Not a matrix product: mixed precision would round it, and the temperature magnify the error.
        scores = (x[:, None] * x[None]).sum(-1) * (1 / self.temperature)
        rivals = where(negative, scores, -_FAR)
        peak = stop_gradient(rivals.max(1, keepdims=True))
        pooled = peak + log(exp(rivals - peak).sum(1, keepdims=True))
        return softplus(pooled - scores), positive & negative.max(1, keepdims=True)
