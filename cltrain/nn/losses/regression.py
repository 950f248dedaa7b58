"""Losses of numbers. They see the targets standardised."""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from cltrain.engine import Tensor, maximum, where
from cltrain.nn.batch import Batch
from cltrain.nn.losses.base import Loss
from cltrain.spec.options import Also

Level = Annotated[float, Field(gt=0, lt=1)]


class RegressionLoss(Loss, abstract=True):
    accepts = ("values",)

    @abstractmethod
    def cost(self, error: Tensor) -> Tensor:
        """Of each difference between output and target."""

    def build(self, batch: Batch) -> dict[str, Tensor]:
        return batch.average(self.cost(batch.output - batch.target))


class MeanSquaredError(RegressionLoss, name="mse"):
    """The mean of (output - target)², on standardised targets. Shapes: both alike."""

    known_as = ("mean_squared_error", "mse_loss", "l2")

    def cost(self, error: Tensor) -> Tensor:
        return error * error


class L1(RegressionLoss):
    """The mean of |output - target|, on standardised targets. Shapes: both alike."""

    known_as = ("mae", "mean_absolute_error", "l1_loss")

    def cost(self, error: Tensor) -> Tensor:
        return abs(error)


class Huber(RegressionLoss):
    """Half the squared error up to `delta`, then linear, on standardised targets. Shapes: both alike."""

    known_as = ("huber_loss", "smooth_l1", "smooth_l1_loss")

    delta: PositiveFloat = 1.0
    """Where it turns linear, in standard deviations of the target."""

    def cost(self, error: Tensor) -> Tensor:
        size = abs(error)
        return where(size < self.delta, 0.5 * error * error, self.delta * (size - 0.5 * self.delta))


class Quantile(Loss):
    """The pinball loss, on standardised targets. It gives prediction intervals.

    Shapes: the output's last axis holds all targets at the lowest quantile, then all at the next.
    """

    accepts = ("values",)
    known_as = ("pinball", "pinball_loss", "quantile_loss")

    quantiles: Annotated[tuple[Level, ...], Field(min_length=1, max_length=19), Also(Level)] = (0.1, 0.5, 0.9)
    """One, or several with 0.5 among them. The default gives an 80% interval around the median."""

    @field_validator("quantiles", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("quantiles")
    @classmethod
    def _around_the_median(cls, quantiles: tuple[float, ...]) -> tuple[float, ...]:
        if len(set(quantiles)) > 1 and 0.5 not in quantiles:
            raise ValueError("expected 0.5 among them, since the median is the prediction. Add it.")
        return tuple(sorted(set(quantiles)))

    def build(self, batch: Batch) -> dict[str, Tensor]:
        *outer, width = batch.target.shape
        error = batch.target[..., None, :] - batch.output.reshape(*outer, len(self.quantiles), width)
        levels = np.array(self.quantiles)[:, None]
        return batch.average(maximum(error * levels, error * (levels - 1)))
