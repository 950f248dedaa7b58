"""The losses and metrics of an experiment, as one. It is given the network's outputs and raw targets."""

import copy
import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol, Self

from cltrain.engine import Tensor, concat, equal, exp, sigmoid, softmax, where
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import Batch
from cltrain.nn.distances import unit_length
from cltrain.nn.losses import Loss
from cltrain.nn.losses.classification import ScoreLoss
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.metrics import Metric
from cltrain.nn.targets import Targets


def _behind_reshapes(output: Tensor) -> Tensor:
    while output.op in ("reshape", "roundable"):
        output = output.inputs[0]
    return output


def final_activation(output: Tensor) -> str | None:
    """The sigmoid, or the softmax or log_softmax over the last axis, that gave this output."""
    node = _behind_reshapes(output)
    name = node.attrs["name"] if node.op == "composite" else None
    if name in ("softmax", "log_softmax"):
        over_last = node.attrs["axis"] == node.ndim - 1 and node.shape[-1] == output.shape[-1]
        return name if over_last else None
    return name if name == "sigmoid" else None


def _logits(output: Tensor) -> Tensor:
    """The output before a final activation that a loss would apply again."""
    return _behind_reshapes(output).inputs[1].reshape(*output.shape) if final_activation(output) else output


def _prefixed(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{owner}.{key}": value for owner, sums in parts.items() for key, value in sums.items()}


def _added(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {key: functools.reduce(operator.add, (part[key] for part in parts)) for key in parts[0]}


def _of(owner: str, totals: Mapping[str, Array]) -> dict[str, Array]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): value for key, value in totals.items() if key.startswith(prefix)}


class Spread(Protocol):
    """How to reach the parts of a batch that other ranks hold."""

    def joined(self, values: Tensor) -> Tensor: ...

    def counted(self, count: Tensor) -> Tensor: ...


class Objective:
    _spread: Spread | None = None

    def __init__(
        self,
        losses: Sequence[Loss],
        metrics: Sequence[Metric],
        ends_in: str | None = None,
        targets: Targets | None = None,
    ):
        """`ends_in` is the `final_activation` of the model."""
        self._ends_in = ends_in
        self.losses = list(losses)
        self.metrics = list(metrics)
        self.targets = targets or Targets()
        self.compares_samples = any(isinstance(loss, PairLoss) for loss in losses)
        self.embeds = self.compares_samples and all(isinstance(loss, PairLoss) for loss in losses)
        """Whether the outputs are embeddings, and no class scores."""
        self.directions = {
            "loss": "min",
            **{("val_" if each.keeps_rows else "") + each.label: each.direction for each in metrics},
        }
        """Which way is better. The names of what training does not measure start with `val_`."""

    def across(self, spread: Spread | None) -> Self:
        """For a rank's share of each batch: the ranks' gradients add up to those of the whole batch."""
        shared = copy.copy(self)
        shared._spread = spread
        return shared

    def loss(self, *batches: Batch) -> Tensor:
        """The scalar to minimise, over all the batches. A loss that finds nothing to count is 0."""
        by_loss = map(_added, zip(*map(self._loss_sums, batches), strict=True))
        terms = []
        for loss, sums in zip(self.losses, by_loss, strict=True):
            count = sums["count"]
            if self._spread and not isinstance(loss, PairLoss):
                count = self._spread.counted(count)
            terms.append(sums["total"] * (loss.loss_weight / where(count > 0, count, 1)))
        return functools.reduce(operator.add, terms)

    def sums(self, *batches: Batch) -> dict[str, Tensor]:
        """What to add up over batches and hand to `results`."""
        return _added([self._sums(batch) for batch in batches])

    def _sums(self, batch: Batch) -> dict[str, Tensor]:
        losses = {f"loss{i}": sums for i, sums in enumerate(self._loss_sums(batch))}
        return _prefixed(losses | self._measure(batch, rows=False))

    def rows(self, batch: Batch) -> dict[str, Tensor]:
        """What to join along axis 0 over batches and hand to `results`."""
        return _prefixed(self._measure(batch, rows=True))

    def results(self, totals: Mapping[str, Array]) -> dict[str, float]:
        """The loss and the metrics; of those that keep rows, only if their rows are among the totals."""
        total = sum(
            loss.loss_weight * loss.result(_of(f"loss{i}", totals)) for i, loss in enumerate(self.losses)
        )
        measured = ((metric, _of(metric.label, totals)) for metric in self.metrics)
        return {"loss": total, **{metric.label: metric.result(sums) for metric, sums in measured if sums}}

    def idle_losses(self, totals: Mapping[str, Array]) -> list[Loss]:
        """Those that found nothing to count."""
        return [loss for i, loss in enumerate(self.losses) if not _of(f"loss{i}", totals)["count"]]

    def prediction(self, output: Tensor) -> Tensor:
        """What users get for the network's output: for regression, values in the target's units."""
        return self.targets.units.to_target(self._activated(output))

    def probabilities(self, output: Tensor) -> Tensor | None:
        """One for each class or label; None if no loss gives any."""
        scoring = [loss for loss in self.losses if isinstance(loss, ScoreLoss)]
        if self.targets.kind == "values" or not scoring:
            return None
        if self._ends_in:
            shares = exp(output) if self._ends_in == "log_softmax" else output
        elif any(loss.gives_probabilities for loss in scoring):
            independent = Batch(output, output, about=self.targets).independent
            shares = sigmoid(output) if independent else softmax(output)
        else:
            return None
        stands_for_two = output.shape[-1] == 1 and self.targets.kind != "multi_label"
        return concat([1 - shares, shares], -1) if stands_for_two else shares

    def comparable(self, embeddings: Tensor) -> Tensor:
        """The embeddings, such that Euclidean distances rank them as the loss does."""
        by_angle = self.embeds and all(getattr(loss, "by_angle", False) for loss in self.losses)
        return unit_length(embeddings) if by_angle else embeddings

    def judged(self, output: Tensor) -> Tensor:
        """What metrics see: logits, comparable embeddings, or values in the target's units."""
        if self.targets.kind == "values":
            return self.prediction(output)
        return self.comparable(output) if self.embeds else _logits(output)

    def _activated(self, output: Tensor) -> Tensor:
        """Regression under a loss of logits has a sigmoid at its end, written or not."""
        squashed = self.targets.kind == "values" and any(loss.takes_logits for loss in self.losses)
        return sigmoid(output) if squashed and not self._ends_in else output

    def _described(self, batch: Batch) -> Batch:
        target, weight, ignored = batch.target, batch.weight, self.targets.ignored
        if self.targets.kind != "classes":
            target = target.astype("float32")
        elif ignored is not None:
            weight = batch.weighted(~equal(target, ignored))
            target = where(target > ignored, target - 1, target)
        return Batch(batch.output, target, weight, self.targets)

    def _loss_sums(self, batch: Batch) -> list[dict[str, Tensor]]:
        batch = self._described(batch)
        batch = replace(batch, target=self.targets.units.to_output(batch.target))
        return [loss.build(self._as_seen_by(loss, batch)) for loss in self.losses]

    def _as_seen_by(self, loss: Loss, batch: Batch) -> Batch:
        batch = replace(batch, output=(_logits if loss.takes_logits else self._activated)(batch.output))
        if self._spread is None or not isinstance(loss, PairLoss):
            return batch
        # Every rank then has the whole total and count, and adding those up leaves their ratio as it is.
        joined = self._spread.joined
        weight = None if batch.weight is None else joined(batch.weight)
        return Batch(joined(batch.output), joined(batch.target), weight, batch.about)

    def _measure(self, batch: Batch, rows: bool) -> dict[str, dict[str, Tensor]]:
        batch = replace(self._described(batch), output=self.judged(batch.output))
        return {metric.label: metric.build(batch) for metric in self.metrics if metric.keeps_rows == rows}
