"""A model's outputs on a bounded part of one split."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.epochs import epoch_order
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array
from cltrain.experiment.pipeline import Pipeline
from cltrain.inference.evaluation import Evaluator
from cltrain.inference.model import Model
from cltrain.nn.targets import Targets

MOST_SAMPLES, MOST_EMBEDDINGS, FEWEST_SAMPLES = 10_000, 2_000, 8
MOST_OUTPUT_VALUES, MOST_INPUT_VALUES = 2**25, 2**28


@dataclass(frozen=True)
class Findings:
    description: DataDescription
    pipeline: Pipeline
    splits: Mapping[str, Split]
    name: str
    """Of the split that was measured."""
    samples: Split
    rows: Array
    """Their places in that split."""
    outputs: Array
    """As metrics see them."""
    metrics: dict[str, float]

    @property
    def about(self) -> Targets:
        return self.pipeline.objective.targets

    @cached_property
    def targets(self) -> Array:
        return np.asarray(self.samples.wanted[:])

    def scope(self) -> str:
        whole, taken = len(self.splits[self.name]), len(self.samples)
        what = f"{'training' if self.name == 'train' else self.name} sample{'s' * (whole > 1)}"
        return (
            f"{whole:,} {what}" if taken == whole else f"{taken:,} of the {whole:,} {what}, drawn at random"
        )


def usual_split(splits: Mapping[str, Split]) -> str:
    """Validation comes first: a test split whose mistakes have been studied no longer tests."""
    return next(name for name in ("validation", "test", "train") if name in splits)


def some_rows(samples: int, most: int) -> Array:
    """All rows, or always the same random ones."""
    return np.arange(samples) if samples <= most else np.sort(epoch_order(samples, 0, 0)[:most])


def _most_samples(pipeline: Pipeline) -> int:
    network = pipeline.network
    fitting = min(
        MOST_OUTPUT_VALUES // math.prod(network.output_shape),
        MOST_INPUT_VALUES // math.prod(network.input_shape),
    )
    return min(max(fitting, FEWEST_SAMPLES), MOST_EMBEDDINGS if pipeline.objective.embeds else MOST_SAMPLES)


def measure(
    model: Model, splits: Mapping[str, Split], name: str, evaluator: Callable[[Split], Evaluator]
) -> Findings:
    """`evaluator` is given the split itself, unless that is too large."""
    whole, pipeline = splits[name], model.pipeline
    rows = some_rows(len(whole), _most_samples(pipeline))
    samples = whole if len(rows) == len(whole) else whole.take(rows)
    outputs = np.empty((len(rows), *pipeline.network.output_shape), np.float32)
    metrics = evaluator(samples)(watch=outputs.__setitem__)
    return Findings(model.checkpoint.description, pipeline, splits, name, samples, rows, outputs, metrics)
