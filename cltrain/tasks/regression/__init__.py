"""Numbers for each sample, or for each of its positions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from cltrain.data.description import Target
from cltrain.data.samples import Arrays
from cltrain.data.targets.arrays import measure_targets
from cltrain.engine import Tensor, sigmoid
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import ShapeError
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.batch import TargetInfo
from cltrain.nn.losses.classification import ScoreLoss
from cltrain.nn.losses.regression import MeanSquaredError
from cltrain.nn.metrics.regression import R2, Mae, Rmse
from cltrain.spec.options import Fitted
from cltrain.tasks.base import LINEAR, Baseline, Task, logits
from cltrain.tasks.classification import log_odds
from cltrain.tasks.linear import ridge
from cltrain.tasks.regression.report import report
from cltrain.tasks.regression.units import Units, choose_units, output_range
from cltrain.tasks.sections import Section

_NO_CLASSES = "regression targets have no class to ignore. Remove 'ignore'."


class Regression(Task):
    """Predicts numbers. The loss sees them standardised; metrics and predictions keep the target's units."""

    known_as: ClassVar[tuple[str, ...]] = ("regress",)

    units: Fitted[Units] = Units()

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return True

    def default_loss(self) -> Loss:
        return MeanSquaredError()

    def default_metrics(self) -> list[Metric]:
        return [Rmse()] if self.target.target_is_input else [Rmse(), Mae(), R2()]

    def unfit_reason(self, component: Loss | Metric) -> str | None:
        ignores = isinstance(component, ScoreLoss) and component.ignore
        return super().unfit_reason(component) or (ignores and _NO_CLASSES) or None

    def fit(self, output: Tensor) -> Self:
        super().fit(output)
        squashing = self._squashing_loss
        if squashing and self.final_activation not in (None, "sigmoid"):
            raise ShapeError(
                f"{squashing.type_name} reads the outputs through a sigmoid. Remove the last layer."
            )
        try:
            units = choose_units(self.target, (0, 1) if squashing else output_range(output))
        except ValueError as failure:
            if squashing:
                raise squashing.error(f"it {failure} Use mse.") from None
            raise ShapeError(f"the model {failure} Remove its last activation.") from None
        return self.model_copy(update={"units": units})

    @property
    def about(self) -> TargetInfo:
        return TargetInfo("values", mean=self.target.statistics.mean if self.target.statistics else (0.0,))

    @property
    def _squashing_loss(self) -> Loss | None:
        return next((loss for loss in self.losses if loss.takes_logits), None)

    def _activated(self, output: Tensor) -> Tensor:
        """Under a loss of logits there is a sigmoid at the end, written or not."""
        return sigmoid(output) if self._squashing_loss and not self.final_activation else output

    def for_loss(self, batch: Batch, loss: Loss) -> Batch:
        output = logits(batch.output) if loss.takes_logits else self._activated(batch.output)
        return replace(batch, output=output, target=self.units.to_output(batch.target))

    def predict(self, output: Tensor) -> Tensor:
        return self.units.to_target(self._activated(output))

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        name = f"always predicts the mean {'sample' if self.target.target_is_input else 'target'}"
        return self._predicting(name, train.mean(0, dtype=np.float64))

    def linear_baseline(self, terms: Array, train: Array) -> Callable[[Array], Baseline] | None:
        mean = train.mean(0, dtype=np.float64)
        weights = ridge(terms, train - mean)
        return lambda new: self._predicting(LINEAR, mean + new @ weights)

    def _predicting(self, name: str, values: Array) -> Baseline:
        output = (values - self.units.offset) / self.units.scale
        return Baseline(name, values, log_odds(output) if self._squashing_loss else output)

    def recentring(self, train: Array) -> Array | None:
        measured = self.target.statistics
        if not measured or self.units.offset[: len(measured.mean)] != measured.mean:
            return None
        return np.resize((np.array(measure_targets(train).mean) - measured.mean) / measured.std, self.width)

    def beats(self, scores: Mapping[str, float], baseline: Mapping[str, float], samples: int) -> bool:
        """With an R² of 0 it is no better than a constant, even where the training mean is a poor one."""
        return super().beats(scores, baseline, samples) and not scores.get("r2", 1) <= 0

    def report(self, scores: Array, targets: Array) -> list[Section]:
        scores, targets = map(self.target.from_stored, (scores, targets))
        return report(self.target.columns, scores, targets, self.target.target_is_input)
