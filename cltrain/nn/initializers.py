"""Initial values of weights, as in Keras."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.spec.component import Component

Draw = Callable[[Shape, np.random.Generator], Array]
"""An initializer, or any function that does its work."""

_SEED = {"seed": "The top-level 'seed' decides all random numbers."}
_TRUNCATED_STDDEV = 0.87962566103423978  # Of the standard normal distribution, cut off at -2 and 2.


class Initializer(Component, kind="initializer"):
    """The values that a weight starts from."""

    hints: ClassVar = _SEED

    @abstractmethod
    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        """An array of this shape. Kernels are (*window, inputs, outputs)."""

    def in_groups(self, groups: int, inputs: int) -> Draw:
        """For a convolution whose filters come in groups, each of which sees so many channels."""
        return self


class Zeros(Initializer):
    """All 0."""

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        return np.zeros(shape)


class Ones(Initializer):
    """All 1."""

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        return np.ones(shape)


class Constant(Initializer):
    """One value throughout."""

    value: float = 0.0
    """The value."""

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        return np.full(shape, self.value)


class Uniform(Initializer):
    """Evenly distributed between two bounds."""

    hints: ClassVar = _SEED | {"a": "minval", "low": "minval", "b": "maxval", "high": "maxval"}

    minval: float = -0.05
    """The lower bound."""
    maxval: float = 0.05
    """The upper bound."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.minval >= self.maxval:
            raise ValueError(f"expected minval below maxval, found {self.minval:g} and {self.maxval:g}.")
        return self

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        return generator.uniform(self.minval, self.maxval, shape)


class RandomUniform(Uniform):
    """Keras's other name for `uniform`."""


class Normal(Initializer):
    """Normally distributed."""

    hints: ClassVar = _SEED | {"std": "stddev"}

    stddev: PositiveFloat = 0.05
    """The standard deviation."""
    mean: float = 0.0
    """The mean."""

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        return generator.normal(self.mean, self.stddev, shape)


class RandomNormal(Normal):
    """Keras's other name for `normal`."""


class TruncatedNormal(Normal):
    """As `normal`, but values over two standard deviations from the mean are drawn again."""

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        return self.mean + self.stddev * _truncated(shape, generator)


class VarianceScaling(Initializer, abstract=True):
    """Glorot's variance keeps the size of both outputs and gradients, and He's that of outputs after relu."""

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        family, distribution = self.type_name.split("_")
        inputs, outputs = shape[-2:] if len(shape) > 1 else [math.prod(shape)] * 2
        fan = math.prod(shape[:-2]) * (inputs + outputs if family == "glorot" else inputs)
        if distribution == "uniform":
            return generator.uniform(-math.sqrt(6 / fan), math.sqrt(6 / fan), shape)
        return _truncated(shape, generator) * (math.sqrt(2 / fan) / _TRUNCATED_STDDEV)


class GlorotUniform(VarianceScaling):
    """Evenly distributed, with the variance 2 / (inputs + outputs)."""

    known_as = ("glorot", "xavier", "xavier_uniform")


class GlorotNormal(VarianceScaling):
    """A truncated normal distribution with the variance 2 / (inputs + outputs)."""

    known_as = ("xavier_normal",)


class HeUniform(VarianceScaling):
    """Evenly distributed, with the variance 2 / inputs."""

    known_as = ("kaiming_uniform",)


class HeNormal(VarianceScaling):
    """A truncated normal distribution with the variance 2 / inputs."""

    known_as = ("he", "kaiming", "kaiming_normal")


class Dirac(Initializer):
    """The first filters or units each pass one input on unchanged. Any further ones are small and random."""

    known_as = ("identity", "eye")

    def __call__(self, shape: Shape, generator: np.random.Generator) -> Array:
        if len(shape) < 2:
            raise self.error("it is for a kernel, which has inputs and outputs. Use zeros or ones.")
        kernel, passed = generator.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[:-1])), min(shape[-2:])
        kernel[..., :passed] = 0
        # Of an even window, this is the tap that `padding: same` puts on the pixel itself.
        np.fill_diagonal(kernel[tuple((n - 1) // 2 for n in shape[:-2])], 1)
        return kernel

    def in_groups(self, groups: int, inputs: int) -> Draw:
        def draw(shape: Shape, generator: np.random.Generator) -> Array:
            each = (*shape[:-2], inputs, shape[-2] * shape[-1] // (groups * inputs))
            return np.concatenate([self(each, generator) for _ in range(groups)], -1).reshape(shape)

        return draw


def _truncated(shape: Shape, generator: np.random.Generator) -> Array:
    values = generator.standard_normal(shape)
    while (outside := abs(values) > 2).any():
        values[outside] = generator.standard_normal(outside.sum())
    return values


zeros, ones, glorot_uniform = Zeros(), Ones(), GlorotUniform()
