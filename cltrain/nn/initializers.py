"""Initial values of weights, as in Keras."""

import math
from collections.abc import Callable

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape

Initializer = Callable[[Shape, np.random.Generator], Array]


def zeros(shape: Shape, generator: np.random.Generator) -> Array:
    return np.zeros(shape)


def ones(shape: Shape, generator: np.random.Generator) -> Array:
    return np.ones(shape)


def glorot_uniform(shape: Shape, generator: np.random.Generator) -> Array:
    """For kernels of shape (*window, inputs, outputs)."""
    limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    return generator.uniform(-limit, limit, shape)
