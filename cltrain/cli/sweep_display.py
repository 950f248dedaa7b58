"""What `sweep` shows: a line for each trial, and then the ranking."""

import json
import logging
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Self

from rich.live import Live
from rich.text import Text

from cltrain.cli.output import Screen
from cltrain.cli.progress import QUIET_SECONDS
from cltrain.errors import for_shell
from cltrain.report.page import number
from cltrain.spec.values import plain
from cltrain.sweep.study import TrialRecord
from cltrain.sweep.worker import BEST_CONFIG, SweepListener, SweepResult
from cltrain.training.interrupts import exit_status
from cltrain.training.listener import Status

ROWS_SHOWN = 20


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False).replace('"', "")


class SweepDisplay(SweepListener):
    def __init__(self, screen: Screen):
        self._screen, self._printed = screen, time.monotonic()
        self._status = Live(console=screen, auto_refresh=False, transient=True, redirect_stdout=False)
        self._warnings: set[str] = set()
        self._waits = False

    def __enter__(self) -> Self:
        for handler in logging.getLogger("cltrain").handlers:
            handler.addFilter(self._is_new)
        return self

    def __exit__(self, *_: object) -> None:
        for handler in logging.getLogger("cltrain").handlers:
            handler.removeFilter(self._is_new)
        with suppress(OSError):
            self._status.stop()

    def joined(self, so_far: SweepResult, device: str) -> None:
        self._total, self._monitor = so_far.total, so_far.monitor
        before = f" So far: {_count_states(so_far.rows)}." if so_far.rows else ""
        self._print(
            f"{so_far.total} trials for the best {so_far.monitor}, on {device}, in {so_far.folder}.{before}"
        )

    def progressed(self, trial: int, run: Status) -> None:
        best = "" if run.record.best_score is None else f"  {self._monitor} {number(run.record.best_score)}"
        text = f"{self._trial(trial)}  step {run.steps}/{run.plan.total_steps}{best}"
        if self._screen.is_interactive:
            with suppress(OSError):
                self._status.start()
                self._status.update(Text(text), refresh=True)
        elif time.monotonic() - self._printed >= QUIET_SECONDS:
            self._print(text)

    def ended(self, row: TrialRecord) -> None:
        outcome = row.outcome
        values = " ".join(f"{path}={_format_value(value)}" for path, value in row.values.items())
        score = "" if outcome.score is None else f"  {self._monitor} {number(outcome.score)}"
        when = f" after epoch {outcome.epochs}" * (outcome.state == "pruned")
        error = f"\n  {outcome.error.splitlines()[0]}" if outcome.error else ""
        self._print(f"{self._trial(row.number)}  {outcome.state}{when}{score}  {values}{error}")

    def waiting(self, rows: Sequence[TrialRecord]) -> None:
        if not self._waits:
            numbers = ", ".join(str(row.number) for row in rows)
            self._print(f"Waiting for the trials that other workers hold: {numbers}.")
        self._waits = True

    def abandoned(self, signal: int) -> None:
        try:
            self._screen.show_cursor()
            print("\nStopped at once. Run the same command to resume.", file=self._screen.file, flush=True)
        finally:
            os._exit(exit_status(signal))

    def summarise(self, result: SweepResult) -> None:
        if result.rows:
            self._print("")
            with suppress(OSError):
                self._screen.table(*_ranking(result), text_columns=2)
            more = f" The table shows the first {ROWS_SHOWN}, and --json has all." * (
                len(result.rows) > ROWS_SHOWN
            )
            self._print(f"\nTrials: {_count_states(result.rows)}.{more}")
        if best := result.best:
            if (run := result.folder / str(best.outcome.run)).is_dir():
                self._print(f"The best, trial {best.number}, is the run {run}")
            self._print(f"To train it again: cltrain fit {for_shell(result.folder / BEST_CONFIG)}")
        if result.signal:
            self._print("Interrupted. Run the same command to resume.")

    def _trial(self, trial: int) -> str:
        return f"trial {trial:>{len(str(self._total))}}/{self._total}"

    def _print(self, text: str) -> None:
        with suppress(OSError):  # A log on a full disk must not cost the search.
            self._status.stop()
            self._screen.print(text)
        self._printed = time.monotonic()

    def _is_new(self, record: logging.LogRecord) -> bool:
        """Each trial would repeat the config's warnings."""
        repeated = record.levelno >= logging.WARNING and record.getMessage() in self._warnings
        self._warnings.add(record.getMessage())
        return not repeated


def _count_states(rows: Sequence[TrialRecord]) -> str:
    return ", ".join(
        f"{count} {state}" for state, count in Counter(row.outcome.state for row in rows).items()
    )


def _heading(path: str, paths: Sequence[str]) -> str:
    """The shortest end of the path that no other has."""
    keys = path.split(".")
    ends = (".".join(keys[start:]) for start in reversed(range(len(keys))) if not keys[start].isdecimal())
    return next((end for end in ends if sum(f".{each}".endswith(f".{end}") for each in paths) == 1), path)


def _ranking(result: SweepResult) -> tuple[list[str], list[list[str]]]:
    def cells(row: TrialRecord) -> list[str]:
        outcome = row.outcome
        score = number(outcome.score)
        values = map(_format_value, row.values.values())
        return [str(row.number), outcome.state, score, str(outcome.epochs or ""), *values]

    paths = list(result.rows[0].values)
    own = ["trial", "state", result.monitor, "epochs"]
    header = [*own, *(_heading(path, [*own, *paths]) for path in paths)]
    return header, list(map(cells, result.rows[:ROWS_SHOWN]))


def as_json(result: SweepResult) -> dict[str, Any]:
    def trial(row: TrialRecord) -> dict[str, Any]:
        run = row.outcome.run and result.folder / row.outcome.run
        return {"trial": row.number, "parameters": plain(row.values), **asdict(row.outcome), "run": run}

    return {
        "folder": result.folder,
        "monitor": result.monitor,
        "config": result.best and result.folder / BEST_CONFIG,
        "best": result.best and trial(result.best),
        "trials": list(map(trial, result.rows)),
        "interrupted": result.signal is not None,
    }
