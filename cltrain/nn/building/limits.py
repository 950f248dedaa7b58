"""How large a model may be, so that a short config cannot take all memory or time."""

from __future__ import annotations

import math

from cltrain.engine import Tensor
from cltrain.nn.building.names import Site
from cltrain.nn.layer import show_shape
from cltrain.spec.problems import Problem

MOST_LAYERS = 10_000
MOST_OPTION_VALUES = 200_000
"""In the options of all layers together, with blocks, `repeat` and variables written out."""
MOST_WEIGHTS = 2**32
MOST_IN_ARRAY = 2**31 - 1
DEEPEST = 32


class LimitReached(Exception):
    """Ends the walk at a limit. Its arguments are the problems to add."""

    @classmethod
    def at(cls, site: Site, message: str) -> LimitReached:
        return cls(Problem(message, site.place, site.path))


class Budget:
    """Counts what a walk has met so far."""

    def __init__(self) -> None:
        self._layers = self._option_values = self._weights = 0

    def add_layer(self, repeats_left: int, site: Site) -> None:
        self._layers += 1
        if self._layers + repeats_left > MOST_LAYERS:
            raise LimitReached.at(site, f"the model has over {MOST_LAYERS:,} layers. Lower 'repeat'.")

    def add_values(self, count: int, site: Site) -> None:
        self._option_values += count
        if self._option_values > MOST_OPTION_VALUES:
            message = f"written out, the layers have over {MOST_OPTION_VALUES:,} values in their options."
            raise LimitReached.at(site, f"{message} Check 'repeat', and the params that blocks pass on.")

    def add_sizes(self, weights: int, y: Tensor, site: Site) -> None:
        self._weights += weights
        if weights > MOST_IN_ARRAY:
            found = f"it has {weights:,} weights, and a layer may have {MOST_IN_ARRAY:,}"
        elif self._weights > MOST_WEIGHTS:
            found = f"with it the model has over {MOST_WEIGHTS:,} weights, which is the limit"
        elif math.prod(y.shape[1:]) > MOST_IN_ARRAY:
            found = f"its output, {show_shape(y.shape)}, has over {MOST_IN_ARRAY:,} values for each sample"
        else:
            return
        raise LimitReached.at(site, f"{found}. Make it, or its input, smaller.")
