"""Groups the stored tensors into kernels.

A tensor joins the kernel that makes its last input if it reads that kernel's results only in place,
or else a kernel of its own level that loads the same data. Kernels depend only on lower levels, so
no grouping can make a cycle.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from cltrain.engine.compiler.access import loads_of, may_overwrite, reads_in_place
from cltrain.engine.compiler.storage import LARGE_PRODUCT, MAX_DEPTH, choose_stored
from cltrain.engine.graph.primitives import CONTRACTIONS
from cltrain.engine.graph.tensor import Tensor, origin
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.kernels.kernel import TILE_SUMS, Family, Kernel, needs_loop
from cltrain.engine.kernels.target import Target

MAX_ROOTS = 32
# Roots of one kernel are inlined into each other, and generating an expression recurses over its depth.
MAX_KERNEL_DEPTH = 2 * MAX_DEPTH
# These always start a kernel.
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(CONTRACTIONS, "contraction"),
    "scatter": "scatter",
    "attention": "attention",
    "scan": "scan",
    "bucket": "bucket",
}


class UnplacedTileSums(Exception):
    """These summands are not ready in time for their contraction's epilogue."""

    def __init__(self, summands: set[Tensor]):
        self.summands = summands


def _writes(graph: Graph) -> list[Tensor]:
    """A sink for each changed array. The copy before it can be stored, to break a cycle of overwrites."""
    writes = []
    for name, value in graph.items():
        if value.op != "input" or value.attrs["name"] != name:
            with origin(value.origin):
                copy = Tensor("copy", [value], value.shape, value.dtype)
                writes.append(Tensor("write", [copy], value.shape, value.dtype, name=name))
    return writes


def _readers_first(writes: list[Tensor], stored: set[Tensor]) -> list[Tensor]:
    """Orders the writes so that each comes after those that read what it overwrites."""
    by_name = {write.attrs["name"]: write for write in writes}
    overwriters: dict[Tensor, list[Tensor]] = {}
    waiting = dict.fromkeys(writes, 0)
    for write in writes:
        inputs = [x for x in loads_of(write, stored) if x.op == "input" and x.attrs["name"] in by_name]
        own = [x for x in inputs if by_name[x.attrs["name"]] is write]
        if own and not reads_in_place(write, own, (write.size,), stored):
            stored.add(write.inputs[0])
            inputs = []
        overwriters[write] = [by_name[x.attrs["name"]] for x in inputs if x not in own]
        for later in overwriters[write]:
            waiting[later] += 1
    order: list[Tensor] = []
    ready = [write for write in reversed(writes) if not waiting[write]]
    while len(order) < len(writes):
        if ready:
            released = ready.pop()
            order.append(released)
        else:
            released = next(write for write in writes if overwriters[write])
            stored.add(released.inputs[0])
        for later in overwriters[released]:
            waiting[later] -= 1
            if not waiting[later]:
                ready.append(later)
        overwriters[released] = []
    return order


class _Grouping:
    def __init__(self, stored: set[Tensor], inputs: dict[str, Tensor], target: Target):
        self.stored, self.inputs, self.target = stored, inputs, target
        self.kernels: list[Kernel] = []
        self.maker: dict[Tensor, Kernel] = {}
        self.readers: dict[Tensor, dict[Kernel, None]] = defaultdict(dict)
        self.unplaced: set[Tensor] = set()
        self.first_level: dict[Kernel, int] = {}
        self.needed: set[Kernel] = set()

    def add(self, root: Tensor) -> None:
        if root.op == "extra_output":
            self.maker[root] = self.maker[root.inputs[0]]
            self.maker[root].roots.append(root)
            return
        loads = loads_of(root, self.stored)
        needs = dict.fromkeys(self.maker[x] for x in loads if x in self.maker)
        overwritten = self.inputs.get(root.attrs["name"]) if root.op == "write" else None
        if overwritten is not None:
            needs.update(self.readers[overwritten])
        level = 1 + max((kernel.level for kernel in needs), default=-1)
        if root.op in CONTRACTIONS:
            level = max(level, 1)  # Leaves a level for what its epilogue needs of the weights alone.
        hosts = self._hosts(root, loads, needs, level)
        kernel = self._after_siblings(root, loads, needs) or next(
            (k for k in hosts if self._fits(root, loads, needs, overwritten, k)), None
        )
        if kernel is None:
            if root.op in TILE_SUMS:
                self.unplaced.add(root.attrs["serves"])
            kernel = Kernel(_FAMILIES.get(root.op, "map"), (root.size,), level)
            self.kernels.append(kernel)
            self.first_level[kernel] = level
        if needs_loop(root):
            kernel.family, kernel.domain = "reduce", root.inputs[0].shape
        kernel.roots.append(root)
        kernel.needs.update((other, None) for other in needs if other is not kernel)
        self.needed.update(other for other in needs if other is not kernel)
        self.maker[root] = kernel
        for source in loads:
            if self.maker.get(source) is not kernel:
                kernel.reads[source] = None
                self.readers[source][kernel] = None

    def _after_siblings(self, root: Tensor, loads: list[Tensor], needs: dict[Kernel, None]) -> Kernel | None:
        """Of large products that could run at once, one waits if its epilogue can then combine them."""
        if root.size < LARGE_PRODUCT or root.op in ("write", *TILE_SUMS, *_FAMILIES) or needs_loop(root):
            return None
        products = [k for k in needs if k.roots[0].op == "matmul" and k.domain == (root.size,)]
        if len(products) < 2 or len({self.first_level[k] for k in products}) > 1:
            return None
        last = max(products, key=self.kernels.index)
        if last in self.needed:
            return None
        before, last.level = last.level, max(last.level, *(k.level + 1 for k in products if k is not last))
        if self._fits(root, loads, needs, None, last):
            return last
        last.level = before
        return None

    def _hosts(
        self, root: Tensor, loads: list[Tensor], needs: dict[Kernel, None], level: int
    ) -> Iterable[Kernel]:
        if root.op in TILE_SUMS:
            yield self.maker[root.inputs[1]]
        elif root.op not in _FAMILIES:
            yield from (kernel for kernel in needs if kernel.level == level - 1)
            streamed = root.inputs[0].size if needs_loop(root) else root.size
            for source in loads:
                if source.size >= streamed:
                    yield from (
                        k for k in self.readers[source] if k.level == level and k.family != "contraction"
                    )

    def _depth(self, root: Tensor, kernel: Kernel) -> int:
        """Of the root's expression, if it joined the kernel."""

        def inlined(node: Tensor) -> tuple[Tensor, ...]:
            own = node is root or self.maker.get(node) is kernel
            return node.inputs if own or node not in self.stored else ()

        depths: dict[Tensor, int] = {}
        for node in topological([root], inlined):
            depths[node] = 1 + max((depths[source] for source in inlined(node)), default=0)
        return depths[root]

    def _fits(
        self,
        root: Tensor,
        loads: list[Tensor],
        needs: dict[Kernel, None],
        overwritten: Tensor | None,
        kernel: Kernel,
    ) -> bool:
        if kernel.family in ("scatter", "attention", "scan", "bucket"):
            return False
        domain = kernel.domain
        if needs_loop(root):
            domain = root.inputs[0].shape
            if kernel.domain != (domain if kernel.family != "map" else (math.prod(domain),)):
                return False
        elif root.op not in TILE_SUMS:
            sizes = {math.prod(domain), domain[0] * domain[-1]} if kernel.family == "reduce" else set(domain)
            if root.size not in sizes:
                return False
        buffers = len({*kernel.reads, *kernel.roots, *loads, root})
        if buffers > self.target.max_arguments or len(kernel.roots) >= MAX_ROOTS:
            return False
        if any(other is not kernel and other.level >= kernel.level for other in needs):
            return False
        # A tile sum belongs to the whole tile, and is complete only after the epilogue.
        own = [source for source in loads if self.maker.get(source) is kernel]
        if any(source.op in TILE_SUMS for source in own):
            return False
        if own and not reads_in_place(root, own, domain, self.stored):
            return False
        if own and self._depth(root, kernel) > MAX_KERNEL_DEPTH:
            return False
        if overwritten is not None and (overwritten in kernel.reads or overwritten in loads):
            return may_overwrite((*kernel.roots, root), overwritten, domain, self.stored)
        return True


def fuse(graph: Graph, target: Target) -> list[Kernel]:
    """The kernels of a simplified, split graph."""
    writes = _writes(graph)
    stored = choose_stored(writes, target)
    writes = _readers_first(writes, stored)
    order = topological(writes)
    grouping = _Grouping(stored, {node.attrs["name"]: node for node in order if node.op == "input"}, target)
    for node in order:
        if node in stored and node.op not in ("input", "constant", "write"):
            grouping.add(node)
    for write in writes:
        grouping.add(write)
    if grouping.unplaced:
        raise UnplacedTileSums(grouping.unplaced)
    for kernel in grouping.kernels:
        kernel.writes = [root for root in kernel.roots if root.op == "write" or grouping.readers[root]]
    return grouping.kernels
