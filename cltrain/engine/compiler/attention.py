"""Replaces attention and its gradients by the kernels that keep the scores in registers, where those run."""

from cltrain.engine.compiler.precision import as_operand
from cltrain.engine.graph.attention import is_attention
from cltrain.engine.graph.dtypes import HALVES, DType, Shape
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, rewrite
from cltrain.engine.kernels.attention_kernel import lies_in_vectors, suits
from cltrain.engine.kernels.target import Target


def _operand_type(attention: Tensor) -> DType:
    """That of the last product of its decomposition."""
    node = attention
    while node.op != "matmul":
        node = node.inputs[0]
    return node.inputs[0].dtype


def _operand(x: Tensor, half: DType) -> Tensor:
    x = as_operand(x, half)
    return x if lies_in_vectors(x) else Tensor("copy", [x], x.shape, half)


def _second_result(node: Tensor, like: Tensor) -> Tensor:
    return Tensor("second_result", [node], like.shape, like.dtype)


def _fused(node: Tensor, half: DType) -> Tensor:
    queries, keys, values = operands = [_operand(x, half) for x in node.inputs[1:4]]
    rules = node.inputs[4:6]

    def kernel(makes: str, inputs: list[Tensor], shape: Shape) -> Tensor:
        return Tensor("attention", inputs, shape, half, makes=makes, causal=node.attrs["causal"])

    forward = kernel("output", [*operands, *rules], (*queries.shape[:3], values.shape[3]))
    if node.attrs["name"] == "attention":
        return forward
    g, mean = node.inputs[6:]
    inputs = [*operands, _operand(g, half), *rules, mean, _second_result(forward, mean)]
    if node.attrs["of"] == "queries":
        return kernel("queries", inputs, queries.shape)
    by_keys = kernel("keys", inputs, keys.shape)
    return by_keys if node.attrs["of"] == "keys" else _second_result(by_keys, values)


def fuse_attention(graph: Graph, target: Target) -> Graph:
    """Equal kernels are made more than once, and merged when the graph is simplified."""

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if is_attention(node) and (half := _operand_type(old)) in HALVES and suits(node, target):
            return _fused(node, half).astype("float32")
        return node

    return rewrite(graph, rule) if target.fused_attention else graph
