"""Tells whether a launcher has started this process as one of several, and loads MPI if so."""

import os
import shlex
import sys
from importlib.util import find_spec
from typing import Any

from cltrain.errors import InputError, RunError

# Of Open MPI, of MPICH and its kin, and of srun. SLURM_NTASKS is none: a batch script has it without srun.
_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")


def _first_number(variables: tuple[str, ...]) -> int | None:
    return next((int(text) for name in variables if (text := os.environ.get(name, "")).isdecimal()), None)


def launched_count() -> int:
    return _first_number(_COUNTS) or 1


def launched_rank() -> int:
    return _first_number(_RANKS) or 0


def install_advice(*packages: str) -> str:
    return f"Run: {shlex.join([sys.executable, '-m', 'pip', 'install', *packages])}"


def check_installed() -> None:
    if find_spec("mpi4py") is None:
        raise InputError(
            f"training on several devices needs the `mpi` extra. {install_advice('mpi4py', 'mpich')}\n"
            "  On a cluster, leave out mpich: mpi4py then uses the cluster's own MPI."
        )


def load_mpi() -> Any:
    """mpi4py's module, with all of the launcher's processes in its world."""
    check_installed()
    import mpi4py

    mpi4py.rc.thread_level = "serialized"  # Buckets travel on a thread of their own.
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"mpi4py finds no MPI library ({reason}). Load your cluster's. Or: {install_advice('mpich')}"
        ) from error
    library = " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split())
    if MPI.COMM_WORLD.size != launched_count():
        raise InputError(
            f"{launched_count()} ranks were started, but mpi4py's library ({library}) sees "
            f"{MPI.COMM_WORLD.size}: the launcher belongs to another MPI.\n"
            "  Use that library's mpiexec, or `srun --mpi=pmi2` or `--mpi=pmix`. If the launcher is a "
            "cluster's, uninstall pip's mpich, which mpi4py prefers."
        )
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise RunError(f"{library} was built without threads. Use another MPI. {install_advice('mpich')}")
    return MPI
