"""Decides which tensors get a place in memory. All others are recomputed wherever they are needed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from cltrain.engine.compiler.simplify import FEWEST_REPEATS
from cltrain.engine.graph.dtypes import FLOATS, HALVES, ITEM_BYTES
from cltrain.engine.graph.primitives import CONTRACTIONS, ELEMENTWISE, REDUCTIONS
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import topological
from cltrain.engine.kernels.kernel import expression_inputs, is_anchor, operands_of
from cltrain.engine.kernels.target import Target
from cltrain.engine.kernels.views import ALIASES, INDEX_MAPS, OPERAND_VIEWS, behind_views

# Bounds on one expression, which keep compile time and register use in hand.
MAX_OPERATIONS = 400
MAX_DEPTH = 100
MAX_LOADS = 24
# Each view that an index passes through may multiply the length of its expression.
MAX_VIEWS = 10
# Storing may cost a launch, so it must save some traffic.
WORTH_A_KERNEL_BYTES = 2**16
# The traffic that takes a GPU as long as one operation.
GPU_OPERATION_BYTES = 0.35
LARGE_PRODUCT = 2**21
ALWAYS_STORED = frozenset({"input", "constant", "write", "member", "bucket", "spread"})
# Drivers may compute these differently at different vector widths.
APPROXIMATE = frozenset({"exp", "log", "log1p", "tanh", "erf", "sin", "cos", "pow"})


def _only_moves(node: Tensor) -> bool:
    """Whether storing the node's input instead is never worse."""
    widens = node.op == "cast" and ITEM_BYTES[node.dtype] > ITEM_BYTES[node.inputs[0].dtype]
    return widens or node.op in ALIASES or node.op in INDEX_MAPS


def _behind_moves(node: Tensor) -> Tensor:
    while _only_moves(node):
        node = node.inputs[0]
    return node


def _is_setting(node: Tensor) -> bool:
    """Whether it is a number, or a few values of the state, such as a bias."""
    source = _behind_moves(node)
    return source.op == "full" or (source.op == "input" and FEWEST_REPEATS * source.size <= node.size)


def _adds_product(node: Tensor) -> bool:
    return node.op == "add" and any(x.op == "matmul" for x in node.inputs)


def _adds_up_products(node: Tensor) -> bool:
    return node.op == "add" and all(x.op == "matmul" or _adds_product(x) for x in node.inputs)


@dataclass
class _Inlined:
    """What it takes to compute one element from stored tensors."""

    loads: dict[Tensor, None] = field(default_factory=dict)
    operations: dict[Tensor, int] = field(default_factory=dict)
    depth: int = 0
    views: int = 0
    approximate: bool = False

    @property
    def cost(self) -> int:
        return sum(self.operations.values())


class _Storage:
    def __init__(self, writes: Sequence[Tensor], target: Target):
        self.order = topological(writes)
        self.users: dict[Tensor, list[Tensor]] = {node: [] for node in self.order}
        for node in self.order:
            for source in dict.fromkeys(expression_inputs(node)):
                self.users[source].append(node)
        self.max_loads = min(MAX_LOADS, target.max_arguments - 1)
        self.operation_bytes = GPU_OPERATION_BYTES * (target.kind == "gpu")
        self.stored = {n for n in self.order if n.op in ALWAYS_STORED or is_anchor(n)}
        self.inlined: dict[Tensor, _Inlined] = {}
        operands = [source for node in self.order for source in operands_of(node)]
        self.in_operands = set(topological(operands, lambda x: x.inputs if x.op in OPERAND_VIEWS else ()))
        self.stored.update(x for x in map(behind_views, operands) if x.op != "joined")
        self.stored.update(part for node in self.order if node.op == "joined" for part in node.inputs)
        results = [self._store_epilogue(node) for node in self.order if node.op in CONTRACTIONS]
        for result in results:
            self._store_in_place_of(result)

    def _store_epilogue(self, node: Tensor) -> Tensor:
        """Follows a result while it has one reader, and stores it where it is smallest and latest."""
        best = node
        while len(self.users[node]) == 1 and self.users[node][0].op in ELEMENTWISE | {"reshape"}:
            (user,) = self.users[node]
            if node.op == "add" and _adds_product(user):
                break  # A running sum of products, which need not all be kept until the last.
            if node.op == "matmul" and node.size >= LARGE_PRODUCT and _adds_up_products(user):
                self.stored.add(user)  # Or both terms would be kept for whatever is added to them later.
            node = user
            if node.dtype in FLOATS and node.nbytes <= best.nbytes and node.op != "reshape":
                best = node
            if node.op == "cast" and node.dtype in HALVES:
                self.stored.add(node)  # Free if the rest joins the kernel, and the fallback if it cannot.
        self.stored.add(best)
        return best

    def _store_in_place_of(self, result: Tensor) -> None:
        """Where later kernels need only one costly function of a result, as GELU's slope, keeps that.

        The epilogue shares most of its work with the activation, and the result is then never written.
        """
        made, waiting = {result}, [result]
        while waiting:
            for user in self.users[waiting.pop()]:
                in_place = user.op in ELEMENTWISE or user.op == "reshape"
                if in_place and user not in made and all(x in made or _is_setting(x) for x in user.inputs):
                    made.add(user)
                    waiting += [user] * (user not in self.stored)
        needed = {x for x in made if not made.issuperset(self.users[x])}
        needed = {x for x in map(_behind_moves, needed) if x is result or x not in self.stored}
        if len(needed) == 1 and any(x.op in APPROXIMATE for x in made):
            self.stored.update(x for x in needed if x.dtype == result.dtype)

    def _of(self, node: Tensor) -> _Inlined:
        return _Inlined({node: None}) if node in self.stored else self.inlined[node]

    def _combine(self, node: Tensor) -> _Inlined:
        parts = [self._of(source) for source in expression_inputs(node)]
        result = _Inlined(approximate=node.op in APPROXIMATE or any(part.approximate for part in parts))
        result.depth = 1 + max((part.depth for part in parts), default=0)
        result.views = (node.op in INDEX_MAPS) + max((part.views for part in parts), default=0)
        for part in parts:
            result.loads.update(part.loads)
            result.operations.update(part.operations)
        if node.op in REDUCTIONS and not is_anchor(node):
            result.operations = {node: (result.cost + 1) * node.inputs[0].shape[1]}
        elif node.op in INDEX_MAPS or node.op == "gather":
            # What lies behind another index is not shared with the rest of the expression.
            result.operations = {node: result.cost + (node.op == "gather")}
        elif node.inputs and not _only_moves(node):
            result.operations[node] = 1
        return result

    def _store_behind(self, node: Tensor) -> None:
        """Stores what the node shows, and brings the views in between up to date."""
        chain = []
        while node not in self.stored and _only_moves(node):
            chain.append(node)
            node = node.inputs[0]
        if node.inputs:
            self.stored.add(node)
        for view in reversed(chain):
            self.inlined[view] = self._combine(view)

    def _limit_views(self, source: Tensor) -> None:
        """Makes room for one more view of `source`, and stores a view itself only if nothing else will do."""
        if self._of(source).views >= MAX_VIEWS:
            self._store_behind(source)
        if self._of(source).views >= MAX_VIEWS:
            self._store_view(source)

    def _store_view(self, view: Tensor) -> None:
        if view not in self.in_operands:  # A contraction reads through its views, and would not find it.
            self.stored.add(view)

    def _too_large(self, inlined: _Inlined) -> bool:
        return (
            inlined.cost > MAX_OPERATIONS or inlined.depth > MAX_DEPTH or len(inlined.loads) > self.max_loads
        )

    def _kernels_reading(self) -> dict[Tensor, set[Hashable]]:
        """A few of the kernels that would each recompute a node. Like reductions will share one."""
        readers: dict[Tensor, set[Hashable]] = {}
        for node in reversed(self.order):
            found = readers[node] = set()
            for user in self.users[node]:
                if user not in self.stored:
                    found.update(readers[user] if len(found) < 8 else ())
                else:
                    found.add(user.inputs[0].shape if is_anchor(user) else user)
        return readers

    def sweep(self, weigh_traffic: bool) -> None:
        readers = self._kernels_reading() if weigh_traffic else {}
        for node in self.order:
            if node.op in CONTRACTIONS or node.op == "bucket":
                continue
            if (node.op in INDEX_MAPS or node.op == "gather") and node.size >= 2 * node.inputs[0].size:
                source, repeated = node.inputs[0], self._of(node.inputs[0])
                if repeated.cost > 4 or (repeated.cost and repeated.loads and source.size > 1):
                    self._store_behind(source)
            if node.op in INDEX_MAPS:
                self._limit_views(node.inputs[0])
            if node.op == "scatter" and self._of(node.inputs[1]).cost:
                self._store_behind(node.inputs[1])  # Every item reads all the indices.
            if node.op == "equal":
                for source in node.inputs:
                    if self._of(source).approximate:
                        self._store_behind(source)
            self.inlined[node] = self._combine(node)
            if self._too_large(self.inlined[node]):
                self._shrink(node)
            if weigh_traffic and self._cheaper_to_store(node, len(readers[node])):
                self.stored.add(node)

    def _shrink(self, node: Tensor) -> None:
        """Stores the node's inputs, the largest first, until its expression is within bounds."""
        for source in sorted(
            expression_inputs(node), key=lambda x: -self._of(x).cost - len(self._of(x).loads)
        ):
            if self._too_large(self._combine(node)):
                self._store_behind(source)
            if self._too_large(self._combine(node)) and self._of(source).depth > MAX_DEPTH // 2:
                self._store_view(source)
        self.inlined[node] = self._combine(node)

    def _cheaper_to_store(self, node: Tensor, uses: int) -> bool:
        if uses < 2 or not node.inputs or _only_moves(node):
            return False
        inlined = self.inlined[node]
        # Of what is drawn from positions alone, as dropout is, only the verdict is small enough to keep.
        is_drawn = all(FEWEST_REPEATS * x.size <= node.size for x in inlined.loads)
        if is_drawn != (node.dtype == "bool") and (inlined.cost <= MAX_OPERATIONS // 4 or not is_drawn):
            return False
        if inlined.cost > MAX_OPERATIONS // 4:
            return True
        most = node.size * max(inlined.cost, 1)  # Of a table that is gathered from, only part is read.
        read = sum(min(x.size, most) * ITEM_BYTES[x.dtype] for x in inlined.loads)
        again = max(read, self.operation_bytes * inlined.cost * node.size)
        return (uses - 1) * again - (1 + uses) * node.nbytes > WORTH_A_KERNEL_BYTES


def choose_stored(writes: Sequence[Tensor], target: Target) -> set[Tensor]:
    storage = _Storage(writes, target)
    # Traffic can be weighed only once it is known what repetition and size force into memory.
    storage.sweep(weigh_traffic=False)
    storage.sweep(weigh_traffic=True)
    return storage.stored
