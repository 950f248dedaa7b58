"""Nodes that stand for other nodes, written out: a model's own functions, and PyTorch's `squeeze`."""

from collections.abc import Iterable, Iterator

import onnx.inliner
from onnx import ModelProto, NodeProto

MOST_NODES = 100_000
_DEEPEST = 32


def without_functions(model: ModelProto) -> ModelProto:
    """Counts first, since functions that call each other can stand for any number of nodes."""
    if not model.functions:
        return model
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions}
    counted = 0

    def count(nodes: Iterable[NodeProto], depth: int) -> None:
        nonlocal counted
        for node in nodes:
            counted += 1
            if counted > MOST_NODES or depth > _DEEPEST:
                raise ValueError(
                    f"written out, its functions have over {MOST_NODES:,} nodes or {_DEEPEST} levels"
                )
            count(bodies.get((node.domain, node.op_type, node.overload), ()), depth + 1)
            for attribute in node.attribute:
                for graph in (attribute.g, *attribute.graphs):
                    count(graph.node, depth + 1)

    count(model.graph.node, 0)
    try:
        return onnx.inliner.inline_local_functions(model)
    except Exception as error:  # The library's C++ raises many kinds.
        raise ValueError(f"its functions cannot be written out: {error}") from error


def plain_squeezes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """PyTorch writes `squeeze(axis)` as an If on the axis's length. A Squeeze refuses any but 1 itself."""
    for node in nodes:
        branches = {each.name: each.g.node for each in node.attribute} if node.op_type == "If" else {}
        then, otherwise = branches.get("then_branch", ()), branches.get("else_branch", ())
        kinds = [each.op_type for each in (*then, *otherwise) if each.op_type != "Constant"]
        if (
            kinds == ["Squeeze", "Identity"]
            and then
            and otherwise
            and then[-1].input[:1] == otherwise[-1].input[:]
        ):
            yield from then[:-1]
            yield NodeProto(
                op_type="Squeeze",
                name=node.name,
                input=then[-1].input,
                output=node.output,
                attribute=then[-1].attribute,
            )
        else:
            yield node
