"""Losses of class scores. They take logits, of shape (batch, ..., classes)."""

from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from cltrain.engine import Tensor, exp, log1p, log_softmax, maximum, relu, sigmoid, softmax, where
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import CLASSIFYING, Batch
from cltrain.nn.losses.base import Loss
from cltrain.nn.losses.vocabulary import MANY_CLASSES, surprises
from cltrain.spec.problems import suggest

UnitInterval = Annotated[float, Field(ge=0, le=1)]
ByClass = tuple[NonNegativeFloat, ...] | dict[str, NonNegativeFloat]


def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0.0) + log1p(exp(-abs(x)))


def _times(truth: Tensor, values: Tensor) -> Tensor:
    """Selecting, where that is enough, keeps a log-probability of minus infinity from making a NaN."""
    return where(truth, values, 0) if truth.dtype == "bool" else truth * values


class ScoreLoss(Loss, abstract=True):
    accepts = CLASSIFYING
    takes_logits = True
    gives_probabilities: ClassVar[bool] = True
    aliases: ClassVar = {"ignore_index": "ignore", "ignore_class": "ignore"}
    hints: ClassVar = {
        "from_logits": "Logits and a final softmax or sigmoid are told apart without it: remove it.",
        "weight": "Classes are weighed by 'class_weights' or 'pos_weight', and losses by 'loss_weight'.",
        "reduction": "A loss is always a mean: remove it.",
    }

    ignore: str | None = None
    """A class, as the data names it, that gets no output and counts in no loss or metric."""

    @classmethod
    def option_names(cls) -> list[str]:
        """`ignore` is inherited, but is not what a lone value after the name means."""
        return sorted(super().option_names(), key=lambda name: name in ("ignore", *cls.common_options))

    def _smoothed(self, batch: Batch, truth: Tensor, share: float, classes: int) -> Tensor:
        own = batch.constant(1 - share, (id(self), "own"))
        return truth * own + batch.constant(share / classes, (id(self), "others"))

    def _by_class(self, option: str, batch: Batch) -> Array:
        """An option that holds a number for each output."""
        given, width = getattr(self, option), batch.output.shape[-1]
        if isinstance(given, dict):
            names = batch.about.classes[-width:]
            if unknown := [name for name in given if name not in names]:
                advice = suggest(unknown[0], names, "classes")
                raise self.error(f"no output stands for the class '{unknown[0]}'. {advice}", option)
            return np.array([given.get(name, 1.0) for name in names])
        if isinstance(given, tuple) and len(given) != width:
            raise self.error(f"expected {width} numbers, one for each output, found {len(given)}.", option)
        if not np.any(given):
            raise self.error("every weight is 0, so nothing would be learned. Raise one.", option)
        return np.array(given)


class SoftmaxLoss(ScoreLoss, abstract=True):
    accepts = ("classes", "soft")

    def _cross_entropy(self, batch: Batch, weighted: bool, smoothing: float = 0) -> dict[str, Tensor]:
        if (
            batch.about.kind == "classes"
            and batch.output.shape[-1] >= MANY_CLASSES
            and not (weighted or smoothing)
        ):
            return batch.average(surprises(batch.output, batch.labels(), batch.is_mixed))
        truth, surprise = batch.truth(), -log_softmax(batch.output)
        shares = self._smoothed(batch, truth, smoothing, truth.shape[-1]) if smoothing else truth
        if not weighted:
            return batch.average(_times(shares, surprise).sum(-1))
        weights = self._by_class("class_weights", batch)
        sums = batch.average(_times(shares, surprise * weights).sum(-1))
        # As in PyTorch: labels are counted by their weights, and soft targets once each.
        return sums | {"count": batch.total(truth * weights)} if batch.about.kind == "classes" else sums


class CrossEntropy(SoftmaxLoss):
    """-log softmax(output)[label]. Shapes: output (batch, ..., classes), labels (batch, ...).

    Soft targets have the output's shape.
    """

    known_as = ("cross_entropy_loss", "categorical_crossentropy", "sparse_categorical_crossentropy", "ce")

    label_smoothing: UnitInterval = 0.0
    """The share of each target that is spread evenly over all classes."""
    class_weights: ByClass | None = None
    """A list in the order of the classes, or a map by name in which the others weigh 1."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        return self._cross_entropy(batch, self.class_weights is not None, self.label_smoothing)


class Nll(SoftmaxLoss):
    """-output[label], after a final log_softmax. Shapes: output (batch, ..., classes), labels (batch, ...).

    Where the model does not end in log_softmax, the loss applies it, and so equals `cross_entropy`.
    """

    known_as = ("nll_loss", "negative_log_likelihood")

    class_weights: ByClass | None = None
    """A list in the order of the classes, or a map by name in which the others weigh 1."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        return self._cross_entropy(batch, self.class_weights is not None)


def _binary_cross_entropy(logits: Tensor, truth: Tensor, positive_weight: Array | float = 1.0) -> Tensor:
    return (truth * positive_weight) * softplus(-logits) + (1 - truth) * softplus(logits)


class BinaryCrossEntropy(ScoreLoss):
    """Cross-entropy of a sigmoid for each output. Shapes: output (batch, ..., labels), or 1 for two classes.

    It also takes regression targets from 0 to 1, such as an autoencoder's pixels.
    """

    accepts = (*CLASSIFYING, "values")
    known_as = ("bce", "bce_loss", "bce_with_logits", "bce_with_logits_loss")

    label_smoothing: UnitInterval = 0.0
    """Moves each target this share of the way to 0.5."""
    pos_weight: PositiveFloat | ByClass | None = None
    """The weight of a yes against a no: one number, a list with one for each output, or a map by name."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        truth = batch.truth().astype("float32")
        if self.label_smoothing:
            truth = self._smoothed(batch, truth, self.label_smoothing, 2)
        weight = 1.0 if self.pos_weight is None else self._by_class("pos_weight", batch)
        return batch.average(_binary_cross_entropy(batch.output, truth, weight))


class Focal(ScoreLoss):
    """Cross-entropy times (1 - p)^gamma, where p is the probability given to the right answer.

    Shapes: output (batch, ..., classes). Multi-label targets and a lone output go through sigmoids.
    """

    known_as = ("focal_loss", "sigmoid_focal_loss", "categorical_focal_crossentropy")

    gamma: NonNegativeFloat = 2.0
    """How much less the easy samples count. With 0 they count in full."""
    alpha: UnitInterval | None = None
    """With sigmoids: the weight of a yes, while a no weighs 1 - alpha."""
    class_weights: ByClass | None = None
    """With a softmax: a factor for each class, as a list or a map by name."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        truth, logits = batch.truth(), batch.output
        right, wrong = ("alpha", "class_weights") if batch.independent else ("class_weights", "alpha")
        if getattr(self, wrong) is not None:
            link = "sigmoids" if batch.independent else "a softmax"
            raise self.error(f"these outputs go through {link}, so use '{right}' instead.", wrong)
        if batch.independent:
            truth = truth.astype("float32")
            missed = truth * sigmoid(-logits) + (1 - truth) * sigmoid(logits)
            costs = _binary_cross_entropy(logits, truth) * self._focus(missed)
            if self.alpha is not None:
                costs = costs * (self.alpha * truth + (1 - self.alpha) * (1 - truth))
            return batch.average(costs)
        log_shares = log_softmax(logits)
        costs = -log_shares * self._focus(1 - exp(log_shares))
        if self.class_weights is not None:
            costs = costs * self._by_class("class_weights", batch)
        return batch.average(_times(truth, costs).sum(-1))

    def _focus(self, missed: Tensor) -> Tensor:
        # Below a gamma of 1, the power's slope at zero is infinite.
        return maximum(missed, 1e-12) ** self.gamma


class Hinge(ScoreLoss):
    """max(0, margin - right score + other score), summed over the other classes and divided by all.

    Shapes: output (batch, ..., classes). For multi-label targets and a lone output it is the mean of
    max(0, margin - y * score), with y = ±1. It gives no probabilities.
    """

    accepts = ("classes", "multi_label")
    gives_probabilities = False
    known_as = ("hinge_loss", "multi_margin", "multi_margin_loss", "squared_hinge", "categorical_hinge")

    margin: PositiveFloat = 1.0
    """The lead at which an answer costs nothing."""
    squared: bool = False
    """Whether each shortfall is squared."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        truth, scores = batch.truth() > 0, batch.output
        if batch.independent:
            shortfall = relu(self.margin - where(truth, scores, -scores))
        else:
            right = where(truth, scores, 0).sum(-1, keepdims=True)
            shortfall = where(truth, 0, relu(self.margin - right + scores))
        return batch.average(shortfall**2 if self.squared else shortfall)


class Dice(ScoreLoss):
    """1 - (2 Σ p·t + smooth) / (Σ p + Σ t + smooth), of probabilities p and targets t.

    Shapes: output (batch, ..., classes). The sums run over a sample's positions, and the result is the mean
    over samples and classes. Where a sample has no positions, they run over its classes.
    """

    known_as = ("dice_loss", "soft_dice")

    smooth: PositiveFloat = 1.0
    """Makes a class that is neither present nor predicted cost nothing."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        truth, weight = batch.truth(), batch.weight
        shares = sigmoid(batch.output) if batch.independent else softmax(batch.output)
        overlap, size = shares * truth, shares + truth
        if weight is not None and weight.ndim > 1:
            overlap, size = batch.weighted(overlap), batch.weighted(size)
            batch = replace(batch, weight=weight.max(range(1, weight.ndim)))
        axes = range(1, max(2, shares.ndim - 1))
        return batch.average(1 - (2 * overlap.sum(axes) + self.smooth) / (size.sum(axes) + self.smooth))
