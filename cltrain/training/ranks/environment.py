"""What a rank finds at its start: its launcher, the MPI library, and its share of the cores and GPUs."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from cltrain.engine.devices import choose_device, matching_devices
from cltrain.errors import InputError, RunError, for_shell

# Set by Open MPI, the MPICH family and srun. SLURM_NTASKS is left out: a batch script has it without srun.
MPI_PACKAGE = "impi-rt" if sys.platform == "win32" else "mpich"
_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")
_log = logging.getLogger(__name__)
THREAD_COUNTS = ("POCL_MAX_PTHREAD_COUNT", "SYCL_CPU_NUM_CUS", "DPCPP_CPU_NUM_CUS", "LP_NUM_THREADS")
"""Read by PoCL, by Intel's CPU runtime under its new name and its old, and by llvmpipe, as each is loaded."""


def _first_number(variables: tuple[str, ...]) -> int | None:
    return next((int(text) for name in variables if (text := os.environ.get(name, "")).isdecimal()), None)


def launched_count() -> int:
    return _first_number(_COUNTS) or 1


def launched_rank() -> int:
    return _first_number(_RANKS) or 0


def install_advice(*packages: str) -> str:
    return f"Run: {for_shell(sys.executable, '-m', 'pip', 'install', *packages)}"


def check_installed() -> None:
    if find_spec("mpi4py") is None:
        raise InputError(
            f"training on several devices needs the `mpi` extra. {install_advice('mpi4py', MPI_PACKAGE)}\n"
            f"  On a cluster, leave out {MPI_PACKAGE}: mpi4py then uses the cluster's own MPI."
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
            f"mpi4py finds no MPI library ({reason}). Load your cluster's. Or: {install_advice(MPI_PACKAGE)}"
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
        raise RunError(f"{library} was built without threads. Use another MPI. {install_advice(MPI_PACKAGE)}")
    return MPI


def own_cores() -> frozenset[int]:
    return frozenset(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


def share_cores(cores_by_rank: Sequence[frozenset[int]], local_rank: int) -> None:
    """A CPU driver starts a thread for every core, even those that a launcher has kept from its process."""
    cores = cores_by_rank[local_rank]
    threads = max(1, len(cores) // sum(1 for others in cores_by_rank if others & cores))
    for variable in THREAD_COUNTS:
        os.environ.setdefault(variable, str(threads))


def device_by_rank(choice: str | int, local_rank: int) -> str | int:
    """Assigns matching GPUs in turn. Only one driver's count, since another may list the same card."""
    best = choose_device(choice)
    if best is None:
        return "numpy"
    if best.kind == "cpu":
        if len(own_cores()) == 1 < (os.cpu_count() or 1) // 2:
            _log.warning(
                "this rank is bound to one core. For more, use `mpirun --bind-to none` or `srun -c CORES`."
            )
        return best.index
    fitting = matching_devices(str(choice))
    alike = [each for each in fitting if (each.kind, each.driver) == (best.kind, best.driver)]
    # One that an earlier choice passed over does not work.
    alike = [each for each in alike if each.index >= best.index]
    return alike[local_rank % len(alike)].index
