"""The command line, which has a file for each command and is the only part of cltrain that prints.

Commands import what they compute with inside their functions, so that `--help` answers at once.
"""

import atexit
import gc
import glob
import os
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    if arguments is None:
        # Collecting garbage among the imports, and once more at the exit, takes a fifth of a short command.
        gc.set_threshold(30_000)
        # Pydantic would search every installed package for its plug-ins.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
        atexit.register(gc.freeze)
    try:
        from cltrain.cli.app import run  # Imported here, so that Ctrl-C during start-up is caught too.

        return run(_typed() if arguments is None else list(arguments))
    except KeyboardInterrupt:
        return 130


def _typed() -> list[str]:
    """Windows' shells leave wildcards to the program. Brackets are none there."""
    words = []
    for word in sys.argv[1:]:
        is_pattern = sys.platform == "win32" and ("*" in word or "?" in word)
        words += (is_pattern and sorted(glob.glob(word.replace("[", "[[]")))) or [word]  # noqa: PTH207
    return words
