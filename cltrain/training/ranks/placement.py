"""Which device, and how many cores, each rank of a machine gets."""

import logging
import os
from collections.abc import Sequence

from cltrain.engine.devices import choose_device, matching_devices

_log = logging.getLogger(__name__)
THREAD_COUNTS = ("POCL_MAX_PTHREAD_COUNT", "SYCL_CPU_NUM_CUS", "DPCPP_CPU_NUM_CUS", "LP_NUM_THREADS")
"""Read by PoCL, by Intel's CPU runtime under its new name and its old, and by llvmpipe, as each is loaded."""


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
    """The GPUs that fit `choice` are dealt out. Under another driver, one may be the same card again."""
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
