"""Numbers with prediction intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from cltrain.data.description import Target
from cltrain.data.samples import Arrays
from cltrain.engine import Tensor, concat, maximum, minimum
from cltrain.engine.graph.dtypes import Array
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.losses.regression import Quantile
from cltrain.nn.metrics.regression import Coverage
from cltrain.tasks import sections as s
from cltrain.tasks.base import LINEAR, Baseline, Columns, Proposal, shortest
from cltrain.tasks.linear import ridge
from cltrain.tasks.regression import Regression
from cltrain.tasks.regression.units import Units


class QuantileRegression(Regression):
    """Predicts numbers with an interval around each. The `quantile` loss says which quantiles.

    The last axis holds all targets at the lowest quantile, then all at the next. Metrics see the median.
    """

    known_as: ClassVar[tuple[str, ...]] = ("quantile", "quantiles", "intervals", "prediction_intervals")

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return any(isinstance(loss, Quantile) for loss in losses)

    @property
    def quantiles(self) -> tuple[float, ...]:
        return next((loss for loss in self.losses if isinstance(loss, Quantile)), Quantile()).quantiles

    @property
    def width(self) -> int:
        return super().width * len(self.quantiles)

    def default_loss(self) -> Loss:
        return Quantile()

    def default_metrics(self) -> list[Metric]:
        return [*super().default_metrics(), *[Coverage()] * (len(self.quantiles) > 1)]

    def unfit_reason(self, component: Loss | Metric) -> str | None:
        if isinstance(component, Quantile) and component.quantiles != self.quantiles:
            return "an earlier loss has other quantiles. List them all in one."
        if isinstance(component, Quantile) and self.target.shift[1:] and self.quantiles[1:]:
            return "these targets have too many digits to share a head. Give each its own."
        if isinstance(component, Loss) and (
            component.takes_logits or not self.suits(self.target, self.losses)
        ):
            return f"the task {self.type_name} trains with the loss 'quantile'."
        return super().unfit_reason(component)

    def fit(self, output: Tensor) -> Self:
        units = super().fit(output).units
        repeated = (tuple(np.resize(each, self.width).tolist()) for each in (units.offset, units.scale))
        return self.model_copy(update={"units": Units(*repeated)})

    @property
    def _median(self) -> slice:
        first = (self.quantiles.index(0.5) if self.quantiles[1:] else 0) * self.target.outputs
        return slice(first, first + self.target.outputs)

    def for_loss(self, batch: Batch, loss: Loss) -> Batch:
        output = batch.output if isinstance(loss, Quantile) else batch.output[..., self._median]
        units = Units(self.units.offset[: self.target.outputs], self.units.scale[: self.target.outputs])
        return replace(batch, output=output, target=units.to_output(batch.target))

    def for_metric(self, batch: Batch, metric: Metric) -> Batch:
        return (
            batch if isinstance(metric, Coverage) else replace(batch, output=batch.output[..., self._median])
        )

    def predict(self, output: Tensor) -> Tensor:
        """Sorted, since a network may let its quantiles cross."""
        size = self.target.outputs
        parts = [output[..., start : start + size] for start in range(0, output.shape[-1], size)]
        for end in range(len(parts) - 1, 0, -1):
            for i in range(end):
                parts[i : i + 2] = minimum(parts[i], parts[i + 1]), maximum(parts[i], parts[i + 1])
        return self.units.to_target(concat(parts, -1))

    def _names(self) -> list[str]:
        """In the output's order. The median has the target's own name."""
        marks = [f"_p{100 * q:g}" * (q != 0.5 and len(self.quantiles) > 1) for q in self.quantiles]
        return [name + mark for mark in marks for name in self.target.columns]

    def columns(self, predictions: Array) -> Columns:
        names, own = self._names(), self.target.columns
        order = sorted(range(len(names)), key=lambda i: (i % len(own), names[i] not in own))
        return {names[i]: shortest(predictions[:, i]) for i in order}

    def metadata(self) -> dict[str, Sequence[str]]:
        return {"columns": self._names()}

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        values = np.concatenate(np.quantile(train, self.quantiles, axis=0), -1)
        name = "always predicts the same quantiles, those of the training targets"
        return self._predicting(name, values)

    def linear_baseline(self, terms: Array, train: Array) -> Callable[[Array], Baseline] | None:
        """Its intervals all have one width, that of the training residuals."""
        centred = train - (mean := train.mean(0, dtype=np.float64))
        weights = ridge(terms, centred)
        offsets = mean + np.quantile(centred - terms @ weights, self.quantiles, axis=0)
        return lambda new: self._predicting(LINEAR, np.hstack([new @ weights + each for each in offsets]))

    def propose(self) -> Proposal:
        return Proposal("the 10%, 50% and 90% quantiles of each target")

    def report(self, scores: Array, targets: Array) -> list[s.Section]:
        parts = zip(self.quantiles, np.split(scores, len(self.quantiles), -1), strict=True)
        rows: list[list[s.Cell]] = [
            [f"p{100 * q:g}", s.Share(q), s.Share(float((targets <= x).mean()))] for q, x in parts
        ]
        table = s.Table(["quantile", "expected below it", "found below it"], rows)
        note = "The intervals can be trusted if about as many true values lie below each quantile as it says."
        calibration = s.Section("Calibration", [note, table], narrow=True)
        return [calibration, *super().report(scores[..., self._median], targets)]
