"""`fit --resume`: finds a run, checks that it is still the same one, and puts its state back."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cltrain.checkpoint.format import Checkpoint, RunRecord, read_checkpoint
from cltrain.checkpoint.locate import BEST, LAST, latest_copy, moved_along, tell_of_moves
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment, InvalidExperiment, load_experiment
from cltrain.experiment.pipeline import WEIGHTS
from cltrain.inference.evaluator import CARRIED
from cltrain.optim import loss_scale
from cltrain.spec.merging import read_extended
from cltrain.spec.overrides import Override
from cltrain.spec.values import as_typed
from cltrain.training import run_folder
from cltrain.training.changes import config_changes, data_changes
from cltrain.training.loop import Training
from cltrain.training.saver import BEST_WHOLE_EPOCH
from cltrain.training.step import TrainingStep
from cltrain.training.update import STEP

_log = logging.getLogger(__name__)
_MOST_LISTED = 10


@dataclass(frozen=True)
class _Saved:
    path: Path
    checkpoint: Checkpoint
    record: RunRecord
    steps: int


def name_of(config: Path, overrides: Sequence[str]) -> str:
    try:
        return load_experiment(config, overrides).name
    except InvalidExperiment:  # The run's earlier overrides may supply what it lacks.
        names = [read_extended(config, Experiment, []).get("name", config.stem)]
        given = (Override.parse(text, []) for text in overrides)
        return str(as_typed([*names, *(each.value for each in given if each.keys == ("name",))][-1]))


class SavedRun:
    """A run folder, which may have been left before its first checkpoint."""

    def __init__(self, folder: Path):
        self._folder, last, self._best = folder, _read(folder, LAST, BEST), _read(folder, BEST, LAST)
        # best.h5 is written first, so a kill may have left it the later one.
        self._latest = max(filter(None, (last, self._best)), key=lambda each: each.steps, default=None)
        self.checkpoint = self._latest.checkpoint if self._latest else None

    def experiment(self, config: Path, given: Sequence[str]) -> tuple[Experiment, list[str]]:
        """The config with the run's earlier overrides and then the given ones, and all those overrides."""
        earlier = run_folder.read_overrides(self._folder)
        if earlier is None:
            earlier = list(self._latest.record.overrides) if self._latest else []
        repeated = earlier[len(earlier) - len(given) :] == list(given)
        overrides = [*earlier[: len(earlier) - len(given) * repeated], *given]
        written_out = config.resolve() == (self._folder / run_folder.CONFIG).resolve()
        experiment = load_experiment(config, given if written_out else overrides)
        if self.checkpoint:
            stored = experiment.paths()
            experiment = experiment.with_data_at(
                partial(moved_along, then=self.checkpoint.folder, now=self._folder)
            )
            tell_of_moves(stored, experiment.paths())
        if earlier and not written_out:
            _log.info("Earlier overrides: %s", " ".join(earlier))
        return experiment, overrides

    def restore(self, training: Training) -> None:
        if (saved := self._latest) is None:
            _log.info("%s has no checkpoint to resume, so training starts afresh there.", self._folder)
            return
        state, history = training.step.state, saved.record.history
        if history and _is_reopened(training, history[-1].step):
            history = history[:-1]
        training.steps, training.record = saved.steps, training.record.model_copy(update={"history": history})
        _check_same(training, saved)
        state.update({name: array for name, array in _arrays(saved.checkpoint).items() if name in state})
        training.is_saved = training.is_finished and saved.path.name == LAST

    def restore_best(self, training: Training) -> None:
        """The score to beat is that of the file, so that the two always agree."""
        folder, best = self._folder, self._best
        if best and _is_reopened(training, best.steps):
            run_folder.put_back(folder / BEST_WHOLE_EPOCH, best.path)
            best = _read(folder, BEST, LAST)
        if best:
            scores = {"best_score": best.record.best_score, "best_epoch": best.record.best_epoch}
            training.record = training.record.model_copy(update=scores)
        elif training.record.history:
            _log.warning("%s has no %s, so the best epoch is chosen among those to come.", folder, BEST)


def _read(folder: Path, name: str, other: str) -> _Saved | None:
    path = latest_copy(folder / name)
    if not path.exists():
        return None
    try:
        checkpoint = read_checkpoint(path)
        if checkpoint.training is None or STEP not in checkpoint.training.arrays:
            raise InputError(f"{path}: it holds a model, but not the state that training goes on from.")
    except InputError as error:
        if not (folder / other).exists():
            raise
        raise InputError(f"{error}\n  Or move it out of the folder, to resume from {other}.") from error
    return _Saved(path, checkpoint, checkpoint.training.record, int(checkpoint.training.arrays[STEP]))


def _check_same(training: Training, saved: _Saved) -> None:
    step, old, new = training.step, saved.record, training.record
    assert isinstance(saved.checkpoint.config, Experiment)
    if leaked := step.plan.dataset.division.leaked:
        raise InputError(
            f"cannot resume {saved.path.parent}: {leaked:,} of its validation samples are copies of training "
            "samples, so its scores are too good.\n  Leave out --resume: a new run keeps copies on one side."
        )
    changes = config_changes(saved.checkpoint.config, step.plan.experiment)
    faults = [str(change) for change in changes if not change.is_free]
    if not any(fault.startswith(("data", "seed")) for fault in faults):
        faults += data_changes(saved.checkpoint, step.plan.dataset, new.splits)
    if not faults and (faults := _state_changes(step, saved.checkpoint)):
        faults = [*(str(change) for change in changes if change.path.startswith("optimizer")), *faults]
    if faults:
        more = [f"and {len(faults) - _MOST_LISTED} more"] if len(faults) > _MOST_LISTED else []
        advice = "Undo that, or leave out --resume to start a new run."
        lines = [f"cannot resume {saved.path.parent}: it has changed.", *faults[:_MOST_LISTED], *more, advice]
        raise InputError("\n  ".join(lines))
    if training.plan.total_steps < saved.steps:
        raise InputError(
            f"cannot resume {saved.path.parent}: it has taken {saved.steps:,} steps, and train.epochs and "
            f"train.max_steps now allow {training.plan.total_steps:,}. Raise them, or leave out --resume."
        )
    if training.is_finished:
        return
    _log.info("Resuming %s after step %s.", saved.path.parent, f"{saved.steps:,}")
    for change in changes:
        if change.path == "train.epochs":
            how = "stretches" if change.new > change.old else "shrinks"
            _log.info("%s, so the schedule %s to the new length.", change, how)
        elif change.path not in ("device", "amp"):
            _log.info("%s.", change)
    if old.ranks != new.ranks:
        _log.info("The number of ranks was %d, and is now %d, so rounding differs.", old.ranks, new.ranks)
    drivers = {record.kernels and record.kernels.driver for record in (old, new)}
    if (old.device, old.amp) != (new.device, new.amp) or len(drivers) > 1:
        _log.info(
            "The run was on %s with amp %s. With another device, driver or precision, rounding differs.",
            *(old.device, old.amp),
        )


def _arrays(checkpoint: Checkpoint) -> dict[str, Array]:
    assert checkpoint.training
    frozen = checkpoint.base.weights if checkpoint.base else {}
    weights = {WEIGHTS + name: array for name, array in checkpoint.weights.items() if name not in frozen}
    return {**weights, **checkpoint.training.arrays}


def _state_changes(step: TrainingStep, checkpoint: Checkpoint) -> list[str]:
    """The loss scale comes and goes with fp16, and format 1 carried no sums."""
    held = {name: f"{array.dtype} {array.shape}" for name, array in _arrays(checkpoint).items()}
    needed = {name: f"{(t := step.state.tensors[name]).dtype} {t.shape}" for name in step.changing}
    return [
        f"{name} was saved as {held.get(name, 'nothing')}, and the run needs {needed.get(name, 'nothing')}"
        for name in held | needed
        if held.get(name) != needed.get(name)
        and (
            not (name in loss_scale.INITIAL_STATE or name.endswith(CARRIED))
            or (name in held and name in needed)
        )
    ]


def _is_reopened(training: Training, end: int) -> bool:
    """Whether `max_steps` ended an epoch at this step, and that epoch now goes on."""
    return end % training.record.steps_per_epoch > 0 and end < training.plan.total_steps
