"""The losses and metrics of an experiment, as one."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cltrain.engine import Tensor, where
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import Batch
from cltrain.nn.losses import Loss
from cltrain.nn.metrics import Metric, mean_of


def final_activation(output: Tensor) -> str | None:
    return output.attrs["name"] if output.op == "composite" else None


def _logits(loss: Loss, output: Tensor) -> Tensor:
    """The output before a final activation that the loss would apply again."""
    return output.inputs[1] if loss.link and final_activation(output) == loss.link else output


class Objective:
    def __init__(self, losses: Sequence[Loss], metrics: Sequence[Metric], ends_in: str | None = None):
        """`ends_in` is the `final_activation` of the model."""
        self._ends_in = ends_in
        self.losses = list(losses)
        self.metrics = list(metrics)
        self.directions = {"loss": "min", **{metric.label: metric.direction for metric in metrics}}

    def loss(self, batch: Batch) -> Tensor:
        """The scalar to minimise. A loss that finds nothing to count is 0."""
        terms = [
            sums["total"] * (loss.loss_weight / where(sums["count"] > 0, sums["count"], 1))
            for loss, sums in zip(self.losses, self._loss_sums(batch), strict=True)
        ]
        return functools.reduce(operator.add, terms)

    def sums(self, batch: Batch) -> dict[str, Tensor]:
        """What to add up over batches and hand to `results`."""
        parts = {f"loss{i}": sums for i, sums in enumerate(self._loss_sums(batch))}
        parts |= {metric.label: metric.build(batch) for metric in self.metrics}
        return {f"{owner}.{key}": value for owner, sums in parts.items() for key, value in sums.items()}

    def results(self, totals: Mapping[str, Array]) -> dict[str, float]:
        def of(owner: str) -> dict[str, Array]:
            prefix = f"{owner}."
            return {
                key.removeprefix(prefix): value for key, value in totals.items() if key.startswith(prefix)
            }

        total = sum(loss.loss_weight * mean_of(of(f"loss{i}")) for i, loss in enumerate(self.losses))
        return {"loss": total, **{metric.label: metric.result(of(metric.label)) for metric in self.metrics}}

    def probabilities(self, output: Tensor) -> Tensor | None:
        """Class probabilities for the model's output; None if no loss classifies."""
        if self._ends_in and self._ends_in in [loss.link for loss in self.losses]:
            return output
        found = (loss.probabilities(output) for loss in self.losses)
        return next((probabilities for probabilities in found if probabilities is not None), None)

    def _loss_sums(self, batch: Batch) -> list[dict[str, Tensor]]:
        return [loss.build(replace(batch, output=_logits(loss, batch.output))) for loss in self.losses]
