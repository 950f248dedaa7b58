"""How commands print: text that fits the terminal, tables, JSON and progress bars."""

import errno
import io
import json
import logging
import math
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any, cast

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from cltrain.errors import CltrainError

_UNBOUNDED = 1000
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIELD = re.compile(r" *(?:[^ ]| (?! ))+")
# A command that ends a line stays whole, so that it can be copied.
_WORD = re.compile(r" *(?:(?<=: )cltrain [a-z].*|[^ ]+)")
BAR_AFTER_SECONDS, LINE_EVERY_SECONDS = 0.3, 5.0


def configure_encoding() -> None:
    """Keeps a run from failing because the output's encoding lacks a letter of some name.

    Pipes and files get UTF-8, as our own files do; on Windows they would get a legacy code page.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if not stream.isatty() and "PYTHONIOENCODING" not in os.environ:
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
            if stream.errors == "strict" or stream.encoding.lower() != "utf-8":
                stream.reconfigure(errors="backslashreplace")


class Stream:
    """Standard output or error. Once its reader has left, as `head` does, what is written is dropped."""

    is_terminal: bool | None = None
    """Overrides `isatty`, because behind an MPI launcher the streams are pipes wherever the text ends up."""

    def __init__(self, stream: IO[str] | None):
        self._stream = stream or io.StringIO()
        self.has_reader = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return self._stream.isatty() if self.is_terminal is None else self.is_terminal

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # A closed terminal gives EIO, as a failing disk does, and a closed pipe on Windows EINVAL.
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL) or self._is_file():
                raise
            self.has_reader = False
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def _is_file(self) -> bool:
        return stat.S_ISREG(os.fstat(self._stream.fileno()).st_mode)


class Screen(Console):
    def fitted(self, text: str) -> str:
        """Pipes and files get whole lines, for programs to search."""
        return wrapped(printable(text), self.width) if self.file.isatty() else printable(text)

    def print(self, *objects: Any, **options: Any) -> None:
        super().print(*(self.fitted(x) if isinstance(x, str) else x for x in objects), **options)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
        """The other columns hold numbers. Where they do not fit, each cell comes with its heading."""
        lines = [
            [printable(cell).replace("\n", " ").replace("\t", " ") for cell in row] for row in (header, *rows)
        ]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        if self.file.isatty() and sum(widths) + 2 * (len(widths) - 1) > self.width:
            self.print(header[0], style="bold")
            for first, *cells in lines[1:]:
                fields = (f"{title} {cell}" for title, cell in zip(header[1:], cells, strict=True) if cell)
                self.print("  ".join([first, *fields]))
            return
        for line in lines:
            gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, line, strict=True)]
            cells = [x + gaps[i] if i < text_columns else gaps[i] + x for i, x in enumerate(line)]
            self.print("  ".join(cells).rstrip(), style="bold" if line is lines[0] else None)

    def listing(
        self, rows: Iterable[Sequence[str]], header: Sequence[str] = (), numbers: Container[int] = ()
    ) -> None:
        """A table whose long texts wrap within their cells. The columns `numbers` are aligned right."""
        table = Table(*header, box=None, pad_edge=False, show_header=bool(header))
        for row in rows:
            table.add_row(*map(printable, row))
        for index, column in enumerate(table.columns):
            column.overflow, column.no_wrap = "fold", index in numbers
            column.justify = "right" if index in numbers else "left"
        self.print(table, soft_wrap=False)


def console(stderr: bool = False) -> Screen:
    """Pass a command's --json flag: with it, standard output is kept for the JSON object.

    Markup and emoji codes are off because names come from users.
    """
    stream = cast(IO[str], Stream(sys.stderr if stderr else sys.stdout))
    screen = Screen(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not screen.is_terminal and "COLUMNS" not in os.environ:
        screen.width = _UNBOUNDED
    return screen


def explain(error: Exception) -> str:
    if isinstance(error, CltrainError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Try a smaller data.batch_size, model or data set."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"unexpected {type(error).__name__}: {error}\nRun again with --debug to see where it arose."


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_data(parts: Iterable[str]) -> None:
    """Writes the parts to standard output unchanged, and stops early if the pipe is closed."""
    stream = Stream(sys.stdout)
    for part in parts:
        stream.write(part)
        if not stream.has_reader:
            return


def print_json(result: Mapping[str, Any]) -> None:
    """Paths become text, and NaN, which JSON lacks, becomes null."""
    print_data([json.dumps(_as_json(result), default=str) + "\n"])


def format_score(value: float) -> str:
    """An error in prices needs no four decimals, and a tiny one keeps its digits."""
    return (
        f"{value:.3g}"
        if 0 < abs(value) < 1e-3 or abs(value) >= 1e12
        else f"{value:.{4 if abs(value) < 1000 else 1}f}"
    )


def format_metrics(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {format_score(value)}" for name, value in metrics.items())


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """For a command's JSON. They are shown too."""
    texts, handler, logger = list[str](), logging.Handler(logging.WARNING), logging.getLogger("cltrain")
    handler.emit = lambda record: texts.append(record.getMessage())  # type: ignore[method-assign]
    logger.addHandler(handler)
    try:
        yield texts
    finally:
        logger.removeHandler(handler)


def format_bytes(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**17 else f"{count / 2**10:.1f} KiB"


def printable(text: str) -> str:
    """Escapes control characters, so that users' data cannot move the cursor or change the colours."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def wrapped(text: str, width: int) -> str:
    """Breaks lines at double spaces, or else between words. A long path stays whole."""
    return "\n".join(part for line in text.split("\n") for part in _wrap_line(line, width))


def _wrap_line(line: str, width: int) -> Iterator[str]:
    if cell_len(line) <= width:
        yield line
        return
    indent, part = " " * (len(line) - len(line.lstrip(" ")) + 2), ""
    for field in _FIELD.findall(line):
        for piece in [field] if cell_len(indent + field.lstrip()) <= width else _WORD.findall(field):
            if part and cell_len(part + piece) > width:
                yield part
                part, piece = indent, piece.lstrip()
            part += piece
    yield part


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Shows slow work, such as a download, as a bar on a terminal, and elsewhere as occasional lines."""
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
