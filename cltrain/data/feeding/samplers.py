"""Which samples an epoch takes, by their classes. An epoch's rows depend on no earlier epoch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from cltrain.engine.graph.dtypes import Array
from cltrain.spec.component import Component

Generator = np.random.Generator


def _deal(generator: Generator, count: int, hands: int, size: int) -> Array:
    """`hands` rows of `size` numbers below `count`, dealt from one shuffled deck after another.

    A hand holds a number twice only if it is larger than a deck.
    """
    copies = -(-size // count)
    hands_per_deck = count * copies // size
    decks = generator.permuted(np.tile(np.arange(count), (-(-hands // hands_per_deck), 1)), axis=1)
    return np.tile(decks, copies)[:, : hands_per_deck * size].reshape(-1, size)[:hands]


def _fill(generator: Generator, members: Sequence[Array], classes: Array, each: int) -> Array:
    """`each` rows of the data for every entry of `classes`."""
    rows = np.empty((len(classes), each), np.int32)
    for own, places in zip(members, rows_by_class(classes, len(members)), strict=True):
        rows[places] = own[_deal(generator, len(own), len(places), each)]
    return rows.reshape(-1)


def rows_by_class(labels: Array, classes: int = 0) -> list[Array]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=classes))[:-1])


class Sampler(Component, kind="sampler"):
    """Chooses the samples of each batch."""

    calibrate: bool = True
    """Whether probabilities follow the classes' shares in the data, and not those in the batches."""

    @classmethod
    def option_names(cls) -> list[str]:
        """A sampler's own come first."""
        return sorted(super().option_names(), key=lambda name: name == "calibrate")

    def batch_size(self, wanted: int, members: Sequence[Array]) -> int:
        """The size of its batches. Raises a ConfigError if these classes cannot fill them."""
        return min(wanted, sum(map(len, members)))

    @abstractmethod
    def rows(self, members: Sequence[Array], batches: int, batch_size: int, generator: Generator) -> Array:
        """An epoch, batch after batch. `members` holds the rows of each class that has any."""


class ClassBalanced(Sampler):
    """Takes all classes equally often, in each batch as nearly as its size allows.

    Rare classes repeat within an epoch, and common ones show another part of their samples in each.
    """

    known_as = ("balanced", "weighted", "weighted_random_sampler", "oversample")

    def rows(self, members: Sequence[Array], batches: int, batch_size: int, generator: Generator) -> Array:
        classes = _deal(generator, len(members), batches, batch_size)
        return _fill(generator, members, classes.reshape(-1), 1)


class Pk(Sampler):
    """Batches of P classes with K samples each, for triplet and contrastive losses. P is batch_size / K.

    A class with fewer than K samples repeats them.
    """

    known_as = ("pk_sampler", "m_per_class", "per_class", "p_by_k")
    aliases: ClassVar = {"k": "samples", "p": "classes"}

    samples: Annotated[int, Field(ge=2)] = 4
    """K, the samples of each class in a batch."""
    classes: Annotated[int, Field(ge=2)] | None = None
    """P, the classes in a batch. If given, P times K must be the batch size."""

    def batch_size(self, wanted: int, members: Sequence[Array]) -> int:
        classes = self.classes or max(wanted // self.samples, 2)
        if classes > len(members):
            raise self.error(
                f"a batch would hold {classes} classes, but the training split has {len(members)}. "
                f"Lower data.batch_size to {len(members) * self.samples}, or take more samples of each class."
            )
        if classes * self.samples != wanted:
            raise self.error(
                f"{classes} classes of {self.samples} samples make a batch of {classes * self.samples}, "
                f"but data.batch_size is {wanted}. Make the two agree."
            )
        return wanted

    def rows(self, members: Sequence[Array], batches: int, batch_size: int, generator: Generator) -> Array:
        classes = _deal(generator, len(members), batches, batch_size // self.samples)
        return _fill(generator, members, classes.reshape(-1), self.samples)
