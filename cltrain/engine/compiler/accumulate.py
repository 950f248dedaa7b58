"""Makes a sum of matrix products one main loop, if its schedule can go on to another pair of operands.

Such sums come from adapters, and from the gradient of an input that several layers read. The new `matmul` has
all the pairs as its inputs, and rounds once where each product did.
"""

from collections import Counter

from cltrain.engine.graph.dtypes import HALVES
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, rewrite, topological
from cltrain.engine.kernels.nvidia.bulk import BulkTiles

MOST_PAIRS = 4


def accumulate_products(graph: Graph) -> Graph:
    order = topological(graph.values())
    uses = Counter([*graph.values(), *(source for node in order for source in node.inputs)])
    inner = {x for node in order if node.op == "add" for x in node.inputs if x.op == "add" and uses[x] == 1}
    new: dict[Tensor, Tensor] = {}

    def terms_of(total: Tensor) -> list[Tensor]:
        nodes = topological([total], lambda x: x.inputs if x is total or x in inner else ())
        return [x for node in nodes if node is total or node in inner for x in node.inputs if x not in inner]

    def product_of(term: Tensor) -> Tensor | None:
        """If the term is a rounded product that nothing else reads."""
        is_rounded = False
        while term.op in ("reshape", "cast") and uses[term] == 1:
            is_rounded, term = is_rounded or term.dtype in HALVES, term.inputs[0]
        is_whole = term.op == "matmul" and term.ndim == 2 and uses[term] == 1
        return new[term] if is_rounded and is_whole else None

    def summed(total: Tensor) -> Tensor | None:
        terms = terms_of(total)
        products = {term: found for term in terms if (found := product_of(term)) is not None}
        first = next((x for x in products.values() if isinstance(x.attrs["schedule"], BulkTiles)), None)
        if first is None:
            return None
        others = [
            x for x in products.values() if x is not first and first.attrs["schedule"].can_add(first, x)
        ]
        if not (others := others[: MOST_PAIRS - 1]):
            return None
        operands = [operand for x in (first, *others) for operand in x.inputs]
        merged = Tensor("matmul", operands, first.shape, first.dtype, **first.attrs)
        rest = (new[term] for term in terms if products.get(term) not in (first, *others))
        return sum(rest, merged.astype(operands[0].dtype).astype("float32").reshape(*total.shape))

    def rule(old: Tensor, node: Tensor) -> Tensor:
        is_total = old.op == "add" and old.dtype == "float32" and old not in inner
        new[old] = found if is_total and (found := summed(old)) is not None else node
        return new[old]

    return rewrite(graph, rule)
