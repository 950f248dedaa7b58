"""The loop around the compiled step: epochs, validation, the record, and stopping."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from signal import SIGINT

from cltrain.checkpoint.format import Epoch, Fingerprint, RunRecord
from cltrain.checkpoint.locate import BEST, LAST
from cltrain.data.samples import Arrays, Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import RunError
from cltrain.experiment.pipeline import put_weights
from cltrain.inference.evaluator import Evaluator
from cltrain.progress import stage
from cltrain.training.changes import fingerprints
from cltrain.training.divergence import diagnose
from cltrain.training.interrupts import Stopped, StopRequest
from cltrain.training.kernel_choices import choices_of
from cltrain.training.listener import FitResult, Listener, Status
from cltrain.training.lock import RunLock
from cltrain.training.ranks.replicas import Replicas
from cltrain.training.run_folder import REPORT, MetricsFile, begin
from cltrain.training.saver import Diverged, Saver
from cltrain.training.step import TrainingStep
from cltrain.training.tensorboard import EventFile
from cltrain.training.update import FAILED_STEP, LEARNING_RATE, UPDATES

POLL_SECONDS = 0.25
"""Reading the state empties the device's queue, so within an epoch it is read only this often."""


class Stalled(Diverged):
    """The loss is finite, but no weight changes."""


class Training:
    """One run, from a prepared step to its last checkpoint."""

    def __init__(
        self,
        step: TrainingStep,
        overrides: Sequence[str],
        listener: Listener,
        debug: bool = False,
        splits: Future[dict[str, Fingerprint]] | None = None,
    ):
        self.step, self._overrides, self._listener, self._debug = step, overrides, listener, debug
        self.plan, self.folder, self.steps = step.plan, Path(), 0
        self.is_saved = False
        """Whether its folder holds the finished run already. No file changes then."""
        self.record = RunRecord(
            device=step.state.device.name,
            amp=step.amp,
            validation_amp=step.validation_amp,
            overrides=tuple(map(str, overrides)),
            splits=splits.result() if splits else fingerprints(step.plan.dataset),
            steps_per_epoch=step.plan.steps_per_epoch,
            monitor=self.plan.monitor.name,
            kernels=choices_of(step.state),
            ranks=step.ranks.count,
        )
        self.replicas = Replicas(step.state, step.changing, step.ranks)
        self.validation_seconds = 0.0
        self._events = EventFile(self.plan.experiment.train)
        self.stop = StopRequest(lambda signal: listener.abandoned(self.status, signal), step.ranks)
        self._next_poll = 0.0
        self._in_a_step = False

    def compile(self) -> None:
        """Comes after a resumed run has its state and record back, and before `run`."""
        self.steps, self.record = self.replicas.start_alike(self.steps, self.record)
        self._listener.preparing(self.status)
        epoch = len(self.record.history) + 1
        self.step.frozen.compute(epoch)
        with self.step.ranks.in_turn(), self.step.state.compiling():
            self._program = self.step.compile(epoch)
            self._validate = self.step.compile_validation(epoch)
            if self.step.ranks.leads:
                self._saver = Saver(self.step)
        self._note_kernels()

    def run(self, lock: RunLock, started: float) -> FitResult:
        self.folder, self._metrics_file, first_step = lock.folder, MetricsFile(lock.folder), self.steps
        with self.stop, closing(self._saver), closing(self._events):
            if not self.is_saved:
                begin(self.folder, self.plan.experiment, self._overrides)
                self._metrics_file.update(self.record.history)
            self._events.update(self.folder, self.record.history, self.is_saved)
            self._listener.started(self.status)
            seconds = 0.0 if self.is_saved else self._train_and_save(lock)
        history = self.record.history
        result = FitResult(
            run=self.folder,
            device=self.record.device,
            ranks=self.record.ranks,
            amp=self.record.amp,
            epochs=len(history),
            steps=self.steps,
            seconds=time.perf_counter() - started,
            ms_per_step=seconds * 1e3 / (self.steps - first_step) if self.steps > first_step else None,
            metrics=history[-1].metrics if history else {},
            best_epoch=self.record.best_epoch,
            best=next((each.metrics for each in history if each.epoch == self.record.best_epoch), {}),
            skipped_steps=self.steps - int(self.step.state[UPDATES]),
            stopped_early=self.steps < self.plan.total_steps and self._out_of_patience(),
            signal=self.stop.signal,
        )
        try:
            if not result.signal and not (self.is_saved and (self.folder / REPORT).exists()):
                with stage("report"):
                    self._listener.finished(self.status, self._evaluator, self._saver.final_best)
        except KeyboardInterrupt:  # All is saved, and the user must still learn where.
            return replace(result, signal=SIGINT)
        return result

    def _train_and_save(self, lock: RunLock) -> float:
        """Gives the seconds of the steps alone."""
        self._saver.start(lock)
        began = time.perf_counter()
        try:
            with stage("train"), suppress(Stopped):
                self._train()
            seconds = time.perf_counter() - began - self.validation_seconds
            with stage("save"):
                self._saver.finish(self.record)
            self._log_epochs()
            return seconds
        except Exception as error:
            # Whatever can still be saved is, but the first error is the one to report.
            with suppress(Exception):
                self._saver.finish(None if isinstance(error, Diverged) or self._in_a_step else self.record)
            if isinstance(error, Diverged):
                raise RunError(self._explain(error)) from error
            raise
        finally:
            if self.stop.signal:
                self._listener.interrupted(self.stop.signal)

    def follow(self) -> None:
        """`run`, for a rank that leaves printing and writing to the lead. It never looks into the folder."""
        self._next_poll = math.inf  # By the clock, each rank would find a divergence at another step.
        try:
            with suppress(Stopped):
                self._train()
        except Diverged as error:
            self._cause(error)  # The lead, which has found it too, needs our shard looked at.

    @property
    def status(self) -> Status:
        devices, streams = self.replicas.devices, self.step.feed.streams
        return Status(self.plan, self.record, devices, streams, self.folder, self.steps, self.is_finished)

    def _evaluator(self, weights: Arrays, samples: Samples[Array]) -> Evaluator:
        step, data = self.step, self.plan.experiment.data
        is_compiled = step.ranks.count == 1 and samples is self.plan.dataset.splits.get("validation")
        put_weights(state := step.state if is_compiled else step.state.device.state(), weights)
        if is_compiled and self._validate:
            return self._validate
        return Evaluator(
            state, self.plan.pipeline, samples, data.batch_size, step.validation_amp, data.stream
        )

    @property
    def is_finished(self) -> bool:
        """An epoch counts once it is validated, so a run may have taken its last step and not be."""
        history = self.record.history
        return bool(history) and (history[-1].step >= self.plan.total_steps or self._out_of_patience())

    def _log_epochs(self) -> None:
        self._metrics_file.update(self.record.history)
        self._events.update(self.folder, self.record.history)

    def _note_kernels(self) -> None:
        self.record = self.record.model_copy(update={"kernels": choices_of(self.step.state)})

    def _train(self) -> None:
        feed, steps_per_epoch = self.step.feed, self.plan.steps_per_epoch
        epoch, self._updates = len(self.record.history), int(self.step.state[UPDATES])
        thaws = {each for each in self.plan.pipeline.network.unfreezing_epochs if each > epoch + 1}
        with ThreadPoolExecutor(1, "cltrain-order") as ahead:
            order = ahead.submit(feed.order, epoch)
            while not self.is_finished and not self.stop.signal:
                self.step.update.follow(self._scores(), self.plan.monitor.maximise)
                feed.use_order(order.result())
                epoch += 1
                order = ahead.submit(feed.order, epoch)
                if epoch in thaws:
                    self._listener.thawing(self.status, epoch)
                    del self._program  # Its scratch memory goes before the next one's comes.
                    with stage("compile"):
                        self._program = self.step.compile(epoch)
                        if self.step.frozen.pipeline(epoch - 1) is not self.plan.pipeline:
                            self._validate = self.step.compile_validation(epoch)
                    self._note_kernels()
                end = min(epoch * steps_per_epoch, self.plan.total_steps)
                self._took_steps = self.steps % steps_per_epoch == 0 and self.steps < end
                self._take_steps(end)
                metrics = self._running_metrics()
                if self.steps == end:
                    self._end_epoch(epoch, metrics)

    def _scores(self) -> list[float]:
        return [epoch.metrics[self.plan.monitor.name] for epoch in self.record.history]

    def _out_of_patience(self) -> bool:
        stopping = self.plan.experiment.train.early_stopping
        return stopping is not None and stopping.ends(self._scores(), self.plan.monitor.maximise)

    def _take_steps(self, end: int) -> None:
        program, stop, clock = self._program, self.stop, time.perf_counter
        while self.steps < end and not stop.signal:
            self._in_a_step = True  # One of several batches may fail, and leave half a step.
            program()
            self.steps += 1
            self._in_a_step = False
            if self.replicas.drift:
                self.replicas.mend(self.steps, end)
            polls = clock() >= self._next_poll
            if polls or (self._debug and self.step.state[FAILED_STEP]):
                self._listener.progressed(self.status, self._running_metrics())
                self._next_poll = clock() + POLL_SECONDS
            if self.steps < end and self.step.ranks.leads and (polls or self._asked_to_save()):
                self._save()

    def _asked_to_save(self) -> bool:
        every = self.plan.experiment.train.checkpoint_every
        return every is not None and self.steps % every == 0

    def _save(self) -> None:
        if self._asked_to_save():
            self._saver.save(self.record)
        else:
            self._saver.save_if_due(self.record)

    def _running_metrics(self) -> dict[str, float]:
        if failed := int(self.step.state[FAILED_STEP]):
            what = "the loss or a gradient" if self.step.amp == "fp16" else "the loss"
            raise Diverged(f"{what} is not finite at step {failed}")
        return self.step.totals.read()

    def _end_epoch(self, number: int, metrics: dict[str, float]) -> None:
        if not math.isfinite(metrics["loss"]):
            raise Diverged(f"the loss of epoch {number} is not finite at step {self.steps}")
        updates, before = int(self.step.state[UPDATES]), self._updates
        self._updates, is_last = updates, self.steps >= self.plan.total_steps
        # In fp16 the first steps are skipped as a matter of course.
        if (not updates and is_last) if self.step.amp == "fp16" else (updates == before and self._took_steps):
            raise Stalled(f"every step of epoch {number} was skipped, since a gradient was not finite")
        if self._validate:
            began = time.perf_counter()
            with stage("validate"):
                metrics |= {f"val_{name}": value for name, value in self._validate(self.stop.check).items()}
            self.validation_seconds += time.perf_counter() - began
        lr = float(str(self.step.state[LEARNING_RATE]))  # By way of text, so that 0.001 stays 0.001.
        epoch = Epoch(epoch=number, step=self.steps, lr=lr, metrics=metrics)
        score = metrics[self.plan.monitor.name]
        is_best = math.isfinite(metrics.get("val_loss", 0.0)) and self.plan.monitor.improves(
            score, self.record.best_score, self._scores()
        )
        best = {"best_score": score, "best_epoch": number} if is_best else {}
        self.record = self.record.model_copy(update={"history": (*self.record.history, epoch), **best})
        if self.step.ranks.leads:
            self._saver.epoch_done(self.record, is_best)
            self._save()
            self._log_epochs()
            self._listener.epoch_done(self.status)

    def _cause(self, error: Diverged) -> str:
        return diagnose(self.step, self._debug, isinstance(error, Stalled))

    def _explain(self, error: Diverged) -> str:
        cause = self._cause(error)
        kept = " and ".join(str(self.folder / name) for name in (BEST, LAST) if (self.folder / name).exists())
        saved = f"Intact, from before that: {kept}" if kept else "No epoch had been saved."
        return f"training stopped: {error}.\n  {cause}\n  {saved}"
