"""What happens to every raw batch, in training, evaluation, prediction and exported models alike."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from cltrain.data.description import DataDescription
from cltrain.data.rows import channel_statistics, choose_rows, chunks_of
from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.spec.component import Component

_MOST_MEASURED, _FEWEST_MEASURED = 2**26, 400
"""Values and samples. More would move a mean by a few hundredths of a deviation at most."""
Positive = Annotated[float, Field(gt=0)]


class Transform(Component, kind="transform"):
    """A step from raw values towards the network's input. It keeps the batch's shape."""

    def fit(self, description: DataDescription, chunks: Iterable[Array]) -> Self:
        """A copy with nothing left to infer. `chunks` is the training split, as it reaches this step."""
        return self

    @abstractmethod
    def build(self, x: Tensor) -> Tensor:
        """The transformed float32 batch. Called on what `fit` returned."""


class ToFloat(Transform):
    """Brings pixels from 0 to 255 into 0 to 1. Values that are stored as floats stay as they are."""

    scale: Positive | None = None
    """The factor, where it should not follow the stored type."""

    def fit(self, description: DataDescription, chunks: Iterable[Array]) -> Self:
        by_type = 1 / 255 if description.input_dtype == "uint8" else 1.0
        return self.model_copy(update={"scale": self.scale or by_type})

    def build(self, x: Tensor) -> Tensor:
        assert self.scale is not None
        return x if self.scale == 1 else x * self.scale


class Normalize(Transform):
    """(x - mean) / std for each channel, the last axis. What is not given comes from the training split."""

    mean: float | tuple[float, ...] | None = None
    """One number, or one for each channel."""
    std: Positive | tuple[Positive, ...] | None = None
    """The standard deviation: one number, or one for each channel."""

    def fit(self, description: DataDescription, chunks: Iterable[Array]) -> Self:
        channels = description.input_shape[-1]
        for option, values in (("mean", self.mean), ("std", self.std)):
            if isinstance(values, tuple) and len(values) not in (1, channels):
                raise self.error(
                    f"expected one number, or one for each channel (the data has {channels}), "
                    f"found {len(values)}. Leave it out to have it measured.",
                    option,
                )
        if self.mean is not None and self.std is not None:
            return self
        mean, std = channel_statistics(chunks, channels)
        measured = {"mean": tuple(mean.tolist()), "std": tuple(std.tolist())}
        return self.model_copy(update={k: v for k, v in measured.items() if getattr(self, k) is None})

    def build(self, x: Tensor) -> Tensor:
        assert self.mean is not None and self.std is not None
        return (x - np.asarray(self.mean)) * (1 / np.asarray(self.std))


def apply_transforms(transforms: Sequence[Transform], x: Tensor) -> Tensor:
    x = x.astype("float32")
    for transform in transforms:
        x = transform.build(x)
    return x


def transformed(transforms: Sequence[Transform], raw: Array) -> Array:
    return evaluate({"x": apply_transforms(transforms, placeholder("x", raw.shape))}, {"x": raw})["x"]


def _transformed_chunks(transforms: Sequence[Transform], inputs: Array) -> Iterator[Array]:
    return (transformed(transforms, chunk) for chunk in chunks_of(inputs))


def fit_transforms(
    transforms: Sequence[Transform], description: DataDescription, inputs: Array
) -> tuple[Transform, ...]:
    fitted: tuple[Transform, ...] = ()
    if inputs.size > _MOST_MEASURED:
        rows = np.random.default_rng(0).permutation(len(inputs))[
            : max(len(inputs) * _MOST_MEASURED // inputs.size, _FEWEST_MEASURED)
        ]
        inputs = choose_rows(inputs, np.sort(rows))
    for transform in transforms:
        fitted += (transform.fit(description, _transformed_chunks(fitted, inputs)),)
    return fitted
