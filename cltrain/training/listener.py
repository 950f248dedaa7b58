"""What a run tells of itself, as it goes and when it has ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cltrain.checkpoint.format import Checkpoint, RunRecord
from cltrain.data.samples import Arrays, Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.inference.evaluator import Evaluator
from cltrain.training.plan import Plan

EvaluatorOf = Callable[[Arrays, Samples[Array]], Evaluator]
"""Is given weights and samples. It reuses what the run has compiled, where it can."""


@dataclass(frozen=True)
class Status:
    """A run at one moment."""

    plan: Plan
    record: RunRecord
    devices: Sequence[str]
    """One for each rank."""
    streams: bool
    folder: Path
    """Known once the run has started."""
    steps: int
    is_finished: bool


@dataclass(frozen=True)
class FitResult:
    """Stands for its run folder wherever a path is expected."""

    run: Path
    device: str
    """With several ranks, the first one's."""
    ranks: int
    amp: str
    epochs: int
    steps: int
    seconds: float
    ms_per_step: float | None
    """All the time from the first step to the last, but for validation, over the steps."""
    metrics: dict[str, float]
    """The last epoch's."""
    best_epoch: int | None
    best: dict[str, float]
    """The metrics of the epoch that best.h5 holds."""
    skipped_steps: int
    """Those that changed no weight, since a gradient was not finite."""
    stopped_early: bool
    """Whether `train.early_stopping` ended the run."""
    signal: int | None
    """What interrupted the run, if anything did."""

    def __fspath__(self) -> str:
        return str(self.run)


class Listener:
    """Is told how a run goes. Training waits for it, so it must be quick."""

    def preparing(self, run: Status) -> None:
        """The data is on the device, and compiling begins."""

    def started(self, run: Status) -> None:
        """The run has its folder, and the first step comes next."""

    def progressed(self, run: Status, metrics: dict[str, float]) -> None:
        """A few times a second, with the present epoch's figures so far."""

    def thawing(self, run: Status, epoch: int) -> None:
        """More layers train from this epoch on, and compiling begins again."""

    def epoch_done(self, run: Status) -> None:
        """After its validation. It is the last in the record's history."""

    def interrupted(self, signal: int) -> None:
        """A signal came while the run was training."""

    def finished(self, run: Status, evaluator: EvaluatorOf, best: Checkpoint | None) -> None:
        """Uninterrupted, with everything saved and the folder still locked. `best` may be at hand."""

    def abandoned(self, run: Status, signal: int) -> None:
        """A second signal came before the run was saved. This is called from its handler."""
