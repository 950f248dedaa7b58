"""Runs a command as several MPI ranks."""

import logging
import os
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from typer import Exit

from cltrain.cli.command import command_line
from cltrain.cli.output import Stream, console, explain
from cltrain.data.feeding.ranks import ALONE, Ranks
from cltrain.errors import InputError
from cltrain.progress import display
from cltrain.training.interrupts import stop_signals
from cltrain.training.ranks.environment import launched_count, launched_rank, load_mpi
from cltrain.training.ranks.launcher import launch, listen_to_launcher
from cltrain.training.ranks.mpi import MpiRanks

PATIENCE_SECONDS = 15.0
"""How long the other ranks get to stop after a failure, before they are killed."""
_ON_TERMINAL = "CLTRAIN_LAUNCHED_ON_TERMINAL"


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
    if launched_count() == 1:
        if len(choices) > 1:
            raise Exit(_launch(len(choices)))
        yield ALONE
        return
    Stream.is_terminal = _ON_TERMINAL in os.environ
    try:
        ranks = MpiRanks(load_mpi(), choices)
    except InputError as error:
        if launched_rank() == 0:
            raise
        time.sleep(PATIENCE_SECONDS / 5)  # Rank 0 most likely says the same, and the launcher then ends us.
        raise Exit(2) from error
    _take_role(ranks)
    try:
        yield ranks
        ranks.finish()
    except Exception as error:
        message = (traceback.format_exc() if debug and not ranks.leads else "") + explain(error)
        if not ranks.fail(message, isinstance(error, InputError), PATIENCE_SECONDS):
            console(stderr=True).print(f"{ranks.name}: {message}", style="red")
            ranks.abort(2 if isinstance(error, InputError) else 1)
        if ranks.leads:
            raise
        raise Exit from error  # With any status but 0, a launcher may kill rank 0 before it has reported.
    except (KeyboardInterrupt, SystemExit) as end:  # Before training, so there is nothing to save.
        ranks.abort(130 if isinstance(end, KeyboardInterrupt) else 143)


def _launch(count: int) -> int:
    terminal = {}
    if sys.stdout.isatty() and sys.stderr.isatty():
        terminal = {_ON_TERMINAL: "1", "COLUMNS": str(shutil.get_terminal_size().columns)}
    try:
        return launch(command_line.get(), count, (sys.stdout.buffer, sys.stderr.buffer), terminal)
    finally:
        if terminal:
            console(stderr=True).show_cursor()  # A rank that was killed has left it hidden.


def _take_role(ranks: Ranks) -> None:
    """Rank 0 hears the launcher and speaks for all. The others print nothing, and pass their signals on."""
    if ranks.leads:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        listen_to_launcher()
    else:
        for number in stop_signals():
            signal.signal(number, lambda number, _: ranks.ask_to_stop(number))
        logging.disable(logging.WARNING)
        display.set(lambda label: nullcontext(lambda done, total: None))
