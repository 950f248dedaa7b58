"""The compiler's passes in order. Nothing here needs a driver."""

import math
from dataclasses import dataclass

from cltrain.engine.compiler.fuse import UnplacedTileSums, fuse
from cltrain.engine.compiler.memory import MemoryPlan, place_bucket, plan_memory
from cltrain.engine.compiler.order import chain_launches, pack_launches
from cltrain.engine.compiler.simplify import simplify
from cltrain.engine.compiler.split import epilogue_sums, schedule_contractions, split_reductions
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.kernels.choice import Choices, Chooser, Problem
from cltrain.engine.kernels.kernel import Kernel
from cltrain.engine.kernels.launch_source import Source, assemble, generate
from cltrain.engine.kernels.target import Target
from cltrain.errors import TooLarge

# Kernels index with 32-bit integers, and tiles may reach a little past a tensor's end.
MAX_ELEMENTS = 2**31 - 2**20


@dataclass(frozen=True)
class Launch:
    name: str
    source: Source
    origins: tuple[str, ...]
    flops: int
    bytes_moved: int


@dataclass(frozen=True)
class Trip:
    """An arena's way to the other ranks and back. Both ends are counts of earlier launches."""

    arena: int
    sent: int
    received: int


@dataclass(frozen=True)
class Plan:
    launches: list[Launch]
    """One by one, as a profile runs them."""
    sources: list[Source]
    """What a call enqueues: the same launches, some of them chained into one."""
    trips: list[Trip]
    memory: MemoryPlan
    schedules: Choices
    problems: dict[str, Problem]

    @property
    def scratch_bytes(self) -> int:
        """The arenas and the constants."""
        constants = {x for source in self.sources for x in source.buffers if isinstance(x, Tensor)}
        return sum(self.memory.arenas) + sum(x.nbytes for x in constants)


def check_size(tensor: Tensor, max_bytes: float = math.inf) -> None:
    if tensor.nbytes > max_bytes:
        fault = f"needs {tensor.nbytes:,} bytes in one piece, and the device allows {max_bytes:,}"
    elif tensor.size > MAX_ELEMENTS:
        fault = f"has more than the {MAX_ELEMENTS:,} elements that a kernel can index"
    else:
        return
    name = tensor.attrs["name"] if tensor.op == "input" else tensor.origin or tensor.op
    raise TooLarge(f"{name}: a tensor of shape {tensor.shape} {fault}. Use a smaller batch, input or layer.")


def _kernels(graph: Graph, target: Target) -> list[Kernel]:
    in_epilogue = epilogue_sums(graph)
    refused: set[Tensor] = set()
    while True:
        try:
            return fuse(split_reductions(graph, target, in_epilogue, refused), target)
        except UnplacedTileSums as unplaced:
            refused |= unplaced.summands


def _bytes_moved(kernel: Kernel) -> int:
    """The least traffic: every tensor once. Of a table that is gathered from, only part is read."""
    largest = max(root.inputs[0].size if root.inputs else root.size for root in kernel.roots)
    gathers = kernel.family == "map"
    reads = (
        x.nbytes * largest // x.size if gathers and x.size > 32 * largest else x.nbytes for x in kernel.reads
    )
    return sum(reads) + sum(x.nbytes for x in kernel.writes)


def make_plan(graph: Graph, target: Target, tuned: Choices | None = None) -> Plan:
    choose = Chooser(target, tuned or {})
    graph = simplify(graph)
    for node in topological(graph.values()):
        check_size(node)
    kernels = _kernels(schedule_contractions(graph, choose), target)
    for kernel in kernels:
        for tensor in kernel.writes:
            check_size(tensor, target.max_buffer_bytes)
    bodies = {kernel: generate(kernel, target) for kernel in kernels if kernel.family != "bucket"}
    order = pack_launches(kernels, bodies, target)
    packed = order.launches
    stages = [[bodies[kernel] for kernel in together] for together in packed]
    memory = plan_memory(
        [[buffer for body in parts for buffer in body.parameters] for parts in stages], target
    )
    trips = [Trip(place_bucket(memory, x), sent, order.received[x]) for x, sent in order.sent.items()]
    launches = []
    for together, parts in zip(packed, stages, strict=True):
        launches.append(
            Launch(
                name="+".join(dict.fromkeys(part.name for part in parts)),
                source=assemble([parts], memory.places, target),
                origins=tuple(dict.fromkeys(r.origin for k in together for r in k.roots if r.origin)),
                flops=sum(part.flops for part in parts),
                bytes_moved=sum(map(_bytes_moved, together)),
            )
        )
    chains = chain_launches(stages, sum(launch.bytes_moved for launch in launches), target)
    sources = [launch.source for launch in launches]
    if len(chains) < len(launches) and not trips:
        sources = [assemble(chain, memory.places, target) for chain in chains]
    return Plan(launches, sources, trips, memory, choose.chosen, choose.problems)
