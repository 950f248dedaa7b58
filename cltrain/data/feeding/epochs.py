"""The rows that each pass over a split takes, in whole batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cltrain.data.feeding.samplers import Sampler, rows_by_class
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array

Lengths = Mapping[str, int]
"""A bucket: by text input, the tokens that its batches hold. Texts that it leaves out are whole."""

_FEWEST_IN_BUCKET = 0.15  # Of the samples. Each bucket is a program to compile.
_ORDER_STREAM, _BUCKET_STREAM = 2, 3  # Each use of the seed draws from a stream of its own.


@dataclass(frozen=True)
class Epochs:
    batch_size: int
    batches: int
    """In each epoch."""
    order: Callable[[int], Array]
    """The rows of an epoch, counted from 0, of which the batches take the first. It is a pure function."""
    buckets: Sequence[Lengths] = ({},)
    """The shortest first."""
    bucket_order: Callable[[int], Array] | None = None
    """For an epoch, each batch's place among the buckets, if there are several."""


def epoch_generator(seed: int, epoch: int) -> np.random.Generator:
    return np.random.default_rng([seed, _ORDER_STREAM, epoch])


def epoch_order(samples: int, seed: int, epoch: int, shuffle: bool = True) -> Array:
    """The rows in the order that an epoch takes them. It depends on no earlier epoch."""
    if not shuffle:
        return np.arange(samples, dtype=np.int32)
    return epoch_generator(seed, epoch).permutation(samples).astype(np.int32)


def shuffled_epochs(samples: int, batch_size: int, seed: int, shuffle: bool) -> Epochs:
    size = min(batch_size, samples)
    return Epochs(size, samples // size, lambda epoch: epoch_order(samples, seed, epoch, shuffle))


def sampled_epochs(sampler: Sampler, labels: Array, batch_size: int, seed: int) -> Epochs:
    """Raises a ConfigError if these classes cannot fill the sampler's batches."""
    members = [rows for rows in rows_by_class(labels) if len(rows)]
    size = sampler.batch_size(batch_size, members)
    batches = max(len(labels) // size, 1)
    return Epochs(
        size, batches, lambda epoch: sampler.rows(members, batches, size, epoch_generator(seed, epoch))
    )


def bucket_of(inputs: Arrays, buckets: Sequence[Lengths]) -> Array:
    """For each sample, the place of the first bucket that holds all its tokens. The last holds any."""
    places = np.zeros(len(next(iter(inputs.values()))), int)
    for name in buckets[0] if buckets[1:] else ():
        lengths = [each[name] for each in buckets[:-1] if name in each]
        # Whether there is a token between each length and the next.
        beyond = np.logical_or.reduceat(inputs[name][:, :], lengths, 1)
        places = np.maximum(places, (beyond * np.arange(1, len(lengths) + 1)).max(1))
    return places


def bucketed(epochs: Epochs, inputs: Arrays, buckets: Sequence[Lengths], seed: int, regroup: bool) -> Epochs:
    """Each batch is as long as its longest text needs. With `regroup`, texts of one length share batches."""
    useful, waiting = list[Lengths](), 0.0
    counts = np.bincount(bucket_of(inputs, buckets), minlength=len(buckets))
    for lengths, share in zip(buckets[:-1], counts / counts.sum(), strict=False):
        if (waiting := waiting + share) >= _FEWEST_IN_BUCKET:
            useful, waiting = [*useful, lengths], 0.0
    if not useful:
        return epochs
    places = bucket_of(inputs, [*useful, {}])

    def batches(epoch: int) -> Array:
        rows = epochs.order(epoch)[: epochs.batches * epochs.batch_size]
        if not regroup:
            return rows.reshape(epochs.batches, -1)
        grouped = rows[np.argsort(places[rows], kind="stable")].reshape(epochs.batches, -1)
        return np.random.default_rng([seed, _BUCKET_STREAM, epoch]).permutation(grouped)

    return replace(
        epochs,
        order=lambda epoch: batches(epoch).reshape(-1),
        buckets=[*useful, {}],
        bucket_order=lambda epoch: places[batches(epoch)].max(1),
    )


def evaluation_epochs(samples: int, batch_size: int, shuffle: bool) -> Epochs:
    """Every pass is the same, and its last sample fills up its last batch."""
    size = min(batch_size, samples)
    rows = np.pad(epoch_order(samples, 0, 0, shuffle), (0, -samples % size), "edge")
    return Epochs(size, len(rows) // size, lambda epoch: rows)
