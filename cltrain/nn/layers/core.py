"""Dense, flatten and dropout."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from cltrain.engine import Tensor, where
from cltrain.nn.initializers import glorot_uniform, zeros
from cltrain.nn.layer import Layer, Scope
from cltrain.nn.layers.activations import ActivationOption, activate

INFERRED = "Input sizes are inferred: remove it."


class Dense(Layer):
    """x @ kernel + bias. Shape: (batch, ..., features) -> (batch, ..., units)."""

    known_as = ("linear", "fully_connected", "fc")
    hints: ClassVar = {"out_features": "units", "bias": "use_bias"} | dict.fromkeys(
        ("in_features", "input_dim", "input_shape"), INFERRED
    )

    units: PositiveInt
    activation: ActivationOption = None
    use_bias: bool = True

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        x = x if x.ndim > 1 else x[:, None]
        y = x @ scope.weight("kernel", (x.shape[-1], self.units), glorot_uniform)
        if self.use_bias:
            y = y + scope.weight("bias", (self.units,), zeros)
        return activate(self.activation, scope, y)


class Flatten(Layer):
    """Shape: (batch, ...) -> (batch, features), in channels-last order."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], -1)


class Dropout(Layer):
    """In training, zeroes a random share of the values and scales up the rest to keep the mean."""

    hints: ClassVar = {"p": "rate", "seed": "The top-level 'seed' decides all random numbers."}

    rate: Annotated[float, Field(ge=0, lt=1)]

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if not scope.training or not self.rate:
            return x
        return where(scope.uniform(x.shape) >= self.rate, x * (1 / (1 - self.rate)), 0)
