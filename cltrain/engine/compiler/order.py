"""Puts kernels in order, and lets independent ones share a launch.

A launch costs more than a small kernel does, and leaves most of a GPU idle while its last groups
finish. So the kernel that most work waits for leads each launch, and others that are ready ride along.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.cpu.relay import relays
from cltrain.engine.kernels.kernel import Body, Kernel
from cltrain.engine.kernels.target import Target

# A kernel that nothing urgent needs still holds its inputs in memory while it waits for a ride.
MAX_WAIT = 4
# Distinct bodies in one launch; compile time grows with them.
MAX_BODIES = 24
MAX_RIDERS = 64
# A program whose average launch has less work than this waits for the host, not the device.
HOST_BOUND_FLOPS, HOST_BOUND_BYTES = 1e9, 1e7


def _can_share(bodies: Sequence[Body], target: Target) -> bool:
    if len({body.group_size for body in bodies}) > 1 or len({body.code for body in bodies}) > MAX_BODIES:
        return False
    if len({buffer for body in bodies for buffer in body.parameters}) > target.max_arguments:
        return False
    if not target.barriers_in_branches and any(body.local_bytes for body in bodies):
        return False
    if target.kind == "cpu":
        # Here sharing saves only a wake-up of the threads, and large kernels are better compiled once.
        return all(not body.flops and body.groups <= target.busy_items for body in bodies)
    # All groups of a launch get the registers and local memory of its greediest body.
    fewest = min(body.resident for body in bodies)
    return all(b.resident == fewest or b.groups <= max(fewest, 3) * target.compute_units for b in bodies)


def _heights(kernels: Sequence[Kernel]) -> dict[Kernel, int]:
    """The length of the longest chain of kernels that waits for each."""
    height = dict.fromkeys(kernels, 0)
    for kernel in sorted(kernels, key=lambda k: -k.level):
        for earlier in kernel.needs:
            height[earlier] = max(height[earlier], height[kernel] + 1)
    return height


@dataclass
class Order:
    launches: list[list[Kernel]] = field(default_factory=list)
    sent: dict[Tensor, int] = field(default_factory=dict)
    """For each bucket, how many launches come before it leaves."""
    received: dict[Tensor, int] = field(default_factory=dict)
    """And before it must be back."""


def _comes_too_early(kernel: Kernel, leader: Kernel, height: Mapping[Kernel, int]) -> bool:
    """Whether a large result that needs nothing, such as a late layer's 16-bit weights, would only wait."""
    large = sum(x.nbytes for x in kernel.writes) >= 2**20
    return large and not kernel.needs and 2 * height[kernel] < height[leader]


def _next_launch(
    ready_since: Mapping[Kernel, int],
    now: int,
    height: Mapping[Kernel, int],
    bodies: Mapping[Kernel, Body],
    target: Target,
) -> list[Kernel]:
    # A product with a `turn` has a huge result. It starts only when all that could free the last one has run.
    turns = {k: k.roots[0].attrs["turn"] for k in ready_since if "turn" in k.roots[0].attrs}
    if turns and all(k in turns or not k.needs for k in ready_since):
        return [min(turns, key=turns.__getitem__)]
    ready_since = {k: since for k, since in ready_since.items() if k not in turns}
    # Kernels that need nothing hold no memory, and can wait.
    overdue = {k for k, since in ready_since.items() if k.needs and now - since >= MAX_WAIT}
    launch: list[Kernel] = []
    for kernel in sorted(ready_since, key=lambda k: (k not in overdue, -height[k]))[:MAX_RIDERS]:
        if launch and _comes_too_early(kernel, launch[0], height):
            continue
        if not launch or _can_share([bodies[k] for k in (*launch, kernel)], target):
            launch.append(kernel)
    # Groups start in order, so the slowest go first and short ones fill the gaps at the end.
    return sorted(launch, key=lambda k: (-bodies[k].flops / bodies[k].groups, bodies[k].groups))


def pack_launches(kernels: Sequence[Kernel], bodies: Mapping[Kernel, Body], target: Target) -> Order:
    """A bucket leaves as soon as it is full, and is waited for only when nothing else can run."""
    height, order = _heights(kernels), Order()
    unsent = deque(kernel for kernel in kernels if kernel.family == "bucket")
    travelling = deque[Kernel]()
    missing = dict.fromkeys(kernels, 0)
    followers: dict[Kernel, list[Kernel]] = {kernel: [] for kernel in kernels}
    for kernel in kernels:
        for earlier in kernel.needs:
            if not kernel.family == earlier.family == "bucket":  # The queue keeps those in order.
                followers[earlier].append(kernel)
                missing[kernel] += 1
    ready_since = {kernel: 0 for kernel in bodies if not kernel.needs}
    while ready_since or travelling:
        if ready_since:
            done = _next_launch(ready_since, len(order.launches), height, bodies, target)
            order.launches.append(done)
        else:
            done = [travelling.popleft()]
            order.received[done[0].roots[0]] = len(order.launches)
        for kernel in done:
            ready_since.pop(kernel, None)
            for later in followers[kernel]:
                missing[later] -= 1
                if not missing[later] and later in bodies:
                    ready_since[later] = len(order.launches)
        while unsent and not missing[unsent[0]]:
            travelling.append(unsent.popleft())
            order.sent[travelling[-1].roots[0]] = len(order.launches)
    return order


def chain_launches(stages: Sequence[list[Body]], target: Target) -> list[list[list[Body]]]:
    """Joins successive launches into one whose groups wait for each other, where the host is the limit.

    The wait costs the device as much as a launch does, but costs the host nothing.
    """
    if target.relays and target.kind == "cpu":
        return relays(stages, target)
    flops = sum(body.flops for stage in stages for body in stage)
    bytes_moved = sum(body.bytes_moved for stage in stages for body in stage)
    host_bound = flops < HOST_BOUND_FLOPS * len(stages) and bytes_moved < HOST_BOUND_BYTES * len(stages)
    chains: list[list[list[Body]]] = []
    for stage in stages:
        joined = [body for earlier in (*chains[-1], stage) for body in earlier] if chains else []
        plain = all(body.group_size == target.group_size and body.may_chain for body in joined)
        if joined and target.chains and host_bound and plain and _can_share(joined, target):
            chains[-1].append(stage)
        else:
            chains.append([stage])
    return chains
