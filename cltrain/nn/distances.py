"""Distances between embeddings: within a batch on the device, and between whole sets on the host."""

from collections.abc import Iterator

import numpy as np

from cltrain.engine import Tensor, equal, maximum, sqrt, where
from cltrain.engine.graph.dtypes import Array

_CHUNK_VALUES = 2**22


def squared_distances(x: Tensor) -> Tensor:
    """(batch, features) -> (batch, batch). From differences: a matrix product would cancel near zero."""
    return ((x[:, None] - x[None]) ** 2).sum(-1)


def distances(x: Tensor) -> Tensor:
    """Euclidean. At zero, where the root's slope is infinite, the gradient is zero."""
    squares = squared_distances(x)
    coincide = equal(squares, 0)
    return where(coincide, 0.0, sqrt(where(coincide, 1.0, squares)))


def unit_length(x: Tensor) -> Tensor:
    return x / sqrt(maximum((x * x).sum(-1, keepdims=True), 1e-24))


def squared_distance_rows(queries: Array, gallery: Array) -> Iterator[tuple[slice, Array]]:
    """The matrix (queries, gallery) in float64, a few rows at a time, so that its size does not matter."""
    centre = gallery.mean(axis=0, dtype=np.float64)
    gallery = gallery - centre
    lengths = (gallery**2).sum(axis=1)
    step = max(1, _CHUNK_VALUES // len(gallery))
    for start in range(0, len(queries), step):
        rows = slice(start, min(start + step, len(queries)))
        chunk = queries[rows] - centre
        yield rows, np.maximum((chunk**2).sum(axis=1)[:, None] - 2 * chunk @ gallery.T + lengths, 0)
