"""Takes benchmark processes through their stages: together where they compile, alone where they are timed."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "CLTRAIN_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


class Side:
    """A module that calls `sides.serve`, in a process of its own that moves on only when it is told to."""

    def __init__(self, label, module, library, options, cache_folder=None):
        self.label, self.library, self.reply, self.failed = label, library, None, False
        caches = {name: f"{cache_folder}/{name}" for name in CACHE_VARIABLES} if cache_folder else {}
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, library, json.dumps(options)],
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


def timed(sides, patience):
    """Yields each side as soon as its `reply` is its result.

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
    for side in sides:  # Those that are done stay idle, since ending one would disturb the next.
        side.begin_stage()
        side.await_stage(time.monotonic() + patience)
        if not side.failed:
            say(f"  {side.label} {side.library}: {json.dumps(side.reply)}")
            yield side
