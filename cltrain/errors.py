"""The exceptions that the command line turns into messages."""

import shlex
import subprocess
import sys


class CltrainError(Exception):
    """A failure whose message is written for the user."""


class InputError(CltrainError):
    """A mistake in a config, a data file, a model file or a flag. Exit status 2."""


class ShapeError(InputError):
    """An operation was given tensors of shapes or types that do not fit it."""


class TooLarge(InputError):
    """The device cannot hold an array, or all of them together."""


class RunError(CltrainError):
    """A failure while running, such as a driver error or a full disk. Exit status 1."""


def for_shell(*words: object) -> str:
    """For a message that suggests a command. Windows knows only double quotes."""
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)([*map(str, words)])
