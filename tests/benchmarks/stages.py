"""Takes benchmark processes through their stages: together where they compile, alone where they are timed.

A side is a function that calls `done(reply)` at the end of each stage: loading, tuning, compiling and timing.
Its first reply guesses how long it will compile, in no unit, or is 0 if it tunes nothing.
The last is its result, which it may go on to measure again.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "CLTRAIN_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


class Side:
    """The function `<library>_side` of a module, in a process that moves on only when it is told to."""

    def __init__(self, label, module, library, options, cache_folder=None):
        self.label, self.library, self.reply, self.failed = label, library, None, False
        caches = {name: f"{cache_folder}/{name}" for name in CACHE_VARIABLES} if cache_folder else {}
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, module, library, json.dumps(options)],
            cwd=ROOT,
            env=os.environ | caches,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,  # So that its compilers end with it.
        )

    def begin_stage(self):
        if not self.failed:
            with suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")

    def await_stage(self, deadline):
        if self.failed:
            return
        in_time = select.select([self.process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]
        line = self.process.stdout.readline() if in_time else None
        self.reply, self.failed = json.loads(line) if line else None, not line
        if self.failed:
            say(f"  {self.label} {self.library} {'failed' if in_time else 'ran out of time'}")
            self.close()

    def close(self):
        if self.process.returncode is None:
            with self.process, suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


def say(line):
    print(line, file=sys.stderr, flush=True)


def timed(sides, patience, runs=1):
    """Yields each side as soon as its `reply` is its result: that of the median of its runs.

    A side is dropped if it is not compiled after `patience` seconds, or takes as long again to be timed.
    """
    started = time.monotonic()
    deadline = started + patience
    for side in sides:
        side.begin_stage()
    for side in sides:
        side.await_stage(deadline)
    say(f"loaded after {time.monotonic() - started:.0f} s")
    # One tunes at a time, and goes straight on to compile. The slowest compiler starts first, and so
    # is far from using the GPU while the others tune. A side that has nothing to tune does not wait.
    for side in sorted(sides, key=lambda side: -(side.reply or float("inf"))):
        side.begin_stage()
        side.await_stage(deadline)
        side.begin_stage()
    say(f"tuned after {time.monotonic() - started:.0f} s")
    for side in sides:
        side.await_stage(deadline)
    say(f"compiled after {time.monotonic() - started:.0f} s")
    results = {side: [] for side in sides}
    for side in sides * runs:  # Those that are done stay idle, since ending one would disturb the next.
        side.begin_stage()
        side.await_stage(time.monotonic() + patience)
        if not side.failed:
            say(f"  {side.label} {side.library}: {json.dumps(side.reply)}")
            results[side].append(side.reply)
        if len(results[side]) == runs:
            side.reply = sorted(results[side], key=lambda result: result.get("ms_per_step", 0))[runs // 2]
            yield side


def cores_for_each(count):
    """More than an equal share, since the small models soon leave theirs to the large."""
    return min(CORES, max(4, CORES // count))


def sharing(cores):
    """A device opened in this builds in fewer processes, each of which holds memory on a GPU."""
    return mock.patch("os.cpu_count", return_value=cores)


def serve(module, library, options):
    """In a side's process: a stage begins with a line of standard input, and ends with a line of JSON."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Drivers print too.

    def await_turn():
        if not sys.stdin.readline():
            sys.exit()

    def done(reply=None):
        print(json.dumps(reply), file=replies, flush=True)
        await_turn()

    await_turn()
    getattr(import_module(module), f"{library}_side")(done, **json.loads(options))


if __name__ == "__main__":
    serve(*sys.argv[1:])
