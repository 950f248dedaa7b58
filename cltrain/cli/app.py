"""The Typer application, and how a command's logs and errors reach the user."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated

import typer

from cltrain import __version__
from cltrain.cli.command import Command, Group, command_line
from cltrain.cli.options import Debug
from cltrain.cli.output import configure_encoding, console, explain, show_progress
from cltrain.errors import InputError
from cltrain.progress import display

COMMANDS = (
    *("init", "examples", "fit", "eval", "explain", "report", "export", "predict", "generate", "serve"),
    *("check", "sweep", "find_lr", "bench", "tune", "devices", "cache", "schema"),
)
"""In the order of the help. Each is a function in the module of its name."""

app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _name in COMMANDS:
    app.command(cls=Command)(getattr(import_module(f"cltrain.cli.{_name}"), _name))


def _show_version(wanted: bool) -> None:
    if wanted:
        console().print(f"cltrain {__version__}")
        raise typer.Exit


@app.callback()
def _cltrain(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
    debug: Debug = False,
) -> None:
    """Train neural networks from YAML on any GPU or CPU."""


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = f"warning: {record.getMessage()}" if warning else record.getMessage()
        console(stderr=True).print(text, style="yellow" if warning else None)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """The rest of the package reports through `logging` and `warnings`. Both are printed as plain lines."""
    logger, handler = logging.getLogger("cltrain"), _LogHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    previous = display.set(show_progress)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        display.reset(previous)
        logger.removeHandler(handler)
        logger.setLevel(level)


def run(arguments: list[str]) -> int:
    command_line.set(arguments)
    configure_encoding()
    try:
        with _logging_to_stderr():
            typer.main.get_command(app)(arguments, prog_name="cltrain")
    except SystemExit as end:
        return int(end.code or 0)
    except Exception as error:
        if "--debug" in arguments:
            from rich.traceback import Traceback

            console(stderr=True).print(Traceback(), soft_wrap=False)
        console(stderr=True).print(explain(error), style="red")
        return 2 if isinstance(error, InputError) else 1
    return 0
