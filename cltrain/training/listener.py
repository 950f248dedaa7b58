"""What a run tells of itself, as it goes and when it has ended."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cltrain.checkpoint.format import Epoch

if TYPE_CHECKING:
    from cltrain.training.loop import Training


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
    stopped_early: bool
    """Whether `train.early_stopping` ended the run."""
    signal: int | None
    """What interrupted the run, if anything did."""

    def __fspath__(self) -> str:
        return str(self.run)


class Listener:
    """Is told how a run goes. Training waits for it, so it must be quick."""

    def preparing(self, run: Training) -> None:
        """The data is on the device, and compiling begins."""

    def started(self, run: Training) -> None:
        """The run has its folder, and the first step comes next."""

    def progressed(self, run: Training, metrics: dict[str, float]) -> None:
        """A few times a second, with the present epoch's figures so far."""

    def thawing(self, run: Training, epoch: int) -> None:
        """More layers train from this epoch on, and compiling begins again."""

    def epoch_done(self, run: Training, epoch: Epoch) -> None:
        """After its validation."""

    def finished(self, run: Training) -> None:
        """Uninterrupted, with everything saved and the folder still locked. The state is free to use."""

    def abandoned(self, run: Training, signal: int) -> None:
        """A second signal came before the run was saved. This is called from its handler."""
