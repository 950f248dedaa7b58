"""Trains one trial, and says how it ended."""

import itertools
import json
import logging
import math
from collections.abc import Callable
from pathlib import Path

from cltrain.errors import CltrainError, InputError
from cltrain.experiment.config import Experiment
from cltrain.sweep.database import DatabaseFailure
from cltrain.sweep.study import Outcome, Stage, TakenOver
from cltrain.training import run_folder
from cltrain.training.fit import Trainer
from cltrain.training.interrupts import StopRequest
from cltrain.training.listener import FitResult, Listener, Status

GRACE_SHARE = 0.25
"""Of a trial's steps, in which it is never pruned: a warm-up or a high rate starts slowly."""
_log = logging.getLogger(__name__)


class _Pruned(Exception):
    pass


class _Interrupted(Exception):
    pass


class TrialRun(Listener):
    def __init__(
        self,
        stop: StopRequest,
        shares_kernels: bool,
        is_behind: Callable[[int, float], bool],
        progressed: Callable[[Status], None],
    ):
        self._stop, self._trainer = stop, Trainer(self, shares_kernels=shares_kernels)
        self._is_behind, self._progressed = is_behind, progressed
        self._run: Status | None = None

    def train(self, experiment: Callable[[], Experiment], folder: Path, device: str) -> Outcome:
        """Raises what is no fault of the trial, such as a full disk, since the next would fare no better."""
        try:
            result = self._resumed(folder, device) or self._trainer.fit(
                experiment().model_copy(update={"device": device}), _unused(folder)
            )
        except _Pruned:
            return self._outcome("pruned")
        except _Interrupted:
            return Outcome("waiting")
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
        self._stop.ask(signal)  # Also for a trial that is pruned or fails just after it.

    def started(self, run: Status) -> None:
        self._run = run
        if self._stop.signal:  # It came before the loop was listening.
            raise _Interrupted

    def progressed(self, run: Status, metrics: dict[str, float]) -> None:
        self._progressed(run)

    def epoch_done(self, run: Status) -> None:
        self._run, epoch = run, run.record.history[-1]
        score = epoch.metrics[run.plan.monitor.name]
        behind = math.isfinite(score) and self._is_behind(epoch.epoch, score)
        if behind and not run.is_finished and run.steps >= GRACE_SHARE * run.plan.total_steps:
            raise _Pruned

    def abandoned(self, run: Status, signal: int) -> None:
        self._stop.insisted(signal)

    def _resumed(self, folder: Path, device: str) -> FitResult | None:
        """An earlier worker may have begun it here."""
        try:
            if run_folder.is_run(folder):
                return self._trainer.resume(
                    folder / run_folder.CONFIG, folder, [f"device={json.dumps(device)}"]
                )
        except InputError as error:
            _log.warning("the trial starts afresh: %s", str(error).partition("\n")[0])
        return None

    def _outcome(self, state: Stage, error: str | None = None) -> Outcome:
        if self._run is None:
            return Outcome(state, error=error)
        record = self._run.record
        score = None if error else record.best_score
        return Outcome(state, score, len(record.history), error, self._run.folder.name)


def _unused(folder: Path) -> Path:
    spares = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([folder], spares) if not each.exists())
