"""A model's outputs on a bounded part of one split."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cltrain.data.samples import Arrays, Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.experiment.pipeline import Pipeline
from cltrain.inference.baseline import MOST_SAMPLES, most_on_host, some_rows
from cltrain.inference.evaluator import Evaluator

Splits = Mapping[str, Samples[Array]]


@dataclass(frozen=True)
class Findings:
    pipeline: Pipeline
    splits: Splits
    name: str
    """Of the split that was measured."""
    samples: Samples[Array]
    rows: Array
    """Their places in that split."""
    scores: Arrays
    """By output, as metrics see them."""
    metrics: dict[str, float]

    def scope(self) -> str:
        whole, taken = len(self.splits[self.name]), len(self.samples)
        what = f"{'training' if self.name == 'train' else self.name} sample{'s' * (whole > 1)}"
        return (
            f"{whole:,} {what}" if taken == whole else f"{taken:,} of the {whole:,} {what}, drawn at random"
        )


def usual_split(splits: Splits) -> str:
    """Validation comes first: a test split whose mistakes have been studied no longer tests."""
    return next(name for name in ("validation", "test", "train") if name in splits)


def measure(
    pipeline: Pipeline, splits: Splits, name: str, evaluator: Callable[[Samples[Array]], Evaluator]
) -> Findings:
    """`evaluator` is given the split itself, unless that is too large."""
    whole = splits[name]
    rows = some_rows(len(whole), min(MOST_SAMPLES, most_on_host(pipeline)))
    samples = whole if len(rows) == len(whole) else whole.take(rows)
    scores = {
        output: np.empty((len(rows), *task.shape), np.float32) for output, task in pipeline.tasks.items()
    }

    def keep(taken: Array, batch: Arrays) -> None:
        for output, values in batch.items():
            scores[output][taken] = values

    return Findings(pipeline, splits, name, samples, rows, scores, evaluator(samples)(watch=keep))
