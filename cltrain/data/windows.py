"""Runs of successive rows of one array. They overlap, so they are gathered when needed and never stored."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cltrain.data.rows import Rows
from cltrain.engine.graph.dtypes import Array

_ODD = 0x9E3779B97F4A7C15


class Windows(Rows):
    """Stands in for an array of (samples, length, channels)."""

    def __init__(self, steps: Array, starts: Array, length: int):
        """`steps` are (steps, channels), and each sample begins at one of the `starts`."""
        self.steps, self.starts, self.length = steps, starts, length
        super().__init__(sliding_window_view(steps, length, 0).transpose(0, 2, 1), starts)

    def choose(self, rows: Array) -> Windows:
        return Windows(self.steps, self.starts[rows], self.length)

    def covered(self) -> Array:
        """The steps that any window holds, each once."""
        size = len(self.steps) + 1
        opened = np.bincount(self.starts, minlength=size) - np.bincount(
            self.starts + self.length, minlength=size
        )
        return self.steps[opened.cumsum()[:-1] > 0]

    def digests(self) -> Array:
        """64 bits for each window, from a rolling hash, whose cost does not grow with the length."""
        rows = np.zeros(len(self.steps), np.uint64)
        for column in self.steps.T:
            # To 7 digits, since a spreadsheet drops the last ones when it saves.
            numbers = np.where(column % 1 == 0, column, column.astype(np.float32)).astype("<f8")
            rows = (rows + np.nan_to_num(numbers, nan=-np.pi).view("<u8")) * np.uint64(_ODD)
            rows ^= rows >> np.uint64(29)
        up, down = (np.full(len(rows), x, np.uint64).cumprod() for x in (_ODD, pow(_ODD, -1, 2**64)))
        totals = np.append(np.uint64(0), (rows * up).cumsum())
        return (totals[self.starts + self.length] - totals[self.starts]) * down[self.starts]


def windows(steps: Array, starts: Array, length: int) -> Array:
    return cast(Array, Windows(steps, starts, length))


def by_step(values: Any, change: Callable[[Array], Array]) -> Array:
    """Applies a function of the last axis alone. Windows stay windows."""
    if isinstance(values, Windows):
        return windows(change(values.steps), values.starts, values.length)
    return change(values[:])
