"""Replaces attention and its gradients by the kernels that never store the scores, where those run."""

from cltrain.engine.compiler.precision import as_operand
from cltrain.engine.graph.attention import is_attention
from cltrain.engine.graph.dtypes import HALVES, DType, Shape
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph, rewrite
from cltrain.engine.kernels.attention import STATISTICS
from cltrain.engine.kernels.cpu.attention import gradient_parts, suits_cpu
from cltrain.engine.kernels.nvidia.attention import lies_in_vectors, suits
from cltrain.engine.kernels.portable.attention import suits_gpu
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


def _extra_output(kernel: Tensor, of: str, shape: Shape, dtype: DType = "float32") -> Tensor:
    return Tensor("extra_output", [kernel], shape, dtype, of=of)


def _kernel(node: Tensor, makes: str, operands: list[Tensor]) -> Tensor:
    """`operands` are the queries, keys and values, and for a gradient that of the output."""
    queries, keys, values = operands[:3]
    inputs = [*operands, *node.inputs[4:6]]
    if makes != "output":
        mean, output = node.inputs[7], _kernel(node, "output", operands[:3])
        inputs += [mean, *(_extra_output(output, name, mean.shape) for name in STATISTICS)]
    shape = {"output": (*queries.shape[:3], values.shape[3]), "keys": keys.shape}.get(makes, queries.shape)
    rules = {name: node.attrs[name] for name in ("causal", "masked")}
    return Tensor("attention", inputs, shape, queries.dtype, makes=makes, **rules)


def _on_gpu(node: Tensor, operands: list[Tensor]) -> Tensor:
    of = node.attrs.get("of", "output")
    result = _kernel(node, "keys" if of == "values" else of, operands)
    if of == "values":
        result = _extra_output(result, of, node.shape, result.dtype)
    return result.astype("float32")


def _on_cpu(node: Tensor, operands: list[Tensor], target: Target) -> Tensor:
    of = node.attrs.get("of", "output")
    kernel = _kernel(node, "output" if of == "output" else "gradients", operands)
    if of in ("output", "queries"):
        return kernel
    parts = gradient_parts(operands[0], operands[1], operands[2], target)
    return _extra_output(kernel, of, (parts, *node.shape)).sum(0)


def fuse_attention(graph: Graph, target: Target) -> Graph:
    """Equal kernels are made more than once, and merged when the graph is simplified."""

    def rule(old: Tensor, node: Tensor) -> Tensor:
        if not is_attention(node):
            return node
        dtype, operands = _operand_type(old), [*node.inputs[1:4], *node.inputs[6:7]]
        if dtype in HALVES and target.nvidia_arch:
            # Separate products on tensor cores are many times faster than the portable kernels.
            fused = target.fused_attention and suits(node, target)
            return _on_gpu(node, [_operand(x, dtype) for x in operands]) if fused else node
        rounded = [as_operand(x, dtype) if dtype in HALVES else x for x in operands]
        if suits_gpu(node, target):
            return _on_gpu(node, rounded)
        if suits_cpu(node, target):
            return _on_cpu(node, rounded, target).astype("float32")
        return node

    return rewrite(graph, rule)
