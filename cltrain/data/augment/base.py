"""What all augmentations share: the batch that they change, and their random draws."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, PositiveFloat

from cltrain.data.description import DataDescription
from cltrain.engine import Tensor, concat, gather, iota, normal, uniform, where
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.random import Key
from cltrain.engine.graph.tensor import Operand
from cltrain.nn.constants import LITERALS, Constants
from cltrain.nn.layer import show_shape
from cltrain.spec.component import Component


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"expected the lower number first, found {list(bounds)}.")
    return bounds


ROW = "augment:row"
"""Beside a batch's inputs, each sample's place in the training split, if an augmentation asks for it."""

Probability = Annotated[float, Field(gt=0, le=1)]
AreaRange = Annotated[tuple[Probability, Probability], AfterValidator(_ascending)]
Range = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ascending)]


@dataclass(frozen=True)
class WeightedTarget:
    """Targets, and how much each sample or pixel of them counts. None stands for all ones."""

    target: Tensor
    weight: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> WeightedTarget:
        return WeightedTarget(change(self.target), None if self.weight is None else change(self.weight))


@dataclass(frozen=True)
class Augmented:
    """A batch in raw values. A sample that is a mix of two classes has both among its answers."""

    inputs: Tensor
    answers: tuple[WeightedTarget, ...]
    description: DataDescription


class Visit(NamedTuple):
    """Which samples a batch holds, and in which epoch of which run."""

    rows: Tensor
    epoch: Key
    seed: Key


def leading(values: Tensor, like: Tensor) -> Tensor:
    """Values for each sample or pixel, in a shape that broadcasts over the other axes of `like`."""
    return values.reshape(*values.shape, *(1,) * (like.ndim - values.ndim))


class Draws:
    """One augmentation's random numbers: a pure function of the keys, a name and the sample's position."""

    def __init__(
        self,
        batch_size: int,
        keys: Sequence[Key],
        first_sample: Key,
        p: float,
        partners: Sequence[Key] = (),
        constant: Constants = LITERALS,
        visit: Visit | None = None,
    ):
        self._keys, self._p, self.constant, self._visit = keys, p, constant, visit
        self._runs = [*((each, 1) for each in partners), (first_sample, batch_size - len(partners))]
        self.chance = self.constant(p) if p < 1 else p

    def uniform(self, name: str) -> Tensor:
        """From 0 up to 1. One for each sample, which broadcasts over (batch, height, width)."""

        def draw(first: Key, count: int) -> Tensor:
            # Each sample gathers the keys and hashes them itself. Hashing them once would take a launch more.
            each = iota(count)
            keys = [gather(x[None], each) if isinstance(x, Tensor) else x for x in self._keys_of(name)]
            return uniform(each.shape, keys, first)

        return self._for_all(draw).reshape(-1, 1, 1)

    def normal(self, name: str, shape: Shape) -> Tensor:
        return self._for_all(lambda first, count: normal((count, *shape), self._keys_of(name), first))

    def between(self, name: str, low: float, high: float) -> Tensor:
        return self.uniform(name) * self.constant(high - low) + self.constant(low)

    def below(self, name: str, count: Operand) -> Tensor:
        """A whole number from 0 to `count` - 1. The largest draw times a float32 stays below it."""
        return (self.uniform(name) * count).astype("int32")

    def in_turn(self, name: str, count: int) -> Tensor:
        """As `below`, but a sample gets the next number in each epoch. Without epochs, it is random."""
        if self._visit is None:
            return self.below(name, count)
        rows, epoch, seed = self._visit
        # With the place in the batch taken off, each draw is that of the sample's row.
        offsets = rows.astype("uint32") - iota(rows.size).astype("uint32")
        first = uniform(rows.shape, [_key_of(name), seed], offsets)
        return (((first * count).astype("int32") + epoch) % count).reshape(-1, 1, 1)

    def if_chosen(self, changed: Tensor, unchanged: Operand) -> Tensor:
        """`changed` for the share `p` of the samples."""
        if self._p == 1:
            return changed
        return where(leading(self.uniform("chosen").reshape(-1) < self.chance, changed), changed, unchanged)

    def _for_all(self, draw: Callable[[Key, int], Tensor]) -> Tensor:
        parts = [draw(*run) for run in self._runs]
        return concat(parts, 0) if len(parts) > 1 else parts[0]

    def _keys_of(self, name: str) -> list[Key]:
        return [_key_of(name), *self._keys]


def _key_of(name: str) -> int:
    return zlib.crc32(f"augment/{name}".encode())


class Augmentation(Component, kind="augmentation"):
    """A random change to each raw training sample. It keeps the batch's shape."""

    needs_images: ClassVar[bool] = True
    moves_pixels: ClassVar[bool] = False
    """If so, a target for each pixel moves too."""
    partners: ClassVar[int] = 0
    """How many of the samples before it in the batch each one is mixed with."""
    aliases: ClassVar = {"probability": "p"}

    p: Probability = 1.0
    """The chance that a sample is changed. For random_flip and random_erasing the default is 0.5."""

    @property
    def follows_samples(self) -> bool:
        """Whether its draws depend on which sample it is given."""
        return False

    def fit(self, description: DataDescription, inputs: Array) -> Self:
        """A copy with nothing left to infer. Raises a ConfigError if it does not suit the data."""
        shape = description.input_shape
        if self.needs_images and len(shape) != 3:
            raise self.error(
                f"expected images, (batch, height, width, channels), found {show_shape((1, *shape))}. "
                "Of the augmentations, gaussian_noise and mixup take any shape."
            )
        if self.moves_pixels and description.positions not in ((), shape[:2]):
            raise self.error(
                f"targets move with their images only if they have one for each of the {shape[0]} x "
                f"{shape[1]} pixels, but they are {description.summary()}. Remove it."
            )
        return self

    @abstractmethod
    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        """Called on what `fit` returned."""


def apply_augmentations(
    augmentations: Sequence[Augmentation],
    description: DataDescription,
    batch: tuple[Tensor, Tensor | None],
    keys: Sequence[Key],
    first_sample: Key = 0,
    partners: Sequence[Key] = (),
    constant: Constants = LITERALS,
    visit: Visit | None = None,
) -> Augmented:
    """`batch` is raw inputs, and the targets if they belong to these inputs alone.

    `keys` and `first_sample` are as `uniform` takes them. A rank's batch may begin with another rank's
    samples, at the places `partners`. They are only mixed in.
    """
    inputs, targets = batch
    samples = Augmented(inputs, () if targets is None else (WeightedTarget(targets),), description)
    for number, each in enumerate(augmentations):
        draws = Draws(inputs.shape[0], [number, *keys], first_sample, each.p, partners, constant, visit)
        samples = each.build(samples, draws)
    if not partners:
        return samples
    own = slice(len(partners), None)
    answers = tuple(each.map(lambda x: x[own]) for each in samples.answers)
    return Augmented(samples.inputs[own], answers, description)
