"""`cltrain sweep`: takes trials from a study until all have ended."""

import itertools
import json
import logging
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import optuna

from cltrain.checkpoint.locate import RUNS
from cltrain.engine import open_device
from cltrain.errors import CltrainError, InputError
from cltrain.experiment.search_space import load_sweep
from cltrain.files import replacing
from cltrain.sweep.database import DatabaseFailure
from cltrain.sweep.opening import open_study
from cltrain.sweep.study import Outcome, SharedStudy, Stage, TakenOver, TrialRecord
from cltrain.training import run_folder
from cltrain.training.checking import check_experiment, review_search
from cltrain.training.fit import Trainer
from cltrain.training.interrupts import StopRequest
from cltrain.training.listener import FitResult, Listener, Status

BEST_CONFIG = "best.yaml"
WAIT_SECONDS = 1.0
GRACE_SHARE = 0.25
"""Of a trial's steps, in which it is never pruned: a warm-up or a high rate starts slowly."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    folder: Path
    monitor: str
    total: int
    rows: list[TrialRecord]
    """Best first."""
    signal: int | None

    @property
    def best(self) -> TrialRecord | None:
        return next((row for row in self.rows if row.outcome.state == "complete"), None)


class SweepListener:
    def joined(self, so_far: SweepResult, device: str) -> None:
        """The study is open."""

    def progressed(self, trial: int, run: Status) -> None:
        """A few times a second while a trial trains."""

    def ended(self, row: TrialRecord) -> None:
        """One of this worker's trials is complete, pruned or failed."""

    def waiting(self, rows: Sequence[TrialRecord]) -> None:
        """Other workers have all the trials that are left. This one stays, in case they die."""

    def abandoned(self, signal: int) -> None:
        """A second signal came before the trial was handed back. This is called from its handler."""


def sweep(
    config: Path,
    overrides: Sequence[str],
    out: Path | None,
    storage: str | None,
    device: str | None,
    listener: SweepListener,
) -> SweepResult:
    """Starts the study in `out`, by default runs/<name>-sweep, or resumes it alongside any other workers.

    `device` is this worker's, and does not reach best.yaml.
    """
    space = load_sweep(config, overrides)
    folder, device = out or RUNS / f"{space.base.name}-sweep", device or space.base.device
    plan = review_search(space, check_experiment(space.base))
    monitor, device_name = plan.monitor.name, open_device(device).name
    with _quiet_optuna(), open_study(space, plan, folder, storage) as study:
        del plan  # Each trial loads its own data.
        if study.total < space.section.trials:
            _log.info("The parameters have only %d combinations, and each is tried once.", study.total)
        with StopRequest(listener.abandoned) as stop:
            worker = Worker(study, folder, monitor, device, listener, stop)
            listener.joined(worker.result(), device_name)
            worker.work()
            return worker.result()


@dataclass(frozen=True)
class Worker:
    study: SharedStudy
    folder: Path
    monitor: str
    device: str
    listener: SweepListener
    stop: StopRequest

    def work(self) -> None:
        while not self.stop.signal:
            if trial := self.study.claim():
                try:
                    self._run(trial)
                except TakenOver:
                    _log.warning(
                        "trial %d went to another worker while this one was silent.", trial.number + 1
                    )
                self.result()
            elif left := [row for row in self.study.rows() if row.outcome.state in ("running", "waiting")]:
                self.listener.waiting(left)
                time.sleep(WAIT_SECONDS)
            else:
                return

    def result(self) -> SweepResult:
        """Returns the trials so far, and brings best.yaml up to date."""
        result = SweepResult(self.folder, self.monitor, self.study.total, self.study.rows(), self.stop.signal)
        if best := result.best:
            heading = f"# Trial {best.number} of the sweep, with {self.monitor} {best.outcome.score:.6g}.\n"
            with replacing(self.folder / BEST_CONFIG) as file:
                file.write((heading + self.study.space.experiment(best.values).to_yaml()).encode())
        return result

    def _run(self, trial: optuna.Trial) -> None:
        try:
            with self.study.heartbeat(trial):
                outcome = TrialRun(self, trial).train()
        except Exception:
            with suppress(DatabaseFailure, TakenOver):
                self.study.end(trial, Outcome("waiting"))
            raise
        self.study.end(trial, outcome)
        if outcome.state != "waiting":
            self.listener.ended(TrialRecord(trial.number + 1, self.study.values(trial), outcome))


class _Ended(Exception):
    """Leaves the training loop, with the trial's outcome."""


class TrialRun(Listener):
    def __init__(self, worker: Worker, trial: optuna.Trial):
        self._worker, self._trial = worker, trial
        self._run: Status | None = None

    def train(self) -> Outcome:
        """Raises what is no fault of the trial, such as a full disk, since the next would fare no better."""
        try:
            result = self._fit(self._worker.folder / f"trial-{self._trial.number + 1}")
        except _Ended as ended:
            return ended.args[0]
        except (DatabaseFailure, TakenOver, OSError):
            raise
        except Exception as error:
            if isinstance(error.__cause__, OSError):
                raise
            known = isinstance(error, CltrainError)
            return self._outcome("failed", str(error) if known else f"{type(error).__name__}: {error}")
        if result.signal:
            return Outcome("waiting")
        if result.best_epoch is None:
            return self._outcome("failed", "no epoch had a finite score.")
        return self._outcome("complete")

    def interrupted(self, signal: int) -> None:
        self._worker.stop.ask(signal)  # Also for a trial that is pruned or fails just after it.

    def started(self, run: Status) -> None:
        self._run = run
        if self._worker.stop.signal:  # It came before the loop was listening.
            raise _Ended(Outcome("waiting"))

    def progressed(self, run: Status, metrics: dict[str, float]) -> None:
        self._worker.listener.progressed(self._trial.number + 1, run)

    def epoch_done(self, run: Status) -> None:
        self._run, epoch = run, run.record.history[-1]
        score = epoch.metrics[run.plan.monitor.name]
        behind = math.isfinite(score) and self._worker.study.should_prune(self._trial, epoch.epoch, score)
        if behind and not run.is_finished and run.steps >= GRACE_SHARE * run.plan.total_steps:
            raise _Ended(self._outcome("pruned"))

    def abandoned(self, run: Status, signal: int) -> None:
        self._worker.listener.abandoned(signal)

    def _fit(self, folder: Path) -> FitResult:
        study, device = self._worker.study, self._worker.device
        # Otherwise the numbers stay literals, and the trials share their kernels with `fit` too.
        trainer = Trainer(
            self, shares_kernels=study.space.varies("model", "blocks", "loss", "outputs", "data")
        )
        try:
            if run_folder.is_run(folder):  # An earlier worker has begun it here.
                return trainer.resume(folder / run_folder.CONFIG, folder, [f"device={json.dumps(device)}"])
        except InputError as error:
            _log.warning("the trial starts afresh: %s", str(error).partition("\n")[0])
        spares = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
        unused = next(each for each in itertools.chain([folder], spares) if not each.exists())
        experiment = study.space.experiment(study.values(self._trial))
        return trainer.fit(experiment.model_copy(update={"device": device}), unused)

    def _outcome(self, state: Stage, error: str | None = None) -> Outcome:
        if self._run is None:
            return Outcome(state, error=error)
        record = self._run.record
        score = None if error else record.best_score
        return Outcome(state, score, len(record.history), error, self._run.folder.name)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    """Optuna would narrate each draw, and warn of each epoch that a resumed trial reports again."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            warnings.filterwarnings("ignore", "The reported value is ignored")
            yield
    finally:
        optuna.logging.set_verbosity(level)
