"""Keeps plans on disk, since planning is most of a start with warm drivers."""

import functools
import hashlib
import math
import pickle
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from cltrain.engine.compiler.memory import MemoryPlan
from cltrain.engine.compiler.plan import Plan, make_plan
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.kernels.choice import Choices
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.cache import DeviceCache

# Even a small graph's first kernel must import Jinja and compile its templates.
MIN_NODES = 1
# The rest is for validation, for a snapshot to save, and for the driver.
MOST_OF_FREE_MEMORY = 0.75


@functools.cache
def engine_digest() -> str:
    """Changes with any of the engine's code, templates or data."""
    files = (p for p in Path(__file__).parents[1].rglob("*") if p.suffix in (".py", ".cl", ".json"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()


def _describe(graph: Graph, order: list[Tensor]) -> str:
    number = {node: position for position, node in enumerate(order)}
    lines = [repr({name: number[node] for name, node in graph.items()})]
    for node in order:
        attrs = (
            hashlib.sha256(node.attrs["value"].tobytes()).digest() if node.op == "constant" else node.attrs
        )
        lines.append(
            repr((node.op, [number[x] for x in node.inputs], node.shape, node.dtype, attrs, node.origin))
        )
    return "\n".join(lines)


def fitting_plan(graph: Graph, target: Target, tuned: Choices, cache: DeviceCache, free_bytes: float) -> Plan:
    """The fastest plan, or one that recomputes if that would leave too little for other programs."""
    plan, room = _cached_plan(graph, target, tuned, cache, math.inf), MOST_OF_FREE_MEMORY * free_bytes
    return plan if plan.scratch_bytes <= room else _cached_plan(graph, target, tuned, cache, room)


def _cached_plan(graph: Graph, target: Target, tuned: Choices, cache: DeviceCache, room: float) -> Plan:
    """`make_plan`'s result, less what points back into the graph: problems and places."""
    order = topological(graph.values())
    key = None
    if len(order) >= MIN_NODES:
        key = repr((engine_digest(), np.__version__, target, dict(tuned), room)) + _describe(graph, order)
        if stored := cache.get(key):
            # Our own file, beside the driver's binaries, and trusted as they are.
            return pickle.loads(zlib.decompress(stored))
    plan = make_plan(graph, target, tuned, room)
    plan = replace(plan, problems={}, memory=MemoryPlan(plan.memory.arenas))
    if key:
        cache.put(key, zlib.compress(pickle.dumps(plan), 1))
    return plan
