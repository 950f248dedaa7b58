"""What a report knows of a run without its data."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

from cltrain.checkpoint.format import Epoch, RunRecord, read_checkpoint
from cltrain.checkpoint.locate import LAST, latest_copy
from cltrain.errors import InputError
from cltrain.experiment.config import ModelConfig
from cltrain.experiment.pipeline import Pipeline
from cltrain.inference.loading import LoadedModel
from cltrain.training.update import STEP

_log = logging.getLogger(__name__)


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
    def of(
        cls,
        path: Path,
        model: LoadedModel,
        record: RunRecord | None = None,
        config: ModelConfig | None = None,
    ) -> Run:
        """`record` and `config` are the latest, for a caller that has them at hand."""
        saved, config = model.checkpoint.training, config or model.checkpoint.config
        # A folder's best.h5 knows nothing of the epochs after it, nor of a config changed on resuming.
        if path.is_dir() and record is None and (last := latest_copy(path / LAST)).is_file():
            try:
                latest = read_checkpoint(last)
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
