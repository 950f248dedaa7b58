"""Lets a main loop read a concatenated operand from its parts, so that nothing copies them.

A `joined` node is such a concatenation, along its last axis. Its inputs are stored, each row after row.
The whole is stored too only for a reader that repeats it, such as overlapping windows.
"""

from cltrain.engine.graph.dtypes import HALVES, DType
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, rewrite, topological
from cltrain.engine.kernels.kernel import operands_of
from cltrain.engine.kernels.target import Target
from cltrain.engine.kernels.views import OPERAND_VIEWS, behind_views

# No vector crosses from one part to the next.
PART_ALIGNMENT = 8
# Each part adds a choice to every address.
MOST_PARTS = 4


def _behind_reshapes(node: Tensor) -> Tensor:
    while node.op == "reshape":
        node = node.inputs[0]
    return node


def _parts(total: Tensor, most: int) -> list[Tensor]:
    """In order, if the tensor is a sum of zero-padded parts that fill its last axis; else none.

    Both a concatenation and the gradient of a split have this form.
    """
    starts, terms = list[tuple[int, Tensor]](), [total]
    while terms and len(terms) + len(starts) <= most:
        term = terms.pop()
        if term.op == "add":
            terms += term.inputs
            continue
        if term.op != "pad" or term.attrs["value"] != 0:
            return []
        *others, (before, _, gap) = term.attrs["widths"]
        if gap or any(map(any, others)):
            return []
        starts.append((before, term.inputs[0]))
    starts.sort(key=lambda entry: entry[0])
    ends = [0, *(start + part.shape[-1] for start, part in starts)]
    fills = ends == [*(start for start, _ in starts), total.shape[-1]]
    aligned = not any(end % PART_ALIGNMENT for end in ends)
    return [part for _, part in starts] if len(starts) > 1 and fills and aligned and not terms else []


def _stored_as(part: Tensor, dtype: DType) -> Tensor | None:
    """What holds the part's values in this type, if that is computed anyway."""
    source = _behind_reshapes(part)
    if dtype in HALVES and source.op == "cast":
        source = _behind_reshapes(source.inputs[0])
    if source.dtype != dtype or not source.inputs:
        return None
    # Other main loops may read through a view, which therefore cannot be stored itself.
    is_view = source.op in OPERAND_VIEWS or source.op == "joined"
    return Tensor("copy", [source], source.shape, dtype) if is_view else source


def join_operands(graph: Graph, target: Target) -> Graph:
    """A CPU gains too little from it, and its Winograd schedule steps through an operand's memory itself."""
    if target.kind != "gpu":
        return graph
    operands = {behind_views(x) for node in topological(graph.values()) for x in operands_of(node)}
    most = min(MOST_PARTS, (target.max_arguments - 1) // 4)  # Attention has four operands.

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if old not in operands or not node.shape:
            return node
        total = _behind_reshapes(node.inputs[0]) if node.op == "cast" and node.dtype in HALVES else node
        parts = _parts(total, most) if total.shape else []
        sources = [source for part in parts if (source := _stored_as(part, node.dtype)) is not None]
        if not parts or len(sources) < len(parts):
            return node
        return Tensor("joined", sources, total.shape, node.dtype).reshape(*node.shape)

    return rewrite(graph, rule)
