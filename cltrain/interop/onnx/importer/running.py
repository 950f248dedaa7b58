"""Applies an imported graph to tensors, node by node. Constant results are computed at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer import operators  # noqa: F401
from cltrain.interop.onnx.importer.dynamic_batch import DynamicBatch
from cltrain.interop.onnx.importer.graph import ImportedGraph, host_type
from cltrain.interop.onnx.importer.rules import RULES, Budget, Call, Host
from cltrain.interop.onnx.importer.values import Permuted, Value, as_permuted, tensor_of

MAX_SAMPLE_SIZE = 2**31 - 1
# Rules trust a node to follow the standard, and fail in many ways where it does not.
_NODE_ERRORS = (ShapeError, ValueError, LookupError, TypeError, ArithmeticError, AttributeError)


def apply_graph(
    graph: ImportedGraph, inputs: Sequence[Permuted], weights: Mapping[str, Tensor], host: Host | None = None
) -> list[Permuted]:
    """The graph's outputs. `weights` are by `Weight.name`. Raises a ShapeError that names the node."""
    batch, written, dynamic_batch = next((x.shape[0] for x in inputs if x.ndim), 1), graph.fixed_batch, None
    if written and written != batch:
        own = _values(graph, [_at_batch(x, written) for x in inputs], weights, Host())
        dynamic_batch = DynamicBatch(written, batch, {name: value.shape for name, value in own.items()})
    values = _values(graph, inputs, weights, host or Host(), dynamic_batch)
    outputs = [as_permuted(values[name]) for name in graph.outputs]
    for tensor in topological(output.tensor for output in outputs):
        if tensor.size > MAX_SAMPLE_SIZE * batch:
            raise ShapeError(f"a value of the shape {tensor.shape} is past the limit of {MAX_SAMPLE_SIZE:,}")
    return outputs


def _at_batch(x: Permuted, batch: int) -> Permuted:
    shape = (batch, *x.shape[1:])
    return x.like(placeholder("at_file_batch", tuple(shape[axis] for axis in x.order), x.tensor.dtype))


def _values(
    graph: ImportedGraph,
    inputs: Sequence[Permuted],
    weights: Mapping[str, Tensor],
    host: Host,
    dynamic_batch: DynamicBatch | None = None,
) -> dict[str, Value]:
    values: dict[str, Value] = dict(graph.constants)
    values |= {key: Permuted(weights[each.name], each.order) for key, each in graph.weights.items()}
    for (name, declared), x in zip(graph.inputs.items(), inputs, strict=True):
        values[name] = x.like(x.tensor.astype(declared.dtype))
    names, budget = {key: each.name for key, each in graph.weights.items()}, Budget()
    for node in graph.nodes:
        values |= apply_node(Call(node, graph.opset, budget, host, names, dynamic_batch), values)
    return values


def apply_node(call: Call, values: Mapping[str, Value]) -> dict[str, Value]:
    """Returns the node's outputs by name."""
    node, given = call.node, [values[name] for name in call.node.inputs if name]
    try:
        with np.errstate(all="ignore"):
            operands = [values[name] if name else None for name in node.inputs]
            result = RULES[node.kind](call, *operands, **node.attributes)
            results = result if isinstance(result, list) else [result]
            if any(node.outputs[len(results) :]):
                raise ShapeError(f"its output '{max(node.outputs[len(results) :])}' is not supported")
            outputs = {name: value for name, value in zip(node.outputs, results, strict=False) if name}
            arrays = [value for value in given if not isinstance(value, Permuted)]
            if len(arrays) == len(given):
                return {name: _evaluated(call, value, arrays) for name, value in outputs.items()}
            if call.dynamic_batch:
                call.dynamic_batch.check_outputs(node, values, outputs)
            return outputs
    except _NODE_ERRORS as error:
        shapes = ", ".join(str(value.shape) for value in given)
        inputs = f", on inputs of the shapes {shapes}" if given else ""
        raise ShapeError(f"{node.kind} '{node.name}'{inputs}: {str(error).rstrip('.')}") from error


def _evaluated(call: Call, value: Value, sources: Sequence[Array]) -> Array:
    if isinstance(value, Permuted):
        tensor = tensor_of(value)
        call.budget.spend(max(each.size for each in topological([tensor])))
        return np.asarray(evaluate({"value": tensor}, {})["value"], host_type(tensor.dtype))
    array = np.asarray(value)
    if sources and not any(np.may_share_memory(array, source) for source in sources) and all(array.strides):
        call.budget.spend(array.size)
    return array
