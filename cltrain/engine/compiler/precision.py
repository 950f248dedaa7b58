"""Mixed precision, as explicit casts that the reference runs too.

Rounded to 16 bits: the operands of contractions and their concatenated parts, the results of those
that feed a later one, and what is marked `roundable`. Arithmetic stays float32, and so do weights,
their gradients, sums, statistics and losses.
"""

from collections import defaultdict
from collections.abc import Callable

from cltrain.engine.graph.attention import is_attention
from cltrain.engine.graph.dtypes import HALVES, DType
from cltrain.engine.graph.primitives import CONTRACTIONS, MARKERS, VIEWS
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, rewrite, topological, with_inputs


def _behind_views(node: Tensor) -> list[Tensor]:
    """The node, the views that it is made of, and last the tensor that they show."""
    chain = [node]
    while chain[-1].op in VIEWS | MARKERS and not is_attention(chain[-1]):
        chain.append(chain[-1].inputs[0])
    return chain


def _showing(node: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """The same views, of `change(the tensor behind them)`."""
    *views, source = _behind_views(node)
    result = change(source)
    for view in reversed(views):
        if view.op in VIEWS:
            result = Tensor(view.op, [result], view.shape, result.dtype, **view.attrs)
    return result


def as_operand(x: Tensor, half: DType) -> Tensor:
    """Cast behind the views, so that a tensor and its transpose share one 16-bit copy."""
    return _showing(x, lambda source: source.astype(half))


def without_widening(graph: Graph) -> Graph:
    """A float32 product reads a 16-bit b as it is stored, where it would else be copied to float32."""

    def as_stored(x: Tensor) -> Tensor:
        return x.inputs[0] if x.op == "cast" and x.inputs[0].dtype in HALVES else x

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if node.op != "matmul":
            return node
        return with_inputs(node, [node.inputs[0], _showing(node.inputs[1], as_stored)])

    return rewrite(graph, rule)


def _activations(graph: Graph) -> set[Tensor]:
    """The tensors that every reader sees rounded, so that no float32 copy has to be kept."""
    order = topological(graph.values())
    computed: set[Tensor] = set()  # What precedes every contraction is weights and data: it stays exact.
    for node in order:
        if node.op in CONTRACTIONS or not computed.isdisjoint(node.inputs):
            computed.add(node)
    rounded: set[Tensor] = set()
    feeds_contraction: set[Tensor] = set()
    for node in reversed(order):
        if node.op in CONTRACTIONS or node in feeds_contraction:
            feeds_contraction.update(node.inputs)
        if node.op in CONTRACTIONS or node.op == "roundable" or (node.op == "concat" and node in rounded):
            rounded.update(_behind_views(source)[-1] for source in node.inputs)
        if node.op in CONTRACTIONS and node in feeds_contraction:
            rounded.add(node)
    return {node for node in rounded & computed if node.dtype == "float32"}


def only_rounded(graph: Graph) -> dict[str, DType]:
    """The arrays of the state that a mixed-precision graph rounds before any other use, and to what."""
    seen_as: dict[Tensor, set[DType]] = defaultdict(set)
    seen_as.update({node: {node.dtype} for node in graph.values()})
    order = topological(graph.values())
    for node in reversed(order):
        moves = node.op in ("reshape", "permute", "slice", "concat", "stop_gradient")
        for source in node.inputs:
            seen_as[source] |= seen_as[node] if moves else {node.dtype if node.op == "cast" else "float32"}
    inputs = [node for node in order if node.op == "input" and node.dtype == "float32"]
    names = {x.attrs["name"]: set[DType]() for x in inputs}
    for node in inputs:
        names[node.attrs["name"]] |= seen_as[node]
    return {name: half for name, types in names.items() for half in HALVES if types == {half}}


def mix_precision(graph: Graph, half: DType) -> Graph:
    activations = _activations(graph)

    exact_maxima: dict[Tensor, Tensor] = {}

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if node.op in CONTRACTIONS:
            node = with_inputs(node, [as_operand(x, half) for x in node.inputs])
        elif node.op == "equal":
            # Finding where a maximum came from needs the maximum itself.
            node = with_inputs(
                node, [_showing(x, lambda source: exact_maxima.get(source, source)) for x in node.inputs]
            )
        if old not in activations:
            return node
        rounded = node.astype(half).astype("float32")
        if node.op == "max":
            exact_maxima[rounded] = node
        return rounded

    return rewrite(graph, rule)
