"""The compiler's passes in order. Nothing here needs a driver."""

import itertools
import math
from dataclasses import dataclass, replace

from cltrain.engine.compiler.accumulate import accumulate_products
from cltrain.engine.compiler.attention import fuse_attention
from cltrain.engine.compiler.balance import balanced
from cltrain.engine.compiler.channels import pad_channels
from cltrain.engine.compiler.fixed import order_images
from cltrain.engine.compiler.fuse import UnplacedTileSums, fuse
from cltrain.engine.compiler.in_place import overwriting
from cltrain.engine.compiler.join import join_operands
from cltrain.engine.compiler.memory import MemoryPlan, Stage, place_bucket, plan_memory
from cltrain.engine.compiler.order import chain_launches, pack_launches
from cltrain.engine.compiler.recompute import recomputing
from cltrain.engine.compiler.scan import pack_scans
from cltrain.engine.compiler.simplify import simplify
from cltrain.engine.compiler.split import epilogue_sums, schedule_contractions, split_reductions
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.kernels.choice import Choices, Chooser, Problem
from cltrain.engine.kernels.kernel import Body, Kernel, operands_of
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
class AllReduce:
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
    all_reduces: list[AllReduce]
    memory: MemoryPlan
    schedules: Choices
    problems: dict[str, Problem]
    reruns: int
    """How many of the launches only make again what was dropped to save memory."""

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


def _fused(graph: Graph, target: Target) -> list[Kernel]:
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
    gathers = kernel.family in ("map", "reduce")
    reads = (
        x.nbytes * largest // x.size if gathers and x.size > 32 * largest else x.nbytes for x in kernel.reads
    )
    return sum(reads) + sum(x.nbytes for x in kernel.writes)


def _indexed(graph: Graph) -> list[Tensor]:
    """All but the masks that attention alone repeats for its scores, since it reads those by coordinates."""
    nodes = topological(graph.values())
    reads = (operands_of(node) if node.op == "attention" else node.inputs for node in nodes)
    needed = {*graph.values(), *itertools.chain(*reads)}
    return [node for node in nodes if node in needed or node.op not in ("broadcast", "full")]


def kernels_of(graph: Graph, target: Target, choose: Chooser) -> list[Kernel]:
    graph = pack_scans(fuse_attention(graph, target), target)
    graph = join_operands(order_images(simplify(pad_channels(graph, target))), target)
    for node in _indexed(graph):
        check_size(node)
    graph = schedule_contractions(graph, choose)
    kernels = _fused(accumulate_products(graph) if target.bulk_copies else graph, target)
    for kernel in kernels:
        for tensor in kernel.writes:
            check_size(tensor, target.max_buffer_bytes)
    return kernels


def _body(kernel: Kernel, target: Target) -> Body:
    origins = tuple(root.origin for root in kernel.roots if root.origin)
    return replace(generate(kernel, target), origins=origins, bytes_moved=_bytes_moved(kernel))


def _within(room: float, stages: list[Stage], target: Target) -> tuple[list[list[Stage]], MemoryPlan]:
    """What runs in each stage's place: the least recomputation that fits, or else what needs least memory."""
    tried = []
    for option in itertools.chain([[[stage] for stage in stages]], recomputing(stages)):
        touched = [[x for body in stage for x in body.parameters] for stage in itertools.chain(*option)]
        tried.append((option, plan_memory(touched, target)))
        if sum(tried[-1][1].arenas) <= room:
            break
    return min(tried, key=lambda entry: sum(entry[1].arenas))


def _launch(stage: Stage, memory: MemoryPlan, target: Target) -> Launch:
    return Launch(
        name="+".join(dict.fromkeys(body.name for body in stage)),
        source=assemble([stage], memory.places, target),
        origins=tuple(dict.fromkeys(label for body in stage for label in body.origins)),
        flops=sum(body.flops for body in stage),
        bytes_moved=sum(body.bytes_moved for body in stage),
    )


def make_plan(graph: Graph, target: Target, tuned: Choices | None = None, room: float = math.inf) -> Plan:
    """Where the temporaries need more than `room` bytes, some are computed twice."""
    choose = Chooser(target, tuned or {})
    kernels = kernels_of(graph, target, choose)
    bodies = {kernel: _body(kernel, target) for kernel in kernels if kernel.family != "bucket"}
    order = pack_launches(kernels, bodies, target)
    ordered = [balanced(each, target) for each in order.launches]
    packed = [[bodies.get(k) or _body(k, target) for k in each] for each in ordered]
    replaced, memory = _within(room, overwriting(ordered, packed, lambda k: _body(k, target)), target)
    stages, before = list(itertools.chain(*replaced)), [0, *itertools.accumulate(map(len, replaced))]
    all_reduces = [
        AllReduce(place_bucket(memory, x), before[n], before[order.received[x]])
        for x, n in order.sent.items()
    ]
    launches = [_launch(stage, memory, target) for stage in stages]
    chains = chain_launches(stages, target)
    sources = [launch.source for launch in launches]
    if len(chains) < len(launches) and not all_reduces:
        sources = [assemble(chain, memory.places, target) for chain in chains]
    return Plan(
        launches, sources, all_reduces, memory, choose.chosen, choose.problems, len(stages) - len(replaced)
    )
