"""`fit`, from a config to a finished run: plan, choose the device, compile, and loop."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cltrain.caches import make_room
from cltrain.checkpoint.format import Checkpoint
from cltrain.checkpoint.locate import RUNS
from cltrain.data.feeding.ranks import ALONE, Ranks
from cltrain.engine import Device, open_device
from cltrain.experiment.config import Experiment, load_experiment
from cltrain.progress import stage
from cltrain.threads import in_background
from cltrain.training import run_folder
from cltrain.training.changes import fingerprints
from cltrain.training.kernel_choices import with_choices
from cltrain.training.listener import FitResult, Listener
from cltrain.training.lock import RunLock
from cltrain.training.loop import Training
from cltrain.training.memory import advice_if_too_large, check_thawed
from cltrain.training.plan import plan_run
from cltrain.training.ranks.replicas import instruct, instructions
from cltrain.training.resuming import SavedRun, name_of
from cltrain.training.step import TrainingStep

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainer:
    """How runs are carried out. Of several `ranks`, the lead fits or resumes, and the others follow."""

    listener: Listener = field(default_factory=Listener)
    debug: bool = False
    """Whether each step is waited for, so that one that diverges can be looked into."""
    ranks: Ranks = ALONE
    shares_kernels: bool = False

    def fit(
        self, experiment: Experiment, out: Path | None = None, overrides: Sequence[str] = ()
    ) -> FitResult:
        """Trains into `out`, by default a new folder under runs/. A run that cannot start leaves no folder.

        The experiment has its `overrides` applied already; they are only recorded.
        """
        started = time.perf_counter()
        if out is not None:
            run_folder.check_free(out)
        instruct(self.ranks, experiment)
        training = self._compiled(experiment, overrides)
        with closing(run_folder.create_run(experiment.name, out)) as lock:
            return training.run(lock, started)

    def resume(self, config: Path, out: Path | None = None, overrides: Sequence[str] = ()) -> FitResult:
        """Continues `out`, or else the newest run of the config's name. Without either, starts one."""
        started = time.perf_counter()
        folder = out or run_folder.newest_named(name_of(config, overrides))
        if folder is None or not run_folder.is_run(folder):
            experiment = load_experiment(config, overrides)
            if out is not None:
                run_folder.check_free(out)
            where = f"in {out}" if out else f"named {experiment.name} in {RUNS.absolute()}"
            _log.info("There is no run %s to resume, so training starts afresh.", where)
            return self.fit(experiment, out, overrides)
        with closing(RunLock(folder)) as lock:
            saved = SavedRun(folder)
            experiment, overrides = saved.experiment(config, overrides)
            instruct(self.ranks, experiment, saved.checkpoint)
            training = self._compiled(experiment, overrides, saved.checkpoint, saved.restore)
            saved.restore_best(training)
            del saved  # Its arrays are on the device now.
            return training.run(lock, started)

    def follow(self) -> None:
        experiment, resumed = instructions(self.ranks)
        self._compiled(experiment, (), resumed).follow()

    def _compiled(
        self,
        experiment: Experiment,
        overrides: Sequence[str],
        resumed: Checkpoint | None = None,
        restore: Callable[[Training], None] = lambda training: None,
    ) -> Training:
        is_settled = self.ranks.count == 1 and not resumed  # A resumed run may have its device from before.
        opening = in_background(partial(_checked_device, experiment)) if is_settled else None
        with stage("data"), self.ranks.in_turn():
            plan = plan_run(experiment, resumed)
        splits = in_background(partial(fingerprints, plan.dataset))
        kernels = resumed.training.record.kernels if resumed and resumed.training else None
        with stage("device"):
            device = (
                opening.result() if opening else open_device(self.ranks.choose_device(plan.experiment.device))
            )
            device = with_choices(device, kernels)
        with advice_if_too_large(plan, device, self.ranks):
            with stage("upload"):
                step = TrainingStep(plan, device, self.ranks, self.shares_kernels)
                check_thawed(step)
                training = Training(step, overrides, self.listener, self.debug, splits)
                restore(training)
            with stage("compile"):
                training.compile()
        make_room()
        return training


def _checked_device(experiment: Experiment) -> Device:
    """A new GPU's self-check takes seconds, which can pass while the data is read."""
    device = open_device(experiment.device)
    if experiment.amp == "auto" and device.kind == "gpu":
        device.fastest_amp()
    return device
