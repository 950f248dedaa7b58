"""Numbers from the config, such as a dropout rate, as they enter a graph."""

from collections.abc import Hashable

import numpy as np

from cltrain.engine import State, Tensor
from cltrain.engine.graph.dtypes import Array


class Constants:
    """They are literals, unless a state is given. Then runs that differ only in them share their kernels."""

    def __init__(self, state: State | None = None):
        self._state = state
        self._names: dict[Hashable, str] = {}

    def __call__(self, value: float | Array, key: Hashable = None) -> Tensor | float | Array:
        """Uses with one `key` share an input, so that equal expressions of it are still computed once."""
        if self._state is None:
            return value
        count = len(self._names)
        name = self._names.setdefault(count if key is None else (key,), f"settings/constants/{count}")
        self._state[name] = np.asarray(value, np.float32)
        return self._state.tensors[name]


LITERALS = Constants()
