"""Shows downloads and decoding, unless they are quick: a bar on a terminal, and else a line now and then."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cltrain.cli.output import console

BAR_AFTER_SECONDS, LINE_EVERY_SECONDS = 0.3, 5.0


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    screen, shown = console(stderr=True), time.monotonic()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, TimeRemainingColumn(), console=screen, transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=None)

    def report(done: int, total: int) -> None:
        nonlocal shown
        waited = time.monotonic() - shown
        if screen.is_interactive:
            bar.update(task, completed=done, total=total or None)
            if waited >= BAR_AFTER_SECONDS:
                bar.start()
        elif waited >= LINE_EVERY_SECONDS:
            screen.print(f"{label}: {done / total:.0%}" if total else f"{label}: {done:,}")
            shown = time.monotonic()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
