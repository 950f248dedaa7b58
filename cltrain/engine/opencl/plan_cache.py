"""Keeps plans on disk, since planning is most of a start with warm drivers."""

import functools
import hashlib
import math
import pickle
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from cltrain.engine.compiler.memory import MemoryPlan
from cltrain.engine.compiler.plan import Plan, make_plan
from cltrain.engine.graph.traversal import Graph, description, topological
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


def fitting_plan(
    graph: Graph,
    target: Target,
    tuned: Choices,
    cache: DeviceCache,
    free_bytes: float,
    planning: Callable[[int], None] = lambda nodes: None,
) -> Plan:
    """The fastest plan, or one that recomputes if that would leave too little for other programs.

    `planning` is told of a graph that is new, before the work on it.
    """
    order = topological(graph.values())
    is_kept = len(order) >= MIN_NODES
    described = description(graph, order) if is_kept else ""

    def within(room: float) -> Plan:
        """`make_plan`'s result, less what points back into the graph: problems and places."""
        key = repr((engine_digest(), np.__version__, target, dict(tuned), room)) + described
        if is_kept and (stored := cache.get(key)):
            # Our own file, beside the driver's binaries, and trusted as they are.
            return pickle.loads(zlib.decompress(stored))
        planning(len(order))
        plan = make_plan(graph, target, tuned, room)
        plan = replace(plan, problems={}, memory=MemoryPlan(plan.memory.arenas))
        if is_kept:
            cache.put(key, zlib.compress(pickle.dumps(plan), 1))
        return plan

    plan, room = within(math.inf), MOST_OF_FREE_MEMORY * free_bytes
    return plan if plan.scratch_bytes <= room else within(room)
