"""The rows that each pass over a split takes, in whole batches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.samplers import rows_by_class
from cltrain.data.section import DataSection
from cltrain.data.splits import Split
from cltrain.data.targets import strata
from cltrain.engine.graph.dtypes import Array

_ORDER_STREAM = 2  # Each use of the seed draws from a stream of its own.


@dataclass(frozen=True)
class Epochs:
    batch_size: int
    batches: int
    """In each epoch."""
    order: Callable[[int], Array]
    """The rows of an epoch, counted from 0, of which the batches take the first. It is a pure function."""


def epoch_generator(seed: int, epoch: int) -> np.random.Generator:
    return np.random.default_rng([seed, _ORDER_STREAM, epoch])


def epoch_order(samples: int, seed: int, epoch: int, shuffle: bool = True) -> Array:
    """The rows in the order that an epoch takes them. It depends on no earlier epoch."""
    if not shuffle:
        return np.arange(samples, dtype=np.int32)
    return epoch_generator(seed, epoch).permutation(samples).astype(np.int32)


def training_epochs(section: DataSection, description: DataDescription, split: Split, seed: int) -> Epochs:
    """Raises a ConfigError for a sampler that does not suit the data."""
    samples, sampler = len(split), section.sampler
    if sampler is None:
        size = min(section.batch_size, samples)
        return Epochs(size, samples // size, lambda epoch: epoch_order(samples, seed, epoch, section.shuffle))
    if not section.shuffle:
        raise section.error(f"{sampler.type_name} draws samples at random. Remove one of the two.", "shuffle")
    if description.task != "classification" or description.positions:
        found = description.summary()
        raise sampler.error(f"it needs one class for each sample, but the targets are {found}. Remove it.")
    members = [rows for rows in rows_by_class(np.asarray(strata(description, split))) if len(rows)]
    size = sampler.batch_size(section.batch_size, members)
    batches = max(samples // size, 1)
    return Epochs(
        size, batches, lambda epoch: sampler.rows(members, batches, size, epoch_generator(seed, epoch))
    )


def evaluation_epochs(samples: int, batch_size: int, shuffle: bool) -> Epochs:
    """Every pass is the same, and its last sample fills up its last batch."""
    size = min(batch_size, samples)
    rows = np.pad(epoch_order(samples, 0, 0, shuffle), (0, -samples % size), "edge")
    return Epochs(size, len(rows) // size, lambda epoch: rows)
