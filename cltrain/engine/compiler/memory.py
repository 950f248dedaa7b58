"""Places temporaries in a few large buffers, reusing the room of those that are no longer needed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.kernel import Buffer
from cltrain.engine.kernels.target import Target, ceil_div


@dataclass
class MemoryPlan:
    arenas: list[int] = field(default_factory=list)
    """Sizes in bytes."""
    places: dict[Tensor, tuple[int, int]] = field(default_factory=dict)
    """(arena, offset)"""


def plan_memory(launches: Sequence[Sequence[Buffer]], target: Target) -> MemoryPlan:
    """`launches` lists what each one reads and writes. Largest first, each takes the lowest gap."""
    lives: dict[Tensor, range] = {}
    for time, buffers in enumerate(launches):
        for buffer in buffers:
            if isinstance(buffer, Tensor) and buffer.op != "constant":
                lives[buffer] = range(lives[buffer].start if buffer in lives else time, time + 1)

    plan = MemoryPlan()
    # What lives during each stretch of launches, so that a long program is not searched whole.
    stretch = max(len(launches) // 64, 1)
    taken: dict[int, list[tuple[int, int, int, range]]] = defaultdict(list)
    for tensor in sorted(lives, key=lambda t: -t.nbytes):
        life, size = lives[tensor], ceil_div(tensor.nbytes, target.alignment) * target.alignment
        stretches = range(life.start // stretch, life[-1] // stretch + 1)
        busy = {
            e[:3] for s in stretches for e in taken[s] if e[3].start < life.stop and life.start < e[3].stop
        }
        arena = offset = 0
        for other_arena, start, end in sorted(busy):
            if other_arena > arena and offset + size > target.max_buffer_bytes:
                arena, offset = arena + 1, 0
            if other_arena > arena or offset + size <= start:
                break
            offset = max(offset, end)
        if offset and offset + size > target.max_buffer_bytes:
            arena, offset = arena + 1, 0
        plan.arenas += [0] * (arena + 1 - len(plan.arenas))
        plan.arenas[arena] = max(plan.arenas[arena], offset + tensor.nbytes)
        plan.places[tensor] = arena, offset
        for s in stretches:
            taken[s].append((arena, offset, offset + size, life))
    return plan
