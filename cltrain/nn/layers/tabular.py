"""Layers for tables: embeddings of numbers, and an ensemble that shares most of its weights.

The methods are those of Gorishniy et al., "On Embeddings for Numerical Features in Tabular Deep Learning"
and "TabM".
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from cltrain.engine import Tensor, concat, gather, maximum, minimum, stop_gradient, where
from cltrain.engine.graph.composites import composite
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import ShapeError
from cltrain.nn.layer import Layer, Scope, expect_axes, show_shape

MOST_BINS = 128
MEMBER_MEAN = "member_mean"
_FEW_UNITS = 4  # A matrix product this narrow would leave most of each tile empty.


class PiecewiseLinear(Layer):
    """Appends a learned, piecewise-linear function of each of a table's numbers. It reads `columns`.

    Shape: (batch, features) -> (batch, features + numbers * width). The bins lie between quantiles of the
    training rows, which the weight `edges` holds. `embeddings` is (numbers, bins, width).
    """

    known_as = ("ple", "piecewise_linear_embedding", "numerical_embedding")

    bins: Annotated[int, Field(ge=1, le=MOST_BINS)] = 16
    """For each number. One with fewer distinct values has fewer."""
    width: PositiveInt = 4
    """How many functions each number gets."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if (quantiles := scope.quantiles(x)) is None:
            raise ShapeError("expected a table's input 'columns'. Make it the first layer that reads them")
        if not quantiles:
            return x

        def first_edges(shape: Shape, generator: np.random.Generator) -> Array:
            return np.array([_edges(np.array(each), self.bins) for each in quantiles.values()])

        edges = scope.weight("edges", (len(quantiles), self.bins + 1), first_edges, trainable=False)
        table = scope.weight("embeddings", (len(quantiles), self.bins, self.width), "zeros")
        starts, lengths = edges[:, None, :-1], edges[:, None, 1:] - edges[:, None, :-1]
        numbers = gather(stop_gradient(x).mT, np.array([*quantiles], np.int32))[..., None]
        filled = minimum(maximum((numbers - starts) / where(lengths > 0, lengths, 1), 0), 1)
        # Centred, so that a step on all of a number's bins does not shift every sample alike.
        vectors = where(lengths > 0, filled - 0.5, 0) @ table
        return concat([x, vectors.permute(1, 0, 2).reshape(x.shape[0], -1)], 1)


def _edges(quantiles: Array, bins: int) -> Array:
    """Where there are too few, the last is repeated. That leaves empty bins."""
    chosen = np.unique(np.linspace(0, len(quantiles) - 1, bins + 1).round().astype(int))
    return np.pad(quantiles[chosen], (0, bins + 1 - len(chosen)), "edge")


class Ensemble(Layer):
    """Starts an ensemble: each member sees the input times its own learned `scales`.

    Shape: (batch, features) -> (batch, members, features). The members share the layers that follow, up to
    `ensemble_head`.
    """

    known_as = ("tabm", "batch_ensemble")

    members: PositiveInt = 8
    """The layers that follow cost this many times as much."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "features")
        return x[:, None] * scope.weight("scales", (self.members, x.shape[1]), _signs)


def _signs(shape: Shape, generator: np.random.Generator) -> Array:
    return generator.choice([-1.0, 1.0], shape)


class EnsembleHead(Layer):
    """Ends an ensemble with a dense layer for each member, and gives their mean.

    Shape: (batch, members, features) -> (batch, units). The kernel is (members, units, features). At the end
    of a model, or before a final sigmoid or softmax, each member is trained on a loss of its own.
    """

    units: PositiveInt
    """The width of the output."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if x.ndim != 3:
            found = show_shape(x.shape)
            raise ShapeError(f"expected input (batch, members, features), found {found}. Add 'ensemble: 8'")
        _, members, features = x.shape
        kernel = scope.weight("kernel", (members, self.units, features), _uniform_by_inputs)
        if self.units <= _FEW_UNITS:
            y = (x[:, :, None] * kernel).sum(-1)
        else:
            y = (x.permute(1, 0, 2) @ kernel.mT).permute(1, 0, 2)
        return member_mean(y + scope.weight("bias", (members, self.units), "zeros"))


def _uniform_by_inputs(shape: Shape, generator: np.random.Generator) -> Array:
    return generator.uniform(-1, 1, shape) / math.sqrt(shape[-1])


def member_mean(outputs: Tensor) -> Tensor:
    """Over axis 1. The name lets a loss find the members."""
    return composite(MEMBER_MEAN, outputs.mean(1), [outputs])
