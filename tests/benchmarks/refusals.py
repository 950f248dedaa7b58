"""The time and memory that each refusal at a limit takes, start-up included. For Linux and macOS.

python -m tests.benchmarks.refusals [CASE...]
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.oversized import CASES

# A process inherits its parent's peak, so a small one stands between.
MEASURE = """\
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], capture_output=True, timeout=30).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def main():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled already.
    warm_up = [sys.executable, "-c", "import cltrain.cli, cltrain.training.checking, cltrain.inference.model"]
    subprocess.run(warm_up, env=environment, check=True)
    print(f"{'case':28}status  seconds  of CPU    MB")
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            with contextlib.redirect_stdout(io.StringIO()):
                command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "cltrain", *CASES[name][0]()]
            began = time.perf_counter()
            status, cpu, megabytes = subprocess.check_output(command, env=environment, text=True).split()
            seconds = time.perf_counter() - began
            print(f"{name:28}{status:>6}{seconds:9.2f}{float(cpu):8.2f}{float(megabytes):6.0f}", flush=True)


if __name__ == "__main__":
    main()
