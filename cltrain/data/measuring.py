"""Statistics of arrays that may not fit in memory, taken a chunk at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from cltrain.engine.graph.dtypes import Array

_CHUNK_VALUES = 2**18  # Small enough to stay in the processor's cache.


def chunks_of(array: Array) -> Iterator[Array]:
    rows = max(1, _CHUNK_VALUES // array[0].size)
    return (array[start : start + rows] for start in range(0, len(array), rows))


def value_range(array: Array) -> tuple[float, float]:
    lows, highs = zip(*((chunk.min(), chunk.max()) for chunk in chunks_of(array)), strict=True)
    return float(min(lows)), float(max(highs))


def channel_statistics(chunks: Iterable[Array], channels: int) -> tuple[Array, Array]:
    """The mean and the standard deviation along the last axis; for a constant channel the latter is 1.

    Merges the chunks' means and deviations (Chan's rule), which survives a large mean.
    """
    count, mean, deviation = 0, np.zeros(channels), np.zeros(channels)
    for chunk in chunks:
        # A row for each channel, since NumPy is slow along an axis of three.
        values = chunk.reshape(-1, channels).T.astype(np.float64, order="C")
        chunk_mean, added = values.mean(axis=1), values.shape[1]
        values -= chunk_mean[:, None]
        shift, share = chunk_mean - mean, added / (count + added)
        deviation += np.einsum("cn,cn->c", values, values) + shift**2 * count * share
        mean += shift * share
        count += added
    std = np.sqrt(deviation / count)
    return mean, np.where(std > 1e-7 * abs(mean), std, 1.0)
