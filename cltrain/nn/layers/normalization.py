"""Normalisation layers."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveFloat

from cltrain.engine import Tensor, batch_norm, full, sqrt
from cltrain.nn.initializers import ones, zeros
from cltrain.nn.layer import Layer, Scope
from cltrain.nn.layers.core import INFERRED


class BatchNorm(Layer):
    """Normalises each channel: by the batch's statistics in training, else by their moving averages."""

    known_as = ("batch_normalization", "batch_norm1d", "batch_norm2d", "bn")
    hints: ClassVar = {
        "eps": "epsilon",
        "num_features": INFERRED,
        "affine": "Use 'center' and 'scale'.",
        "axis": "The last axis is always the one that is normalised: remove it.",
    }

    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The share of the moving statistics that each step keeps."""
    epsilon: PositiveFloat = 1e-5
    center: bool = True
    scale: bool = True

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if self.momentum < 0.5:
            scope.warn(
                f"momentum is the share of the old statistics that is kept. For PyTorch's "
                f"{self.momentum:g}, write {1 - self.momentum:g}."
            )
        x = x if x.ndim > 1 else x[:, None]
        shape = x.shape[-1:]
        gamma = scope.weight("gamma", shape, ones) if self.scale else full(shape, 1)
        beta = scope.weight("beta", shape, zeros) if self.center else full(shape, 0)
        moving_mean = scope.weight("moving_mean", shape, zeros, trainable=False)
        moving_variance = scope.weight("moving_variance", shape, ones, trainable=False)
        if not scope.training or scope.frozen:
            return (x - moving_mean) * (gamma / sqrt(moving_variance + self.epsilon)) + beta
        y, mean, variance = batch_norm(x, gamma, beta, self.epsilon)
        count, rate = x.size // shape[0], 1 - self.momentum
        unbiased = count / max(count - 1, 1)
        scope.update("moving_mean", moving_mean * self.momentum + mean * rate)
        scope.update("moving_variance", moving_variance * self.momentum + variance * (rate * unbiased))
        return y
