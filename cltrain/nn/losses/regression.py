"""Losses of numbers. They see the targets standardised."""

from abc import abstractmethod

from pydantic import PositiveFloat

from cltrain.engine import Tensor, where
from cltrain.nn.batch import Batch
from cltrain.nn.losses.base import Loss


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
