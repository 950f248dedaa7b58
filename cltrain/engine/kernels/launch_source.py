"""The source of one launch: one or more independent bodies, each with its own range of groups."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import HALVES
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.contraction_kernel import generate_contraction
from cltrain.engine.kernels.cpu.attention import generate_cpu_attention
from cltrain.engine.kernels.cpu.relay import COUNTER_SPACING, relay_counters
from cltrain.engine.kernels.kernel import Body, Buffer, Kernel, Parameter
from cltrain.engine.kernels.nvidia.attention import generate_attention
from cltrain.engine.kernels.portable.attention import generate_gpu_attention
from cltrain.engine.kernels.portable.map import generate_map
from cltrain.engine.kernels.portable.reduce import generate_reduce
from cltrain.engine.kernels.portable.scan import generate_scan
from cltrain.engine.kernels.portable.scatter import generate_scatter
from cltrain.engine.kernels.rendering import indented, render
from cltrain.engine.kernels.syntax import MEMORY_TYPES
from cltrain.engine.kernels.target import Target
from cltrain.engine.kernels.watchdog import pieces

ENTRY_POINT = "launch"
LOOP_GUARD = "<loop guard>"
"""The buffer in which launches note that the driver cut a loop short."""
_GENERATORS = {
    "map": generate_map,
    "reduce": generate_reduce,
    "contraction": generate_contraction,
    "scatter": generate_scatter,
    "attention": generate_gpu_attention,
    "scan": generate_scan,
}


# Offsets into an arena are passed in these units, so that 32 bits reach all of it.
OFFSET_UNIT = 128

# The counter of a chained launch. Each program gets its own, and each launch leaves it at 0.
_FINISHED_GROUPS = Tensor("constant", [], (1,), "uint32", value=np.zeros(1, np.uint32))

Places = Mapping[Tensor, tuple[int, int]]
"""The arena and byte offset of each temporary."""


@dataclass(frozen=True)
class Source:
    """Holds no names or places from the graph, so equal work has equal text and is compiled once.

    Temporaries are passed as an arena and an offset. Sub-buffers would cost more to launch, and
    NVIDIA's driver 580 crashes when overlapping ones are released.
    """

    text: str
    buffers: tuple[Buffer | int, ...]
    """The first arguments: arrays of the state, constants, and arenas by number."""
    offsets: tuple[int, ...]
    """The remaining arguments."""
    groups: int
    group_size: int
    pieces: tuple[range, ...]
    """The groups that are enqueued together: all, unless that might outlast a GPU's watchdog."""


def generate(kernel: Kernel, target: Target) -> Body:
    if kernel.family == "attention" and target.kind == "cpu":
        return generate_cpu_attention(kernel, target)
    if kernel.family == "attention" and target.nvidia_arch and kernel.roots[0].dtype in HALVES:
        return generate_attention(kernel, target)
    return _GENERATORS[kernel.family](kernel, target)


def _pointer_type(parameter: Parameter) -> str:
    return f"global {'' if parameter.written else 'const '}{MEMORY_TYPES[parameter.dtype]} *"


class _Arguments:
    def __init__(self, bodies: Sequence[Body], places: Places, counters: Tensor | None, guarded: bool):
        self.pointers: dict[Buffer, str] = {}
        """C for each buffer that a body takes."""
        self.buffers: dict[Buffer | int, str] = {}
        self.offsets: list[int] = []
        self.declarations: list[str] = []
        if guarded:
            self.buffers[LOOP_GUARD] = "guard"
            self.declarations.append("global uint *guard")
        if counters is not None:
            self.buffers[counters] = "finished"
            self.declarations.append("global uint *finished")
        for body in bodies:
            for buffer, parameter in body.parameters.items():
                if buffer in self.pointers:
                    continue
                if isinstance(buffer, Tensor) and buffer in places:
                    arena, offset = places[buffer]
                    base = self._declare(arena, "global uchar *")
                    start = f"{base} + (size_t)offset{len(self.offsets)} * {OFFSET_UNIT}"
                    self.pointers[buffer] = f"(global {MEMORY_TYPES[parameter.dtype]} *)({start})"
                    self.offsets.append(offset // OFFSET_UNIT)
                else:
                    self.pointers[buffer] = self._declare(buffer, f"global {MEMORY_TYPES[parameter.dtype]} *")
        self.declarations += [f"const uint offset{number}" for number in range(len(self.offsets))]

    def _declare(self, buffer: Buffer | int, c_type: str) -> str:
        if buffer not in self.buffers:
            self.buffers[buffer] = f"{'arena' if isinstance(buffer, int) else 'array'}{len(self.buffers)}"
            self.declarations.append(c_type + self.buffers[buffer])
        return self.buffers[buffer]


def assemble(stages: Sequence[Sequence[Body]], places: Places, target: Target) -> Source:
    """The bodies of a stage are independent. Each stage after the first waits for those before it."""
    bodies = [body for stage in stages for body in stage]
    relayed = len(stages) > 1 and target.kind == "cpu"
    counters = relay_counters(len(stages), target) if relayed else _FINISHED_GROUPS
    arguments = _Arguments(bodies, places, counters if len(stages) > 1 else None, guarded=target.cuts_loops)
    # In a chain, `restrict` would let the compiler take an earlier stage's results for constant.
    alone = "restrict " if len(stages) == 1 or relayed else ""
    functions, groups = list[dict[str, Any]](), 0
    for stage in stages:
        alike: dict[Hashable, list[Body]] = {}
        for body in stage:
            alike.setdefault((body.code, body.groups, tuple(body.parameters.values())), []).append(body)
        waits_for = groups
        for copies in alike.values():
            body = copies[0]
            pointers = ([arguments.pointers[buffer] for buffer in copy.parameters] for copy in copies)
            functions.append(
                {
                    "name": f"{body.name}_{len(functions)}",
                    "body": body,
                    "declarations": [f"{_pointer_type(p)}{alone}{p.name}" for p in body.parameters.values()],
                    "choices": list(zip(*pointers, strict=True)),
                    "first": groups,
                    "end": (groups := groups + body.groups * len(copies)),
                    "copies": len(copies),
                    "waits_for": waits_for,
                }
            )
    cut = pieces([each["body"] for each in functions for _ in range(each["copies"])], target)
    if relayed:
        groups, cut = target.compute_units, (range(target.compute_units),)
    text = render(
        "launch",
        entry_point=ENTRY_POINT,
        helpers={name: text for body in bodies for name, text in body.helpers.items()}.values(),
        functions=functions,
        declarations=arguments.declarations,
        groups=groups,
        group_size=bodies[0].group_size,
        local_bytes=max(body.local_bytes for body in bodies),
        attributes=sorted({body.attribute for body in bodies if body.attribute}),
        relayed=relayed,
        counter_spacing=COUNTER_SPACING,
        in_pieces=len(cut) > 1,
        guarded=target.cuts_loops,
        vector_bits=32 * target.vector_width if target.kind == "cpu" else 0,
        ptx=target.nvidia_arch > 0,
        last_stage=functions[-1]["waits_for"],
    )
    buffers, offsets = tuple(arguments.buffers), tuple(arguments.offsets)
    return Source(indented(text), buffers, offsets, groups, bodies[0].group_size, cut)
