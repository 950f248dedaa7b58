"""One class for each sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np

from cltrain.data.description import Reading, Target
from cltrain.data.features.base import one_hot
from cltrain.data.samples import Arrays
from cltrain.engine import Tensor, concat, equal, exp, sigmoid, softmax, where
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import ShapeError
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.batch import KIND_NAMES, TargetInfo
from cltrain.nn.losses.classification import BinaryCrossEntropy, CrossEntropy, ScoreLoss, SoftmaxLoss
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.metrics.classification import Accuracy
from cltrain.nn.metrics.ranking import Auc
from cltrain.spec.options import Fitted
from cltrain.spec.problems import suggest
from cltrain.tasks.base import LINEAR, Baseline, Columns, Probability, Proposal, Task, logits, on_host
from cltrain.tasks.class_scores import IGNORED, ClassCounts
from cltrain.tasks.classification.report import report
from cltrain.tasks.linear import logistic
from cltrain.tasks.sections import Section

_RAREST = 1e-7


def log_odds(shares: Array) -> Array:
    shares = shares.clip(_RAREST, 1 - _RAREST)
    return np.log(shares / (1 - shares))


class Classification(Task):
    """Predicts one of several classes. The head gives a score for each, or one score for two classes."""

    reads: ClassVar[Reading] = "classification"
    known_as: ClassVar[tuple[str, ...]] = ("classify", "binary", "multiclass")

    offsets: Fitted[tuple[float, ...]] = ()
    """Training adds them to the logits, so that those stay true to the data's own shares of the classes."""
    threshold: Fitted[float | None] = None

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return True

    @property
    def ignored(self) -> int | None:
        """The data's number for the class that has no output, and counts in no loss or metric."""
        target = self.target
        ignoring = [
            (loss, loss.ignore) for loss in self.losses if isinstance(loss, ScoreLoss) and loss.ignore
        ]
        ignored = target.ignored or next((name for _, name in ignoring), None)
        for loss, name in ignoring:
            if target.target_kind != "classes":
                raise loss.error(
                    f"{KIND_NAMES[target.target_kind]} have no class to ignore. Remove it.", "ignore"
                )
            if name not in target.classes:
                advice = suggest(name, target.classes[:30], "classes")
                raise loss.error(f"the data has no class '{name}'. {advice}", "ignore")
            if name != ignored:
                other = "the source" if target.ignored else "another loss"
                raise loss.error(f"{other} ignores '{ignored}', and all share one class.", "ignore")
            if len(target.classes) < 3:
                raise loss.error(f"without '{name}' only one class is left. Remove it.", "ignore")
        return None if ignored is None else target.classes.index(ignored)

    @property
    def about(self) -> TargetInfo:
        classes, ignored = self.target.classes, self.ignored
        classes = classes if ignored is None else classes[:ignored] + classes[ignored + 1 :]
        one_vs_rest = any(isinstance(loss, BinaryCrossEntropy) for loss in self.losses)
        return TargetInfo(self.target.target_kind, classes, one_vs_rest)

    @property
    def is_binary(self) -> bool:
        return self.about.kind != "multi_label" and len(self.about.classes) == 2

    @property
    def has_sigmoids(self) -> bool:
        return self.about.kind == "multi_label" or self.about.one_vs_rest or self.shape[-1] == 1

    @property
    def width(self) -> int:
        return 1 if self.is_binary and self.about.one_vs_rest else len(self.about.classes)

    def default_loss(self) -> Loss:
        return BinaryCrossEntropy() if self.is_binary and self.shape[-1:] == (1,) else CrossEntropy()

    def default_metrics(self) -> list[Metric]:
        return [Accuracy(), Auc()] if self.is_binary else [Accuracy()]

    def unfit_reason(self, component: Loss | Metric) -> str | None:
        if reason := super().unfit_reason(component):
            return reason
        if isinstance(component, PairLoss) and self.target.positions:
            return f"it needs one class for each sample, but the targets are {self.target.summary()}."
        if isinstance(component, SoftmaxLoss) and self.about.one_vs_rest:
            return "it cannot share its outputs with binary_cross_entropy. Keep one of the two."
        return None

    def fit(self, output: Tensor) -> Self:
        positions, ending, kind = self.target.positions, self.final_activation, self.about.kind
        lone = self.is_binary and self.shape == (*positions, 1)
        needs_softmax = any(isinstance(loss, SoftmaxLoss) for loss in self.losses)
        if self.shape != (*positions, len(self.about.classes)) and (needs_softmax or not lone):
            meaning = f"a score for each {'label' if kind == 'multi_label' else 'class'}"
            advice = "Give it $outputs, or use 'loss: binary_cross_entropy' with one output" if lone else ""
            self.expect_shape((*positions, self.width), meaning, advice)
        # A loss takes the place of the activation that it has inside, but of no other.
        scoring = [loss for loss in self.losses if isinstance(loss, ScoreLoss)]
        if scoring and ending and (ending == "sigmoid") != self.has_sigmoids:
            reading = "each through a sigmoid" if self.has_sigmoids else "through one softmax"
            other = "cross_entropy" if self.has_sigmoids else "binary_cross_entropy"
            advice = "" if kind == "multi_label" else f", or use 'loss: {other}'"
            raise ShapeError(
                f"the model ends in {ending}, but {scoring[0].type_name} reads these outputs {reading}. "
                f"Remove the {ending}{advice}."
            )
        return self

    def prepare(self, batch: Batch) -> Batch:
        if (ignored := self.ignored) is None:
            return super().prepare(batch)
        weight = batch.weighted(~equal(batch.target, ignored))
        return replace(
            batch, target=where(batch.target > ignored, batch.target - 1, batch.target), weight=weight
        )

    def resampled(self, targets: Array, drawn: Array) -> Self:
        if not self.gives_probabilities:
            return self
        own, met = (self._logits_of(self._shares(each)) for each in (targets, drawn))
        return self.model_copy(update={"offsets": tuple((met - own).tolist())})

    def for_loss(self, batch: Batch, loss: Loss) -> Batch:
        is_offset = self.offsets and loss.takes_logits
        return (
            replace(batch, output=self.scores(batch.output)) if is_offset else super().for_loss(batch, loss)
        )

    def scores(self, output: Tensor) -> Tensor:
        return logits(output) + np.array(self.offsets) if self.offsets else logits(output)

    @property
    def gives_probabilities(self) -> bool:
        return any(isinstance(loss, ScoreLoss) and loss.gives_probabilities for loss in self.losses)

    def probabilities(self, prediction: Tensor) -> Tensor | None:
        if self.final_activation and any(isinstance(loss, ScoreLoss) for loss in self.losses):
            shares = exp(prediction) if self.final_activation == "log_softmax" else prediction
        elif self.gives_probabilities:
            shares = sigmoid(prediction) if self.has_sigmoids else softmax(prediction)
        else:
            return None
        return concat([1 - shares, shares], -1) if self.is_binary and self.shape[-1] == 1 else shares

    def class_scores(self, predictions: Array) -> Array:
        """One for each class, of which the highest wins: probabilities, if the loss gives any."""
        if (shares := on_host(self.probabilities, predictions)) is not None:
            return shares
        return predictions if self.shape[-1] > 1 else np.concatenate([-predictions, predictions], -1)

    def columns(self, predictions: Array) -> Columns:
        shares = on_host(self.probabilities, predictions)
        # Probabilities round to 1, and then tie.
        chosen = (predictions if self.shape[-1] > 1 else self.class_scores(predictions)).argmax(-1)
        if self.threshold is not None and shares is not None:
            chosen = (shares[:, 1] >= self.threshold).astype(int)
        own = (
            [None] * len(chosen)
            if shares is None
            else map(Probability, shares[np.arange(len(chosen)), chosen])
        )
        return {"prediction": np.array(self.about.classes)[chosen].tolist(), "probability": [*own]}

    def with_threshold(self, threshold: float) -> Self:
        """Of two classes, it is for the second."""
        takes_one = self.gives_probabilities and (self.is_binary or self.about.kind == "multi_label")
        return self.model_copy(update={"threshold": threshold}) if takes_one else self

    def probability_columns(self, predictions: Array) -> Columns:
        shares = on_host(self.probabilities, predictions)
        named = zip(self.about.classes, () if shares is None else shares.T, strict=False)
        return {f"p_{name}": [*map(Probability, column)] for name, column in named}

    def answers(self, targets: Array) -> Array:
        """Each target's place among the classes that have an output, or IGNORED."""
        if self.target.soft:
            return targets.argmax(-1)
        labels, ignored = targets.astype(np.int32), self.ignored
        return (
            labels if ignored is None else np.where(labels == ignored, IGNORED, labels - (labels > ignored))
        )

    def class_counts(self) -> ClassCounts | None:
        return ClassCounts(self.about.classes, self.answers)

    def _shares(self, targets: Array) -> Array:
        width = len(self.about.classes)
        if self.about.kind != "classes":
            return targets.reshape(-1, width).mean(0, dtype=np.float64)
        labels = self.answers(targets)
        return np.bincount(labels[labels != IGNORED], minlength=width) / max((labels != IGNORED).sum(), 1)

    def _logits_of(self, shares: Array) -> Array:
        return (
            log_odds(shares)[-self.shape[-1] :] if self.has_sigmoids else np.log(np.maximum(shares, _RAREST))
        )

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        shares = self._shares(train)
        name = f"always predicts the commonest class, '{self.about.classes[shares.argmax()][:60]}'"
        return Baseline(name, self._logits_of(shares), self._logits_of(shares))

    def linear_baseline(self, terms: Array, train: Array) -> Callable[[Array], Baseline] | None:
        if self.about.kind == "classes":
            labels = self.answers(train)
            terms, train = (
                terms[labels != IGNORED],
                one_hot(labels[labels != IGNORED], len(self.about.classes)),
            )
        weights = logistic(terms, train[:, -self.shape[-1] :], "sigmoid" if self.has_sigmoids else "softmax")
        return lambda new: Baseline(LINEAR, new @ weights, new @ weights)

    def propose(self) -> Proposal:
        return Proposal(
            "a score for each class", image_loss="{cross_entropy: {label_smoothing: 0.1}}", is_invariant=True
        )

    def report(self, scores: Array, targets: Array) -> list[Section]:
        activation: Literal["sigmoid", "softmax"] = "sigmoid" if self.about.one_vs_rest else "softmax"
        return report(
            self.about.classes,
            scores,
            self.answers(targets),
            activation if self.gives_probabilities else None,
        )
