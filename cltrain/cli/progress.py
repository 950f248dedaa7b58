"""What `fit` shows while it runs: a bar on a terminal, and plain lines elsewhere."""

import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from cltrain.checkpoint.format import Checkpoint
from cltrain.checkpoint.locate import BEST, LAST
from cltrain.cli.output import Screen, format_metrics, format_score
from cltrain.progress import display, stage, unseen
from cltrain.report.reporter import Reporter
from cltrain.training.interrupts import exit_status
from cltrain.training.listener import EvaluatorOf, FitResult, Status
from cltrain.training.verdict import Verdict, judge

QUIET_SECONDS = 30.0
"""Off a terminal, a longer epoch reports in between."""
_NARROWEST_BAR = 8
_THAWING = "More layers train from epoch {}, so the step is compiled again"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _devices(names: Sequence[str]) -> str:
    if len(names) == 1:
        return names[0]
    return f"{len(names)} ranks: " + ", ".join(f"{count} on {name}" for name, count in Counter(names).items())


class Lines(Reporter):
    """A line for each epoch."""

    def __init__(self, screen: Screen, resume_command: Callable[[Path], str]):
        self._screen, self._resume_command = screen, resume_command
        self._marks: deque[tuple[float, int]] = deque(maxlen=40)  # Times and steps, for the recent speed.
        self._printed = time.perf_counter()

    def preparing(self, run: Status) -> None:
        plan = self._plan = run.plan
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in plan.dataset.splits.items())
        weights = sum(w.size for w in plan.pipeline.network.weights.values() if w.trainable)
        precision = "float32" if run.record.amp == "off" else run.record.amp
        holdout = plan.dataset.holdout
        if holdout.folds:
            sizes = (
                f"{len(plan.dataset.splits['train']):,} in {holdout.folds} folds, which train side by side"
            )
        sizes += " (held out from a second copy of the model)" * holdout.refit
        batches = f"batches of {plan.epochs.batch_size // holdout.copies}" + (
            f", {plan.accumulate} a step" * (plan.accumulate > 1)
        )
        batches += ", streamed" * run.streams
        self._say(f"Samples: {sizes}; {batches}. Trainable weights: {weights:,}.")
        self._say(f"Compiling for {_devices(run.devices)}, in {precision}")

    def started(self, run: Status) -> None:
        if run.is_finished:
            advice = "train.early_stopping" if run.steps < run.plan.total_steps else "train.epochs"
            advice = "train.max_steps" if run.steps == run.plan.experiment.train.max_steps else advice
            self._say(f"{run.folder} is finished. To train on, raise {advice}.")
        else:
            self._say(f"Training into {run.folder}")
        self._began = time.perf_counter(), run.steps

    def progressed(self, run: Status, metrics: dict[str, float]) -> None:
        self._marks.append((time.perf_counter(), run.steps))
        if time.perf_counter() - self._printed >= QUIET_SECONDS:
            self._say(
                f"step {run.steps}/{run.plan.total_steps}  {format_metrics(metrics)}  {self._pace(run)}"
            )

    def thawing(self, run: Status, epoch: int) -> None:
        self._say(_THAWING.format(epoch))
        self._marks.clear()  # The speed so far says nothing of the new step's.

    def epoch_done(self, run: Status) -> None:
        self._say(f"{self._epoch_line(run)}  {self._pace(run)}")

    def abandoned(self, run: Status, signal: int) -> None:
        try:
            self._screen.show_cursor()
            self._say(f"\nLeft at once. To go on from the last save: {self._resume_command(run.folder)}")
        finally:
            os._exit(exit_status(signal))  # An orderly end would wait for the device and the disk.

    def close(self) -> None:
        """Leaves the screen fit for other output."""

    def summarise(self, result: FitResult) -> Verdict | None:
        if result.stopped_early:
            self._say(f"Stopped early, after epoch {result.epochs}: train.monitor no longer improved.")
        if result.signal:
            self._say(f"Interrupted after {result.steps:,} steps, which are saved in {result.run / LAST}")
        elif taken := result.steps - self._began[1]:
            in_all = f", which makes {result.steps:,} in all" if taken < result.steps else ""
            self._say(f"Trained {taken:,} step{'s' * (taken != 1)} in {result.seconds:.1f} s{in_all}.")
        if result.skipped_steps:
            cause = "overflowed in fp16, as a few do" if result.amp == "fp16" else "was not finite"
            self._say(
                f"Skipped {result.skipped_steps:,} of {result.steps:,} steps, in which a gradient {cause}."
            )
        if result.best_epoch is not None:
            self._say(f"The best epoch, {result.best_epoch}, is saved in {result.run / BEST}")
        if self.report:
            self._say(f"Its report is {self.report}")
        if result.signal:
            self._say(f"To go on: {self._resume_command(result.run)}")
        elif result.best:
            with stage("report"):
                self._compare(verdict := judge(self._plan, result.best))
            return verdict
        return None

    def _compare(self, verdict: Verdict) -> None:
        columns = {"model": verdict.scores, "baseline": verdict.baseline.metrics}
        columns |= {"constant": verdict.constant.metrics} if verdict.linear else {}
        rows = [
            [name, *(format_score(x[name]) if name in x else "" for x in columns.values())]
            for name in verdict.scores
        ]
        with suppress(OSError):
            self._screen.table(["", *columns], rows)
        constant = f" The constant {verdict.constant.name}." * bool(verdict.linear)
        self._say(f"The baseline {verdict.baseline.name}.{constant}")
        if verdict.linear_is_better and not verdict.unbeaten:
            self._say("The linear model has the lower loss, so the network adds nothing on these columns.")
        if "validation" not in self._plan.dataset.splits:
            self._say("These scores are on the training samples, so expect worse ones on new data.")
        for caveat in verdict.caveats:
            self._say(caveat)
        if verdict.unbeaten:
            which = f" for {' or '.join(verdict.unbeaten)}" * (len(self._plan.pipeline.tasks) > 1)
            rivals = "the baseline or a constant" if verdict.linear else "the baseline"
            self._say(f"The model does not beat {rivals}{which} by more than chance. Do not rely on it yet.")

    def _say(self, text: str) -> None:
        with suppress(OSError):  # A log on a full disk must not cost the run.
            self._screen.file.write(self._screen.fitted(text) + "\n")
        self._printed = time.perf_counter()

    def _epoch_line(self, run: Status) -> str:
        epoch = run.record.history[-1]
        return f"{self._epoch_of(run, epoch.epoch)}  {format_metrics(epoch.metrics)}"

    def _epoch_of(self, run: Status, number: int) -> str:
        epochs = str(run.plan.experiment.train.epochs)
        return f"epoch {number:>{len(epochs)}}/{epochs}"

    def _pace(self, run: Status) -> str:
        # The first step is slow, so it counts only until there is another to go by.
        since, steps = self._marks[0] if self._marks and self._marks[0][1] < run.steps else self._began
        if run.steps == steps:  # A resumed run had only its validation left to do.
            return ""
        seconds = (time.perf_counter() - since) / (run.steps - steps)
        left = format_duration(seconds * (run.plan.total_steps - run.steps))
        return f"{run.plan.samples_per_step / seconds:,.0f} samples/s  {left} left"


class Bar(Lines):
    """A bar under the epochs' lines. Drawing takes milliseconds, so it waits for the loop's reports."""

    def __init__(self, screen: Screen, resume_command: Callable[[Path], str]):
        super().__init__(screen, resume_command)
        self._waiting: list[str] = []
        self._progress = Progress(
            TextColumn("{task.description}", table_column=Column(no_wrap=True)),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[figures]}", table_column=Column(no_wrap=True)),
            console=screen,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )

    def started(self, run: Status) -> None:
        super().started(run)
        self._task = self._progress.add_task(self._epoch_of(run, 1), total=run.plan.total_steps, figures="")
        self._progress.start()
        display.set(unseen)  # A terminal takes one bar at a time.

    def progressed(self, run: Status, metrics: dict[str, float]) -> None:
        self._marks.append((time.perf_counter(), run.steps))
        epoch = self._epoch_of(run, math.ceil(run.steps / run.record.steps_per_epoch))
        figures = [f"loss {metrics['loss']:.4f}", *self._pace(run).split("  ")]
        # On a narrow terminal the speed goes first, and then the loss.
        while figures and len(epoch) + len("  ".join(figures)) + _NARROWEST_BAR > self._screen.width:
            del figures[len(figures) // 3]
        self._progress.update(self._task, completed=run.steps, description=epoch, figures="  ".join(figures))
        self._draw()

    def thawing(self, run: Status, epoch: int) -> None:
        self._waiting.append(_THAWING.format(epoch))
        self._marks.clear()
        self._draw()

    def epoch_done(self, run: Status) -> None:
        self._waiting.append(self._epoch_line(run))

    def finished(self, run: Status, evaluator: EvaluatorOf, best: Checkpoint | None) -> None:
        self.close()
        super().finished(run, evaluator, best)

    def close(self) -> None:
        self._draw()
        with suppress(OSError):
            self._progress.stop()

    def _draw(self) -> None:
        with suppress(OSError):
            if self._waiting:
                self._screen.print("\n".join(self._waiting))
            self._progress.refresh()
        self._waiting.clear()
