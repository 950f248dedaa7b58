"""A study that workers share: who runs which trial, and how each has ended.

A worker sends a heartbeat every few seconds. A trial without one goes back into the queue under its own
number, so the study never holds more trials than were asked for, nor two with the same values.
"""

import logging
import math
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, Trial, TrialState

from cltrain.experiment.search_space import SearchSpace
from cltrain.sweep.database import Database, DatabaseFailure
from cltrain.sweep.sampler import propose, values_of

HEARTBEAT_SECONDS, SILENCE_SECONDS = 3.0, 30.0
MAX_LOST_WORKERS = 3
"""A trial that has outlived so many workers is probably what kills them."""
FINISHED_BEFORE_PRUNING = 3
_log = logging.getLogger(__name__)

Stage = Literal["complete", "pruned", "failed", "running", "waiting"]
_STATES: dict[Stage, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "running": TrialState.RUNNING,
    "waiting": TrialState.WAITING,
}


@dataclass(frozen=True)
class Outcome:
    state: Stage
    score: float | None = None
    """The score of the best epoch."""
    epochs: int = 0
    error: str | None = None
    run: str | None = None
    """Its folder's name, in the sweep's folder on the machine that ran it."""


@dataclass(frozen=True)
class TrialRecord:
    number: int
    """Counted from 1."""
    values: dict[str, Any]
    outcome: Outcome


class TakenOver(Exception):
    """This worker was silent for so long that its trial went to another."""


class SharedStudy:
    def __init__(self, database: Database, study: optuna.Study, space: SearchSpace):
        self._database, self._study, self.space = database, study, space
        self._study_id = database.storage.get_study_id_from_name(study.study_name)
        self._worker = secrets.token_hex(8)
        study.pruner = optuna.pruners.MedianPruner(FINISHED_BEFORE_PRUNING)
        self.total = int(min(space.section.trials, space.combinations))

    def rows(self) -> list[TrialRecord]:
        """Best first. A pruned trial's score is from fewer epochs, so it comes after the complete ones."""
        with self._database.errors():
            rows = list(map(self._record, self._study.get_trials(deepcopy=False)))
        sign = -1 if self._study.direction == optuna.study.StudyDirection.MAXIMIZE else 1

        def rank(row: TrialRecord) -> tuple[int, float]:
            score = row.outcome.score
            return list(_STATES).index(row.outcome.state), math.inf if score is None else sign * score

        return sorted(rows, key=rank)

    def values(self, trial: Trial | FrozenTrial) -> dict[str, Any]:
        return values_of(self.space, trial.params)

    def _record(self, trial: FrozenTrial) -> TrialRecord:
        state = next(name for name, each in _STATES.items() if each == trial.state)
        facts = trial.user_attrs.get("outcome", {}) if trial.state.is_finished() else {}
        return TrialRecord(trial.number + 1, self.values(trial), Outcome(**facts | {"state": state}))

    def claim(self) -> Trial | None:
        """A trial that waits, or else a new one; None if others have all that are left."""
        with self._database.lock():
            now = self._database.now()
            for trial in self._study.get_trials(states=[TrialState.RUNNING]):
                if now - trial.user_attrs.get("heartbeat", 0) > SILENCE_SECONDS:
                    self._recover(trial)
            trials = self._study.get_trials(deepcopy=False)
            if not any(trial.state == TrialState.WAITING for trial in trials):
                if len(trials) >= self.total:
                    return None
                self._study.add_trial(propose(self.space, trials, self._study.direction))
            claimed = self._study.ask()
            claimed.set_user_attr("worker", self._worker)
            claimed.set_user_attr("heartbeat", self._database.now())
            return claimed

    @contextmanager
    def heartbeat(self, trial: Trial) -> Iterator[None]:
        done, database = threading.Event(), self._database

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                # The next beat may get through, and the trial itself notices if it is no longer ours.
                with suppress(DatabaseFailure, TakenOver, UpdateFinishedTrialError), database.errors():
                    self._check_owner(trial)
                    database.storage.set_trial_user_attr(self._id(trial), "heartbeat", database.now())

        heart = threading.Thread(target=beat, name="cltrain-heartbeat", daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()

    def should_prune(self, trial: Trial, epoch: int, score: float) -> bool:
        """Records an epoch's score, and compares the trial's best with the finished trials at that epoch."""
        with self._database.lock():
            self._check_owner(trial)
            trial.report(score, epoch)
            return self.space.section.prune and trial.should_prune()

    def end(self, trial: Trial, outcome: Outcome) -> None:
        """An outcome of `waiting` hands the trial back."""
        with self._database.lock():
            self._check_owner(trial)
            self._end(trial, outcome)

    def _end(self, trial: Trial | FrozenTrial, outcome: Outcome) -> None:
        storage, trial_id = self._database.storage, self._id(trial)
        storage.set_trial_user_attr(trial_id, "outcome", vars(outcome))
        scores = None if outcome.score is None else [outcome.score]
        storage.set_trial_state_values(trial_id, _STATES[outcome.state], scores)

    def _recover(self, trial: FrozenTrial) -> None:
        losses = trial.user_attrs.get("workers_lost", 0) + 1
        self._database.storage.set_trial_user_attr(self._id(trial), "workers_lost", losses)
        if losses < MAX_LOST_WORKERS:
            _log.info(
                "The worker of trial %d has gone silent, so the trial is taken up again.", trial.number + 1
            )
            self._end(trial, Outcome("waiting"))
        else:
            error = f"{losses} workers died while running it. It may need more memory than they have."
            self._end(trial, Outcome("failed", error=error))

    def _check_owner(self, trial: Trial) -> None:
        stored = self._database.storage.get_trial(self._id(trial))
        if stored.state != TrialState.RUNNING or stored.user_attrs.get("worker") != self._worker:
            raise TakenOver

    def _id(self, trial: Trial | FrozenTrial) -> int:
        return self._database.storage.get_trial_id_from_study_id_trial_number(self._study_id, trial.number)
