"""Which stored tensors a root loads, and whether it loads them only at its own position."""

from collections.abc import Collection, Iterable, Set

from cltrain.engine.graph.primitives import CONTRACTIONS, REDUCTIONS
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import topological
from cltrain.engine.kernels.index import Index, variable
from cltrain.engine.kernels.kernel import TILE_SUMS, expression_inputs, needs_loop
from cltrain.engine.kernels.views import INDEX_MAPS, reduced_indices, source_index


def loads_of(root: Tensor, stored: Set[Tensor]) -> list[Tensor]:
    inlined = topological(expression_inputs(root), lambda node: () if node in stored else node.inputs)
    return [node for node in inlined if node in stored]


def _positions(domain: tuple[int, ...]) -> dict[int, Index]:
    """By a tensor's size, the element of it that belongs to one point of a kernel's domain."""
    if len(domain) == 1:
        return {domain[0]: variable("element", domain[0])}
    outer, length, inner = (
        variable(name, n) for name, n in zip(("outer", "step", "inner"), domain, strict=True)
    )
    return {
        domain[0] * domain[2]: outer * domain[2] + inner,
        domain[0] * domain[1] * domain[2]: (outer * domain[1] + length) * domain[2] + inner,
    }


def reads_in_place(
    root: Tensor, sources: Collection[Tensor], domain: tuple[int, ...], stored: Set[Tensor]
) -> bool:
    """Whether an item that computes `root` in this domain needs only its own elements of `sources`."""
    if root.op in CONTRACTIONS:
        return not any(source in sources for source in loads_of(root, stored))
    positions = _positions(domain)
    own = positions[root.inputs[0].size if needs_loop(root) or root.op in TILE_SUMS else root.size]
    stack: list[tuple[Tensor, Index | None]] = (
        [(root.inputs[0], own)] if needs_loop(root) or root.op in TILE_SUMS else _steps(root, own)
    )
    seen = set()
    while stack:
        node, index = entry = stack.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if node in sources and (index is None or index != positions.get(node.size)):
            return False
        if node not in stored:
            stack.extend(_steps(node, index))
    return True


def may_overwrite(
    roots: Iterable[Tensor], source: Tensor, domain: tuple[int, ...], stored: Set[Tensor]
) -> bool:
    """Whether a kernel of these roots is done with each element of `source` when it stores at that place."""
    return all(x.op != "tile_deviation" and reads_in_place(x, [source], domain, stored) for x in roots)


def _steps(node: Tensor, index: Index | None) -> list[tuple[Tensor, Index | None]]:
    """The elements that one element is made of; None where that depends on data or a mask."""
    if index is None or node.op in ("gather", "joined"):
        return [(source, None) for source in node.inputs]
    if node.op in INDEX_MAPS:
        source, mask = source_index(node, index)
        return [(node.inputs[0], None if mask else source)]
    if node.op in REDUCTIONS:
        return [(node.inputs[0], at) for at in reduced_indices(node, index)]
    return [(source, index) for source in node.inputs]
