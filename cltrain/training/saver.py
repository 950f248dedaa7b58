"""Keeps last.h5 and best.h5 up to date without holding training up.

An epoch may be shorter than the writing of one checkpoint. So files are written in the background and at
a limited rate, and between two writes the best epoch so far waits as a copy.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from cltrain.engine import Program, jit
from cltrain.errors import RunError
from cltrain.model.checkpoint import Checkpoint, RunRecord, TrainingState, write_checkpoint
from cltrain.model.locate import BEST, LAST
from cltrain.model.pipeline import WEIGHTS
from cltrain.training.step import TrainingStep
from cltrain.training.update import STEP

SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 120.0
"""Seconds between saves. Within these, the pause is a hundred times what the last save took."""
DEVICE_COPY_BYTES = 64 * 2**20
"""Up to this size the best epoch waits on the device, where a copy is nearly free. Larger models have
epochs long enough to hide a read, and need the memory."""
_COPY = "best/"


class Diverged(RunError):
    """Training produced numbers that are not finite."""


class Saver:
    def __init__(self, step: TrainingStep):
        self._step, self._state = step, step.state
        self._copy: Program | None = None
        if sum(self._state.tensors[name].nbytes for name in step.changing) <= DEVICE_COPY_BYTES:
            self._copy = jit(lambda now: {_COPY + name: now[name] for name in step.changing}, self._state)
        self._best: Checkpoint | RunRecord | None = None  # Not yet written; a record if on the device.
        self._writer = ThreadPoolExecutor(1, "cltrain-saver")
        self._writing: Future[None] | None = None
        self._best_in_writing: Checkpoint | None = None
        self._due = 0.0

    def start(self, folder: Path) -> None:
        self._folder, self._due = folder, time.monotonic() + SHORTEST_PAUSE

    def epoch_done(self, record: RunRecord, is_best: bool) -> None:
        if is_best and self._copy:
            self._copy()
            self._best = record
        elif is_best:
            self._best = self._snapshot(record)
        if self._writing is None or self._writing.done():
            self._wait()
            if time.monotonic() >= self._due:
                self._save(record)

    def finish(self, record: RunRecord | None) -> None:
        """Returns when all is on the disk. Without a record, the present state is not worth keeping."""
        # What failed to be written is tried again: the disk may have room now.
        with suppress(RunError):
            self._wait()
        self._save(record)
        self._wait()

    def close(self) -> None:
        self._writer.shutdown(wait=False)

    def _save(self, record: RunRecord | None) -> None:
        started, best = time.monotonic(), self._best
        if isinstance(best, RunRecord):
            best = self._snapshot(best, _COPY)
        # An unwritten best epoch is newer than last.h5, so it stands in for a state that is not kept.
        last = best if record is None else self._snapshot(record)
        self._best = None
        self._writing = self._writer.submit(self._write, {BEST: best, LAST: last}, started)
        self._best_in_writing = best

    def _write(self, files: dict[str, Checkpoint | None], started: float) -> None:
        # In order: last.h5 must not name a best epoch that best.h5 does not hold yet.
        for name, checkpoint in files.items():
            if checkpoint:
                _refuse_non_finite(checkpoint)
                write_checkpoint(self._folder / name, checkpoint)
        now = time.monotonic()
        self._due = now + min(max(100 * (now - started), SHORTEST_PAUSE), LONGEST_PAUSE)

    def _wait(self) -> None:
        """Waits for the write in progress, and raises its error."""
        writing, self._writing = self._writing, None
        best, self._best_in_writing = self._best_in_writing, None
        if writing and (error := writing.exception()):
            self._best = self._best or best
            raise error

    def _snapshot(self, record: RunRecord, prefix: str = "") -> Checkpoint:
        arrays = {name: self._state[prefix + name] for name in self._step.changing}
        weights = {name: arrays.pop(WEIGHTS + name) for name in self._step.pipeline.network.weights}
        dataset = self._step.dataset
        return Checkpoint(
            self._step.experiment,
            dataset.description,
            dataset.transforms,
            weights,
            TrainingState(record, arrays),
        )


def _refuse_non_finite(checkpoint: Checkpoint) -> None:
    """The step looks only at the loss, so a bad gradient may have got this far."""
    assert checkpoint.training
    arrays = checkpoint.training.arrays
    for name, array in {**checkpoint.weights, **arrays}.items():
        if not np.isfinite(array).all():
            raise Diverged(f"{name} is no longer finite at step {arrays[STEP]}")
