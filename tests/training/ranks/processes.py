"""Real MPI processes, for tests and benchmarks."""

import os
import sys
from pathlib import Path

from cltrain.training.ranks.launcher import launcher_command

ROOT = Path(__file__).resolve().parents[3]


def environment(**more):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", **more}


def under_mpiexec(count, module, *arguments):
    return [*launcher_command(count), sys.executable, "-m", module, *map(str, arguments)]
