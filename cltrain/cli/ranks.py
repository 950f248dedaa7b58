"""Runs a command as several MPI ranks."""

from __future__ import annotations

import logging
import os
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, TextIO

from typer import Exit

from cltrain.cli.output import console, explain, treat_as_terminal
from cltrain.data.progress import display
from cltrain.errors import InputError

if TYPE_CHECKING:
    from cltrain.data.feeding.ranks import Ranks
    from cltrain.training.ranks.mpi import MpiRanks

PATIENCE_SECONDS = 15.0
"""How long the other ranks get to stop after a failure, before they are killed."""
_ON_TERMINAL = "CLTRAIN_LAUNCHED_ON_TERMINAL"
command_line: ContextVar[Sequence[str]] = ContextVar("command_line")
"""The arguments, which the ranks are started with."""


def listed_devices(devices: str | None, device: str | None) -> list[str]:
    if devices is None:
        return []
    if device is not None:
        raise InputError("--device and --devices both choose where to train. Keep one.")
    choices = [choice.strip() for choice in devices.split(",")]
    if not all(choices):
        raise InputError(f"--devices: expected devices separated by commas, such as 0,1, found '{devices}'.")
    return choices


@contextmanager
def as_ranks(choices: Sequence[str], debug: bool) -> Iterator[Ranks]:
    """Yields this process's place among the ranks.

    With several devices and no ranks yet, it launches them instead, and exits when they end.
    """
    from cltrain.data.feeding.ranks import ALONE
    from cltrain.training.ranks import environment

    if environment.launched_count() == 1:
        if len(choices) > 1:
            raise Exit(_launch(choices))
        yield ALONE
        return
    from cltrain.training.ranks.mpi import MpiRanks

    treat_as_terminal(_ON_TERMINAL in os.environ)
    try:
        ranks = MpiRanks(environment.load_mpi(), choices)
    except InputError as error:
        if environment.launched_rank() == 0:
            raise
        time.sleep(PATIENCE_SECONDS / 5)  # Rank 0 most likely says the same, and the launcher then ends us.
        raise Exit(2) from error
    with _as_rank_zero() if ranks.leads else _as_other_rank(ranks), _failing_together(ranks, debug):
        yield ranks


def _launch(choices: Sequence[str]) -> int:
    from cltrain.training.ranks.launcher import launch

    terminal = {}
    if sys.stdout.isatty() and sys.stderr.isatty():
        terminal = {_ON_TERMINAL: "1", "COLUMNS": str(shutil.get_terminal_size().columns)}

    def write(stream: TextIO, chunk: bytes) -> None:
        stream.buffer.write(chunk)
        stream.buffer.flush()

    outputs = (lambda chunk: write(sys.stdout, chunk), lambda chunk: write(sys.stderr, chunk))
    try:
        return launch(command_line.get(), len(choices), outputs, terminal)
    finally:
        if terminal:
            console(stderr=True).show_cursor()  # A rank that was killed has left it hidden.


@contextmanager
def _as_rank_zero() -> Iterator[None]:
    from cltrain.training.ranks.launcher import listen_to_launcher

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    listen_to_launcher()
    yield


@contextmanager
def _as_other_rank(ranks: Ranks) -> Iterator[None]:
    """Prints nothing and exits with 0, or else a launcher may kill rank 0 before it reports the error."""
    from cltrain.training.interrupts import stop_signals

    for number in stop_signals():
        signal.signal(number, lambda number, _: ranks.ask_to_stop(number))
    logging.disable(logging.WARNING)
    display.set(lambda label: nullcontext(lambda done, total: None))
    try:
        yield
    except Exception as error:
        raise Exit from error


@contextmanager
def _failing_together(ranks: MpiRanks, debug: bool) -> Iterator[None]:
    from cltrain.training.ranks.mpi import Failure

    try:
        yield
        ranks.finish()
    except Exception as error:
        message = (traceback.format_exc() if debug and not ranks.leads else "") + explain(error)
        failure = Failure(message, isinstance(error, InputError))
        if not ranks.announce(failure, PATIENCE_SECONDS):
            console(stderr=True).print(f"{ranks.name}: {message}", style="red")
            ranks.abort(2 if failure.is_mistake else 1)
        ranks.part()
        raise
    except (KeyboardInterrupt, SystemExit) as end:  # Before training, so there is nothing to save.
        ranks.abort(130 if isinstance(end, KeyboardInterrupt) else 143)
