"""`cltrain sweep`: takes trials from a study until all have ended."""

import logging
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import optuna

from cltrain.checkpoint.locate import RUNS
from cltrain.engine import open_device
from cltrain.experiment.search_space import SearchSpace, load_sweep
from cltrain.files import replacing
from cltrain.sweep.database import DatabaseFailure
from cltrain.sweep.opening import open_study
from cltrain.sweep.study import Outcome, SharedStudy, TakenOver, TrialRecord
from cltrain.sweep.trial import TrialRun
from cltrain.training.checking import check_experiment, review_search
from cltrain.training.interrupts import StopRequest
from cltrain.training.listener import Status

BEST_CONFIG = "best.yaml"
WAIT_SECONDS = 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    folder: Path
    monitor: str
    total: int
    rows: list[TrialRecord]
    """Best first."""
    signal: int | None = None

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
    overrides: Sequence[str] = (),
    out: Path | None = None,
    storage: str | None = None,
    device: str | None = None,
    listener: SweepListener | None = None,
) -> SweepResult:
    """Starts the study in `out`, by default runs/<name>-sweep, or resumes it alongside any other workers.

    `device` is this worker's, and does not reach best.yaml.
    """
    space, listener = load_sweep(config, overrides), listener or SweepListener()
    folder, device = out or RUNS / f"{space.base.name}-sweep", device or space.base.device
    review_search(space, plan := check_experiment(space.base))
    monitor = plan.monitor
    device_name = open_device(device).name
    with _quiet_optuna(), open_study(space, plan, folder, storage) as study:
        del plan  # Each trial loads its own data.
        if study.total < space.section.trials:
            _log.info("The parameters have only %d combinations, and each is tried once.", study.total)
        worker = _Worker(space, study, folder, monitor.name, device, listener)
        with worker.stop:
            listener.joined(worker.result(), device_name)
            worker.work()
            return worker.result()


class _Worker:
    def __init__(
        self,
        space: SearchSpace,
        study: SharedStudy,
        folder: Path,
        monitor: str,
        device: str,
        listener: SweepListener,
    ):
        self._space, self._study, self._folder, self._monitor = space, study, folder, monitor
        self._device, self._listener = device, listener
        self.stop = StopRequest(listener.abandoned)

    def work(self) -> None:
        while not self.stop.signal:
            if trial := self._study.claim():
                try:
                    self._run(trial)
                except TakenOver:
                    _log.warning(
                        "trial %d went to another worker while this one was silent.", trial.number + 1
                    )
                self.result()
            elif left := [row for row in self._study.rows() if row.outcome.state in ("running", "waiting")]:
                self._listener.waiting(left)
                time.sleep(WAIT_SECONDS)
            else:
                return

    def result(self) -> SweepResult:
        """Returns the trials so far, and brings best.yaml up to date."""
        result = SweepResult(
            self._folder, self._monitor, self._study.total, self._study.rows(), self.stop.signal
        )
        if best := result.best:
            heading = f"# Trial {best.number} of the sweep, with {self._monitor} {best.outcome.score:.6g}.\n"
            with replacing(self._folder / BEST_CONFIG) as file:
                file.write((heading + self._space.experiment(best.values).to_yaml()).encode())
        return result

    def _run(self, trial: optuna.Trial) -> None:
        space, study, number = self._space, self._study, trial.number + 1
        values = study.values(trial)
        # Otherwise the numbers stay literals, and the trials share their kernels with `fit` too.
        shares_kernels = space.varies("model", "blocks", "loss", "outputs", "data")
        try:
            with study.heartbeat(trial):
                outcome = TrialRun(
                    self.stop,
                    shares_kernels,
                    lambda epoch, score: study.should_prune(trial, epoch, score) and space.section.prune,
                    lambda run: self._listener.progressed(number, run),
                ).train(lambda: space.experiment(values), self._folder / f"trial-{number}", self._device)
        except Exception:
            with suppress(DatabaseFailure, TakenOver):
                study.end(trial, Outcome("waiting"))
            raise
        study.end(trial, outcome)
        if outcome.state != "waiting":
            self._listener.ended(TrialRecord(number, values, outcome))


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
