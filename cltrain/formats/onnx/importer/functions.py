"""A model's own functions, written out."""

from collections.abc import Iterable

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
