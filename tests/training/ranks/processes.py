"""Real MPI processes, for tests and benchmarks."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from cltrain.training.ranks.launcher import launcher_command

ROOT = Path(__file__).resolve().parents[3]


def environment(**more):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", **more}


def under_mpiexec(count, module, *arguments):
    return [*launcher_command(count), sys.executable, "-m", module, *map(str, arguments)]


def alive_with(word):
    """The ids of processes that have this word, such as a test's own folder, in their command."""
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.fsencode(word) in command.read_bytes().split(b"\0"):
                found.append(int(command.parent.name))
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
