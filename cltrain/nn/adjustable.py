"""Numbers such as a dropout rate: literals in a single run, and inputs where runs are to share kernels."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from cltrain.engine import State, Tensor
from cltrain.engine.graph.dtypes import Array

_PREFIX = "settings/adjustable/"
_holder: ContextVar[tuple[State, dict[Hashable, str]] | None] = ContextVar("holder", default=None)


def adjustable(value: float | Array, key: Hashable = None) -> Tensor | float | Array:
    """Uses with one `key` share an input, so that equal expressions of it are still computed once."""
    if (holder := _holder.get()) is None:
        return value
    state, names = holder
    name = names.setdefault(len(names) if key is None else (key,), f"{_PREFIX}{len(names)}")
    state[name] = np.asarray(value, np.float32)
    return state.tensors[name]


@contextmanager
def adjustable_inputs() -> Iterator[Callable[[State], object]]:
    """Gives a function that names the state which is to hold these numbers, until the block ends."""
    token = _holder.set(None)
    try:
        yield lambda state: _holder.set((state, {}))
    finally:
        _holder.reset(token)
