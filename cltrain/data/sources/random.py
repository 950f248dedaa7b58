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

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        if self.samples * math.prod(self.shape) > MOST_VALUES:
            raise self.error(f"it would draw over {MOST_VALUES:,} values. Lower 'samples' or 'shape'.")
        generator = np.random.default_rng(seed)
        inputs = generator.standard_normal((self.samples, *self.shape), np.float32)
        labels = generator.permutation(np.arange(self.samples, dtype=np.int32) % self.classes)
        description = DataDescription(input_shape=self.shape, classes=tuple(map(str, range(self.classes))))
        return description, {"train": Split(inputs, labels)}
