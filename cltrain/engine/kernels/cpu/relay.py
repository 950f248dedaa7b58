"""Runs a CPU's successive launches as one, so that the driver's threads need not sleep and be woken between.

Such a relay has one work-group for each thread, and these share out the groups of the launches, its stages.
"""

from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.kernel import Body
from cltrain.engine.kernels.target import Target

# A longer program repeats its kernels, and a relay would compile each again.
MOST_STAGES = 64
# With more work for a core in the average launch, waking it hardly counts.
MOST_FLOPS, MOST_BYTES = 1e8, 1e7
# Between counters, so that no two share the pair of cache lines that is fetched together.
COUNTER_SPACING = 32


def relays(stages: Sequence[list[Body]], target: Target) -> list[list[list[Body]]]:
    """The stages of each. A relay ends where it could take no more arguments."""
    bodies, shares = [body for stage in stages for body in stage], len(stages) * target.compute_units
    flops, bytes_moved = sum(x.flops for x in bodies), sum(x.bytes_moved for x in bodies)
    gains = len(stages) <= MOST_STAGES and flops < MOST_FLOPS * shares and bytes_moved < MOST_BYTES * shares
    found: list[list[list[Body]]] = []
    for stage in stages:
        joined = [body for each in (*found[-1], stage) for body in each] if found else []
        # The counters are one more argument.
        if gains and joined and len({x for body in joined for x in body.parameters}) < target.max_arguments:
            found[-1].append(stage)
        else:
            found.append([stage])
    return found


def relay_counters(stages: int, target: Target) -> Tensor:
    """For each stage, one for each thread's share and one for the whole. A last one counts who has left."""
    size = (stages * (target.compute_units + 1) + 1) * COUNTER_SPACING
    return Tensor("constant", [], (size,), "uint32", value=np.zeros(size, np.uint32))
