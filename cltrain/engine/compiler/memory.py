"""Places temporaries in a few large buffers, reusing the room of those that are no longer needed."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeGuard

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ranks import members_of
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.kernel import Body, Buffer
from cltrain.engine.kernels.target import Target, ceil_div

Stage = list[Body]
# NVIDIA's driver failed to fill an arena of 11 GB. Below this, and in any one tensor, its words fit an int32.
MOST_SHARED_BYTES = 2**32


@dataclass
class MemoryPlan:
    arenas: list[int] = field(default_factory=list)
    """Sizes in bytes."""
    places: dict[Tensor, tuple[int, int]] = field(default_factory=dict)
    """(arena, offset)"""


def is_temporary(buffer: Buffer) -> TypeGuard[Tensor]:
    return isinstance(buffer, Tensor) and buffer.op not in ("constant", "member", "bucket")


def lives_of(launches: Sequence[Sequence[Buffer]]) -> dict[Tensor, range]:
    """`launches` lists what each one reads and writes."""
    lives: dict[Tensor, range] = {}
    for time, buffers in enumerate(launches):
        for buffer in buffers:
            if is_temporary(buffer):
                lives[buffer] = range(lives[buffer].start if buffer in lives else time, time + 1)
    return lives


def held_bytes(lives: Mapping[Tensor, range]) -> list[int]:
    """During each launch, up to the last that has a temporary."""
    changes = [0] * (1 + max((life.stop for life in lives.values()), default=0))
    for tensor, life in lives.items():
        changes[life.start] += tensor.nbytes
        changes[life.stop] -= tensor.nbytes
    return list(itertools.accumulate(changes))[:-1]


def plan_memory(launches: Sequence[Sequence[Buffer]], target: Target) -> MemoryPlan:
    """Largest first, each temporary takes the lowest gap."""
    lives = lives_of(launches)
    plan, tensors = MemoryPlan(), sorted(lives, key=lambda t: -t.nbytes)
    # In arrays, since a deep model has thousands of tensors alive at once.
    born, dead, arenas, starts, ends = np.zeros((5, len(tensors)), np.int64)
    for placed, tensor in enumerate(tensors):
        life, size = lives[tensor], ceil_div(tensor.nbytes, target.alignment) * target.alignment
        alive = np.flatnonzero((born[:placed] < life.stop) & (life.start < dead[:placed]))
        for arena in itertools.count():
            neighbours = alive[arenas[alive] == arena]
            offset = _lowest_gap(starts[neighbours], ends[neighbours], size)
            if not offset or offset + size <= min(target.max_buffer_bytes, MOST_SHARED_BYTES):
                break
        plan.arenas += [0] * (arena + 1 - len(plan.arenas))
        plan.arenas[arena] = max(plan.arenas[arena], offset + tensor.nbytes)
        plan.places[tensor] = arena, offset
        born[placed], dead[placed] = life.start, life.stop
        arenas[placed], starts[placed], ends[placed] = arena, offset, offset + size
    return plan


def place_bucket(plan: MemoryPlan, bucket: Tensor) -> int:
    """Gives it an arena of its own, since another queue copies it while kernels run, and returns that."""
    arena = len(plan.arenas)
    plan.arenas.append(bucket.nbytes)
    plan.places[bucket] = arena, 0
    plan.places.update({member: (arena, 4 * member.attrs["start"]) for member in members_of(bucket)})
    return arena


def _lowest_gap(starts: Array, ends: Array, size: int) -> int:
    order = np.argsort(starts)
    free_from = np.append(0, np.maximum.accumulate(ends[order]))
    return int(free_from[np.argmax(np.append(starts[order] - free_from[:-1] >= size, True))])
