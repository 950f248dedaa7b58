"""Keeps last.h5 and best.h5 up to date without holding training up.

An epoch may be shorter than the writing of one checkpoint. So files are written in the background and at
a limited rate, and between two writes the best epoch so far waits as a copy.
"""

import logging
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from cltrain.checkpoint.format import Checkpoint, RunRecord, TrainingState, write_checkpoint
from cltrain.checkpoint.locate import BEST, LAST, latest_copy, spare_name
from cltrain.engine import Program, jit
from cltrain.errors import RunError
from cltrain.experiment.pipeline import WEIGHTS
from cltrain.files import is_refusal, replacing
from cltrain.training.lock import RunLock
from cltrain.training.step import TrainingStep
from cltrain.training.update import FAILED_STEP, STEP

SHORTEST_PAUSE, LONGEST_PAUSE = 5.0, 120.0
"""Seconds between saves, and before the first, which would otherwise weigh on a short run."""
PAUSE_FACTOR = 300
"""Within those, the pause is so many times what the last save took. On a CPU, writing slows the steps too."""
DEVICE_COPY_BYTES = 64 * 2**20
"""Up to this size the best epoch waits on the device, where a copy is nearly free. Larger models have
epochs long enough to hide a read, and need the memory."""
BEST_WHOLE_EPOCH = ".best-whole-epoch.h5"
"""What best.h5 held before an epoch that `max_steps` cut short beat it. A resumed run takes it back."""
_COPY = "best/"
_log = logging.getLogger(__name__)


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
        self._due = self._saved_at = 0.0
        self._epoch_waits = False
        self._in_use: set[Path] = set()
        self.final_best: Checkpoint | None = None
        """What best.h5 holds, if the last save wrote it whole. The report then need not read it back."""

    def start(self, lock: RunLock) -> None:
        self._lock, self._saved_at = lock, time.monotonic()
        self._due = self._saved_at + SHORTEST_PAUSE
        if base := self._step.update.base:
            base.write(lock.folder)

    def epoch_done(self, record: RunRecord, is_best: bool) -> None:
        if is_best and record.history[-1].step % record.steps_per_epoch:
            self._set_best_aside()
        if is_best and self._copy:
            self._copy()
            self._best = record
        elif is_best:
            self._best = self._snapshot(record)
        self._epoch_waits = True

    def save_if_due(self, record: RunRecord) -> None:
        """After an epoch as soon as the pause allows, and within one after the longest pause."""
        if self._writing is None or self._writing.done():
            self._wait()
            now = time.monotonic()
            if now >= self._due and (self._epoch_waits or now >= self._saved_at + LONGEST_PAUSE):
                self._save(record)

    def save(self, record: RunRecord) -> None:
        self._wait()
        self._save(record)

    def finish(self, record: RunRecord | None) -> None:
        """Returns when all is on the disk. Without a record, the present state is not worth keeping."""
        # What failed to be written is tried again: the disk may have room now.
        with suppress(RunError):
            self._wait()
        self._save(record)
        self.final_best = self._best_in_writing if record and not self._step.update.base else None
        self._wait()
        for path in (self._lock.folder / BEST, self._lock.folder / LAST):
            with suppress(OSError):  # The viewer may be closed by now.
                if (latest := latest_copy(path)) != path:
                    latest.replace(path)

    def close(self) -> None:
        """Waits for a write in progress, which must not outlast the folder's lock."""
        self._writer.shutdown()

    def _set_best_aside(self) -> None:
        self.finish(None)
        if (best := latest_copy(self._lock.folder / BEST)).exists():
            with replacing(best.with_name(BEST_WHOLE_EPOCH)) as copy, best.open("rb") as original:
                shutil.copyfileobj(original, copy)

    def _save(self, record: RunRecord | None) -> None:
        if record:
            self._state.wait()  # The steps in the queue are no cost of saving.
        started, best = time.monotonic(), self._best
        if isinstance(best, RunRecord):
            best = self._snapshot(best, _COPY)
        # An unwritten best epoch is newer than last.h5, so it stands in for a state that is not kept.
        is_best = (
            best
            and best.training
            and best.training.record is record
            and best.training.arrays[STEP] == self._state[STEP]
        )
        last = best if record is None or is_best else self._snapshot(record)
        self._best, self._epoch_waits, self._saved_at = None, False, time.monotonic()
        self._writing = self._writer.submit(self._write, {BEST: best, LAST: last}, started)
        self._best_in_writing = best

    def _write(self, files: dict[str, Checkpoint | None], started: float) -> None:
        # In order: last.h5 must not name a best epoch that best.h5 does not hold yet.
        for name, checkpoint in files.items():
            if checkpoint:
                _refuse_non_finite(checkpoint)
                self._write_one(self._lock.folder / name, checkpoint)
        now = time.monotonic()
        self._due = now + min(max(PAUSE_FACTOR * (now - started), SHORTEST_PAUSE), LONGEST_PAUSE)

    def _write_one(self, path: Path, checkpoint: Checkpoint) -> None:
        spare = spare_name(path)
        try:
            write_checkpoint(path, checkpoint)
        except RunError as error:
            if not (is_refusal(error) and path.is_file()):
                raise
            try:
                write_checkpoint(spare, checkpoint)
            except RunError:
                raise error from error.__cause__
            if path not in self._in_use:
                _log.warning("%s is open in another program. Until it is closed, %s stands in.", path, spare)
            self._in_use.add(path)
        else:
            with suppress(OSError):
                spare.unlink()

    def _wait(self) -> None:
        """Waits for the write in progress, and raises its error."""
        writing, self._writing = self._writing, None
        best, self._best_in_writing = self._best_in_writing, None
        if writing and (error := writing.exception()):
            self._best = self._best or best
            raise error

    def _snapshot(self, record: RunRecord, prefix: str = "") -> Checkpoint:
        arrays = {name: self._state[prefix + name] for name in self._step.changing}
        plan, network = self._step.plan, self._step.plan.pipeline.network
        weights = {name: arrays.pop(WEIGHTS + name) for name in network.weights if WEIGHTS + name in arrays}
        return Checkpoint(
            plan.experiment,
            plan.dataset.schema,
            weights,
            network.assets,
            TrainingState(record, arrays),
            plan.dataset.division.digests,
            base=self._step.update.base,
        )


def _refuse_non_finite(checkpoint: Checkpoint) -> None:
    """The step looks only at the loss, so a bad gradient may have got this far."""
    assert checkpoint.training
    arrays = checkpoint.training.arrays
    if arrays[FAILED_STEP]:
        raise Diverged(f"the loss is not finite at step {arrays[FAILED_STEP]}")
    for name, array in {**checkpoint.weights, **arrays}.items():
        if not np.isfinite(array).all():
            raise Diverged(f"{name} is no longer finite at step {arrays[STEP]}")
