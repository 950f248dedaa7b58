"""Puts kernels in order, and lets independent ones share a launch.

A launch costs more than a small kernel does, and leaves most of a GPU idle while its last groups
finish. So the kernel that most work waits for leads each launch, and others that are ready ride along.
"""

from collections.abc import Mapping, Sequence

from cltrain.engine.kernels.kernel import Body, Buffer, Kernel
from cltrain.engine.kernels.target import Target

# A kernel that nothing urgent needs still holds its inputs in memory while it waits for a ride.
MAX_WAIT = 4
# Distinct bodies in one launch; compile time grows with them.
MAX_BODIES = 24


def _can_ride(body: Body, launch: Sequence[Body], target: Target) -> bool:
    if body.group_size != launch[0].group_size:
        return False
    everyone = [*launch, body]
    if target.kind == "cpu":
        # Here sharing saves only a wake-up of the threads, and large kernels are better compiled once.
        return all(not b.flops and b.groups <= target.busy_items for b in everyone)
    # All groups of a launch get the registers and local memory of its greediest body.
    products = [b for b in everyone if b.flops]
    if not products:
        return True
    fewest = min(b.resident for b in products)
    return all(b.resident == fewest or b.groups <= max(fewest, 2) * target.compute_units for b in everyone)


def _heights(kernels: Sequence[Kernel]) -> dict[Kernel, int]:
    """The length of the longest chain of kernels that waits for each."""
    height = dict.fromkeys(kernels, 0)
    for kernel in sorted(kernels, key=lambda k: -k.level):
        for earlier in kernel.needs:
            height[earlier] = max(height[earlier], height[kernel] + 1)
    return height


def pack_launches(bodies: Mapping[Kernel, Body], target: Target) -> list[list[Kernel]]:
    height = _heights(list(bodies))
    missing = {kernel: len(kernel.needs) for kernel in bodies}
    followers: dict[Kernel, list[Kernel]] = {kernel: [] for kernel in bodies}
    for kernel in bodies:
        for earlier in kernel.needs:
            followers[earlier].append(kernel)
    ready_since = {kernel: 0 for kernel in bodies if not kernel.needs}
    launches: list[list[Kernel]] = []
    while ready_since:
        # Kernels that need nothing hold no memory, and can wait.
        overdue = {k for k, since in ready_since.items() if k.needs and len(launches) - since >= MAX_WAIT}
        launch: list[Kernel] = []
        buffers: set[Buffer] = set()
        codes: set[str] = set()
        for kernel in sorted(ready_since, key=lambda k: (k not in overdue, -height[k])):
            body = bodies[kernel]
            room = len(buffers | body.parameters.keys()) <= target.max_arguments and len(codes) < MAX_BODIES
            if not launch or (room and _can_ride(body, [bodies[k] for k in launch], target)):
                launch.append(kernel)
                buffers.update(body.parameters)
                codes.add(body.code)
        # Groups start in order, so the slowest go first and short ones fill the gaps at the end.
        launch.sort(key=lambda k: (-bodies[k].flops / bodies[k].groups, bodies[k].groups))
        launches.append(launch)
        for kernel in launch:
            del ready_since[kernel]
            for later in followers[kernel]:
                missing[later] -= 1
                if not missing[later]:
                    ready_since[later] = len(launches)
    return launches
