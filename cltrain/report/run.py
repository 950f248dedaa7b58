"""What a report knows of a run: its record, and its model's outputs on a bounded part of one split."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cltrain.checkpoint.format import Epoch, RunRecord, read_checkpoint
from cltrain.checkpoint.locate import LAST, latest_copy
from cltrain.data.samples import Arrays, Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.config import ModelConfig
from cltrain.experiment.pipeline import Pipeline
from cltrain.inference import baseline
from cltrain.inference.evaluator import Evaluator
from cltrain.inference.importance import has_columns, importance
from cltrain.inference.loading import LoadedModel
from cltrain.training.update import STEP

_log = logging.getLogger(__name__)
_MOST_EXPLAINED = 40  # Each column costs a pass over the samples.


@dataclass(frozen=True)
class Run:
    """Holds no weights, so that many can be compared."""

    path: Path
    """A run folder, or a checkpoint."""
    checkpoint: Path
    config: ModelConfig
    pipeline: Pipeline
    record: RunRecord | None
    """Up to the run's end. An exported model has none."""
    step: int | None
    """After which the checkpoint was taken."""

    @classmethod
    def of(cls, path: Path, model: LoadedModel, known: tuple[RunRecord, ModelConfig] | None = None) -> Run:
        """`known` are the latest record and config, for a caller that has them at hand."""
        saved, (record, config) = model.checkpoint.training, known or (None, model.checkpoint.config)
        # A folder's best.h5 knows nothing of the epochs after it, nor of a config changed on resuming.
        if path.is_dir() and record is None and (last := latest_copy(path / LAST)).is_file():
            try:
                latest = read_checkpoint(last, to_resume=False)
                record, config = latest.training.record if latest.training else None, latest.config
            except InputError as error:
                _log.warning("the curves end at the best epoch. %s", error)
        if saved and (record is None or len(saved.record.history) > len(record.history)):
            record = saved.record
        step = int(saved.arrays[STEP]) if saved and STEP in saved.arrays else None
        return cls(path, model.path, config, model.pipeline, record, step)

    @property
    def history(self) -> tuple[Epoch, ...]:
        return self.record.history if self.record else ()

    @property
    def epoch(self) -> Epoch | None:
        """The one whose weights the checkpoint holds."""
        return next((each for each in self.history if each.step == self.step), None)

    @property
    def weights(self) -> int:
        return sum(each.size for each in self.pipeline.network.weights.values())

    def curve(self, name: str) -> tuple[list[int], list[float]]:
        """The epochs that measured this, and its values. `lr` is the learning rate."""
        measured = [(each.epoch, {**each.metrics, "lr": each.lr}.get(name)) for each in self.history]
        return [x for x, y in measured if y is not None], [y for _, y in measured if y is not None]

    def maximises(self, name: str) -> bool:
        directions, name = self.pipeline.objective.directions, name.removeprefix("val_")
        return directions.get(name, directions.get(f"val_{name}")) == "max"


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
    importance: Mapping[str, float] = field(default_factory=dict)
    """By column, for a table that has few enough."""

    def scope(self) -> str:
        whole, taken = len(self.splits[self.name]), len(self.samples)
        what = f"{'training' if self.name == 'train' else self.name} sample{'s' * (whole > 1)}"
        all_of_them = f"{whole:,} {what}"
        return all_of_them if taken == whole else f"{taken:,} of the {all_of_them}, drawn at random"


def usual_split(splits: Splits) -> str:
    """Validation comes first: a test split whose mistakes have been studied no longer tests."""
    return next(name for name in ("validation", "test", "train") if name in splits)


def measure(
    pipeline: Pipeline, splits: Splits, name: str, evaluator: Callable[[Samples[Array]], Evaluator]
) -> Findings:
    """`evaluator` is given the split itself, unless that is too large."""
    whole = splits[name]
    rows = baseline.some_rows(len(whole), min(baseline.MOST_SAMPLES, baseline.most_on_host(pipeline)))
    samples = whole if len(rows) == len(whole) else whole.take(rows)
    scores = {
        k: np.empty((len(rows), *x.prediction_shape), np.float32)
        for k, x in pipeline.tasks.items()
        if x.keeps_scores
    }

    def keep(taken: Array, batch: Arrays) -> None:
        for output, values in batch.items():
            scores[output][taken] = values

    metrics, schema = (compiled := evaluator(samples))(watch=keep), pipeline.schema
    # A pretrained body is slow, or is not run at all where training has kept its outputs.
    is_explained = has_columns(schema) and 1 < len(schema.features) <= _MOST_EXPLAINED
    is_explained &= not pipeline.network.backbones
    rises = importance(schema, samples, compiled, metrics["loss"]) if is_explained else {}
    return Findings(pipeline, splits, name, samples, rows, scores, metrics, rises)
