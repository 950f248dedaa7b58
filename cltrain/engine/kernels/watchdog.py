"""Cuts a long launch into pieces, since a system resets a GPU that one kernel holds for about two seconds."""

from collections.abc import Sequence

from cltrain.engine.kernels.kernel import Body
from cltrain.engine.kernels.target import Target

# Half a second of a compute unit that does only 20 GFLOP/s, or moves only 10 GB/s.
FLOPS_PER_UNIT, FLOPS_PER_BYTE = 1e10, 2
# Any matrix unit is faster than such a compute unit by far more than this.
MATRIX_GAIN = 16


def _cost(body: Body, target: Target) -> float:
    """Only NVIDIA's units take attention."""
    gains = target.matrix_unit and (target.nvidia_arch or body.name != "attention")
    return max(body.flops + FLOPS_PER_BYTE * body.bytes_moved, 1) / (MATRIX_GAIN if gains else 1)


def pieces(bodies: Sequence[Body], target: Target) -> tuple[range, ...]:
    """The groups of each piece. The bodies are in their groups' order. A piece at least fills the device."""
    most = FLOPS_PER_UNIT * target.compute_units
    starts, passed, room = [0], 0, most
    for body in bodies:
        each, end = _cost(body, target) / body.groups, passed + body.groups
        while target.kind == "gpu":
            cut = max(passed + int(max(room, 0) / each), starts[-1] + target.compute_units)
            if cut >= end:
                break
            starts.append(cut)
            passed, room = cut, most
        passed, room = end, room - (end - passed) * each
    return tuple(map(range, starts, [*starts[1:], passed]))
