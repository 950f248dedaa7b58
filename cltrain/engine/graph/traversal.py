"""Walking and rebuilding graphs, without recursion, since they can be thousands of nodes deep."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence

from cltrain.engine.graph.tensor import Tensor, origin

Graph = Mapping[str, Tensor]
"""Tensors by the name of the state that each is written to."""


def topological(
    outputs: Iterable[Tensor], inputs_of: Callable[[Tensor], Sequence[Tensor]] = lambda node: node.inputs
) -> list[Tensor]:
    """Every node that the outputs need, each after its inputs."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(inputs_of(node)))
    return order


def description(graph: Graph, order: list[Tensor]) -> str:
    """A text that only equal graphs share. `order` is the topological one."""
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


def with_inputs(node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    if tuple(inputs) == node.inputs:
        return node
    copy = Tensor(node.op, inputs, node.shape, node.dtype, **node.attrs)
    copy.origin = node.origin
    return copy


def rewrite(graph: Graph, rule: Callable[[Tensor, Tensor], Tensor]) -> dict[str, Tensor]:
    """Replaces each node by `rule(node, the node on its rewritten inputs)`."""
    new: dict[Tensor, Tensor] = {}
    for node in topological(graph.values()):
        with origin(node.origin):
            new[node] = rule(node, with_inputs(node, [new[source] for source in node.inputs]))
    return {name: new[node] for name, node in graph.items()}
