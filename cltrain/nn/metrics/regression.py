"""Metrics of numbers, in the target's own units."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.batch import Batch, mean_of
from cltrain.nn.metrics.base import Metric


class Mae(Metric):
    """The mean absolute error over all targets, in their units."""

    accepts = ("values",)
    direction = "min"
    degree = 1
    known_as = ("mean_absolute_error", "l1")

    def build(self, batch: Batch) -> dict[str, Tensor]:
        return batch.average(abs(batch.output - batch.target))


class Mse(Metric):
    """The mean squared error over all targets, in their units squared."""

    accepts = ("values",)
    direction = "min"
    degree: ClassVar[int | None] = 2
    known_as = ("mean_squared_error",)

    def build(self, batch: Batch) -> dict[str, Tensor]:
        return batch.average((batch.output - batch.target) ** 2)


class Rmse(Mse):
    """The root of the mean squared error over all targets, in their units."""

    degree = 1
    known_as = ("root_mean_squared_error",)

    def result(self, sums: Mapping[str, Array]) -> float:
        return math.sqrt(mean_of(sums))


class R2(Metric):
    """1 - squared error / variance, averaged over the target columns.

    A column that does not vary scores 1 if it is met exactly, else 0.
    """

    accepts = ("values",)
    degree = 0
    known_as = ("r2_score", "r_squared")

    def build(self, batch: Batch) -> dict[str, Tensor]:
        centred = batch.target - np.array(batch.about.mean)
        return {
            "errors": batch.column_totals((batch.output - batch.target) ** 2),
            "sums": batch.column_totals(centred),
            "squares": batch.column_totals(centred**2),
            "count": batch.count(centred.shape[:-1]),
        }

    def result(self, sums: Mapping[str, Array]) -> float:
        if not sums["count"]:
            return math.nan
        errors, total, squares = (sums[name].astype(np.float64) for name in ("errors", "sums", "squares"))
        spread = squares - total**2 / float(sums["count"])
        varies = spread > 1e-6 * squares  # Less is what rounding leaves of a constant.
        return float(np.where(varies, 1 - errors / np.where(varies, spread, 1), errors == 0).mean())


class Coverage(Metric):
    """The share of the true values between the lowest and the highest quantile of the `quantile` loss."""

    accepts = ("values",)
    degree = 0
    known_as = ("picp", "interval_coverage")

    def build(self, batch: Batch) -> dict[str, Tensor]:
        width = batch.target.shape[-1]
        if batch.output.shape[-1] == width:
            raise self.error("it needs prediction intervals. Use 'loss: quantile', or remove it.")
        low, high = batch.output[..., :width], batch.output[..., -width:]
        return batch.average((low <= batch.target) & (batch.target <= high))
