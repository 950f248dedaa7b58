"""`fit --resume`: finds a run, checks that it is still the same one, and puts its state back."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cltrain.checkpoint.format import Checkpoint, RunRecord, read_checkpoint
from cltrain.checkpoint.locate import BEST, LAST, RUNS, latest_copy
from cltrain.data.ranks import ALONE, Ranks
from cltrain.engine import open_device
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment, InvalidExperiment, load_experiment
from cltrain.experiment.pipeline import WEIGHTS
from cltrain.optim import loss_scale
from cltrain.spec.merging import read_extended
from cltrain.spec.overrides import Override
from cltrain.spec.values import as_typed
from cltrain.training import loop, run_folder
from cltrain.training.changes import config_changes, data_changes
from cltrain.training.kernel_choices import with_choices
from cltrain.training.listener import FitResult, Listener
from cltrain.training.lock import RunLock
from cltrain.training.loop import Training
from cltrain.training.memory import advice_if_too_large, check_thawed
from cltrain.training.ranks.replicas import instruct
from cltrain.training.saver import BEST_WHOLE_EPOCH
from cltrain.training.step import TrainingStep, prepare_step
from cltrain.training.update import STEP

_log = logging.getLogger(__name__)
_MOST_LISTED = 10


@dataclass(frozen=True)
class _Saved:
    path: Path
    checkpoint: Checkpoint
    record: RunRecord
    steps: int


def resume(
    config: Path,
    out: Path | None = None,
    overrides: Sequence[str] = (),
    listener: Listener | None = None,
    debug: bool = False,
    ranks: Ranks = ALONE,
) -> FitResult:
    """Continues `out`, or else the newest run of the config's name. Without either, starts one."""
    started = time.perf_counter()
    folder = out or run_folder.newest_named(_name_of(config, overrides))
    if folder is None or not run_folder.is_run(folder):
        experiment = load_experiment(config, overrides)
        if out is not None:
            run_folder.check_free(out)
        where = f"in {out}" if out else f"named {experiment.name} in {RUNS.absolute()}"
        _log.info("There is no run %s to resume, so training starts afresh.", where)
        return loop.fit(experiment, out, overrides, listener, debug, ranks)
    with closing(RunLock(folder)) as lock:
        return _prepare(config, folder, overrides, listener or Listener(), debug, ranks).run(lock, started)


def _name_of(config: Path, overrides: Sequence[str]) -> str:
    try:
        return load_experiment(config, overrides).name
    except InvalidExperiment:  # The run's earlier overrides may supply what it lacks.
        names = [read_extended(config, Experiment, []).get("name", config.stem)]
        given = (Override.parse(text, []) for text in overrides)
        return str(as_typed([*names, *(each.value for each in given if each.keys == ("name",))][-1]))


def _prepare(
    config: Path, folder: Path, given: Sequence[str], listener: Listener, debug: bool, ranks: Ranks
) -> Training:
    last, best = _read(folder, LAST, BEST), _read(folder, BEST, LAST)
    # best.h5 is written first, so a kill may have left it the later one.
    saved = max(filter(None, (last, best)), key=lambda each: each.steps, default=None)
    earlier = run_folder.read_overrides(folder)
    if earlier is None:
        earlier = list(saved.record.overrides) if saved else []
    repeated = earlier[len(earlier) - len(given) :] == list(given)
    overrides = [*earlier[: len(earlier) - len(given) * repeated], *given]
    written_out = config.resolve() == (folder / run_folder.CONFIG).resolve()
    experiment = load_experiment(config, given if written_out else overrides)
    if earlier and not written_out:
        _log.info("Earlier overrides: %s", " ".join(earlier))
    checkpoint, kernels = (saved.checkpoint, saved.record.kernels) if saved else (None, None)
    instruct(ranks, experiment, checkpoint)
    with advice_if_too_large(experiment, ranks=ranks):
        device = with_choices(open_device(ranks.choose_device(experiment.device)), kernels)
        step = prepare_step(experiment, device, checkpoint, ranks)
        check_thawed(step)
        training = Training(step, overrides, listener, debug)
        if saved:
            _check_same(training, saved)
            _restore(training, saved)
        else:
            _log.info("%s has no checkpoint to resume, so training starts afresh there.", folder)
        training.compile()
    if saved:
        _restore_best(training, folder, best)
    return training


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
    changes = config_changes(saved.checkpoint.experiment, step.experiment)
    faults = [str(change) for change in changes if not change.is_free]
    if not any(fault.startswith(("data", "seed")) for fault in faults):
        faults += data_changes(saved.checkpoint, step.dataset, new.splits)
    if not faults and (faults := _state_changes(step, saved.checkpoint)):
        faults = [*(str(change) for change in changes if change.path.startswith("optimizer")), *faults]
    if faults:
        more = [f"and {len(faults) - _MOST_LISTED} more"] if len(faults) > _MOST_LISTED else []
        advice = "Undo that, or leave out --resume to start a new run."
        lines = [f"cannot resume {saved.path.parent}: it has changed.", *faults[:_MOST_LISTED], *more, advice]
        raise InputError("\n  ".join(lines))
    if training.total_steps < saved.steps:
        raise InputError(
            f"cannot resume {saved.path.parent}: it has taken {saved.steps:,} steps, and train.epochs and "
            f"train.max_steps now allow {training.total_steps:,}. Raise them, or leave out --resume."
        )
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
    weights = {WEIGHTS + name: array for name, array in checkpoint.weights.items()}
    return {**weights, **checkpoint.training.arrays}


def _state_changes(step: TrainingStep, checkpoint: Checkpoint) -> list[str]:
    """The loss scale comes and goes with fp16."""
    held = {name: f"{array.dtype} {array.shape}" for name, array in _arrays(checkpoint).items()}
    needed = {name: f"{(t := step.state.tensors[name]).dtype} {t.shape}" for name in step.changing}
    return [
        f"{name} was saved as {held.get(name, 'nothing')}, and the run needs {needed.get(name, 'nothing')}"
        for name in held | needed
        if held.get(name) != needed.get(name)
        and (name not in loss_scale.INITIAL_STATE or (name in held and name in needed))
    ]


def _restore(training: Training, saved: _Saved) -> None:
    state, history = training.step.state, saved.record.history
    state.update({name: array for name, array in _arrays(saved.checkpoint).items() if name in state})
    training.steps = saved.steps
    if history and _is_reopened(training, history[-1].step):
        history = history[:-1]
    training.record = training.record.model_copy(update={"history": history})


def _is_reopened(training: Training, end: int) -> bool:
    """Whether `max_steps` ended an epoch at this step, and that epoch now goes on."""
    return end % training.record.steps_per_epoch > 0 and end < training.total_steps


def _restore_best(training: Training, folder: Path, best: _Saved | None) -> None:
    """The score to beat is that of the file, so that the two always agree."""
    if best and _is_reopened(training, best.steps):
        run_folder.put_back(folder / BEST_WHOLE_EPOCH, best.path)
        best = _read(folder, BEST, LAST)
    if best:
        scores = {"best_score": best.record.best_score, "best_epoch": best.record.best_epoch}
        training.record = training.record.model_copy(update=scores)
    elif training.record.history:
        _log.warning("%s has no %s, so the best epoch is chosen among those to come.", folder, BEST)
