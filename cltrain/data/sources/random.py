"""Noise, for benchmarks."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from cltrain.data.description import DataDescription
from cltrain.data.sources.base import Source
from cltrain.data.splits import Split

MOST_VALUES = 2**32


class Random(Source):
    """Standard normal arrays with unrelated labels, drawn from the seed. For benchmarks."""

    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    """One sample: [features], or [height, width, channels]."""
    classes: Annotated[int, Field(ge=2, le=1_000_000)] = 10
    """How many classes the labels have."""
    samples: PositiveInt = 1024
    """How many samples to draw."""
    masks: bool = False
    """Whether each pixel has a label of its own."""
    vocabulary: Annotated[int, Field(ge=2, le=2**24)] | None = None
    """With it, the values are token ids below this number. Give it to `embedding` as `input_dim` too."""
    next_tokens: bool = False
    """With `vocabulary`, whether each token's label is the next token, as for a language model."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        if self.samples * math.prod(self.shape) > MOST_VALUES:
            raise self.error(f"it would draw over {MOST_VALUES:,} values. Lower 'samples' or 'shape'.")
        if self.masks and len(self.shape) < 2:
            raise self.error("'masks' needs a shape with positions, such as [height, width, channels].")
        if self.next_tokens and (self.vocabulary is None or len(self.shape) > 1):
            raise self.error("'next_tokens' needs a 'vocabulary', and a shape of one number.")
        generator, shape = np.random.default_rng(seed), (self.samples, *self.shape)
        if self.vocabulary is None:
            inputs = generator.standard_normal(shape, np.float32)
        else:
            inputs = generator.integers(self.vocabulary, size=shape, dtype=np.int32).astype(np.float32)
        if self.next_tokens:
            about = DataDescription(
                input_shape=self.shape, vocabulary=self.vocabulary, target_shape=self.shape
            )
            return about, {"train": Split(inputs, np.roll(inputs, -1, 1).astype(np.int32))}
        positions = self.shape[:-1] if self.masks else ()
        in_turn = np.arange(self.samples * math.prod(positions)) % self.classes
        labels = generator.permutation(in_turn.astype(np.int32)).reshape(self.samples, *positions)
        classes = tuple(map(str, range(self.classes)))
        description = DataDescription(input_shape=self.shape, classes=classes, target_shape=positions)
        return description, {"train": Split(inputs, labels)}
