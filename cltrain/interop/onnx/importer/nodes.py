"""Applies one node. What does not depend on the data is worked out at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer import operators  # noqa: F401
from cltrain.interop.onnx.importer.rules import RULES, Call
from cltrain.interop.onnx.importer.tensors import host_type
from cltrain.interop.onnx.importer.values import Laid, Value, tensor_of

# Rules trust a node to follow the standard, and fail in many ways where it does not.
_FAULTS = (ShapeError, ValueError, LookupError, TypeError, ArithmeticError, AttributeError)


def apply_node(call: Call, values: Mapping[str, Value]) -> dict[str, Value]:
    """Its outputs by name."""
    node, given = call.node, [values[name] for name in call.node.inputs if name]
    try:
        with np.errstate(all="ignore"):
            operands = [values[name] if name else None for name in node.inputs]
            result = RULES[node.kind](call, *operands, **node.attributes)
            results = result if isinstance(result, list) else [result]
            if any(node.outputs[len(results) :]):
                raise ShapeError(f"its output '{max(node.outputs[len(results) :])}' is not supported")
            outputs = {name: value for name, value in zip(node.outputs, results, strict=False) if name}
            arrays = [value for value in given if not isinstance(value, Laid)]
            if len(arrays) == len(given):
                return {name: _worked_out(call, value, arrays) for name, value in outputs.items()}
            if call.rebatching:
                call.rebatching.follow(node, values, outputs)
            return outputs
    except _FAULTS as error:
        shapes = ", ".join(str(value.shape) for value in given)
        inputs = f", on inputs of the shapes {shapes}" if given else ""
        raise ShapeError(f"{node.kind} '{node.name}'{inputs}: {str(error).rstrip('.')}") from error


def _worked_out(call: Call, value: Value, sources: Sequence[Array]) -> Array:
    if isinstance(value, Laid):
        tensor = tensor_of(value)
        call.budget.spend(max(each.size for each in topological([tensor])))
        return np.asarray(evaluate({"value": tensor}, {})["value"], host_type(tensor.dtype))
    array = np.asarray(value)
    if sources and not any(np.may_share_memory(array, source) for source in sources) and all(array.strides):
        call.budget.spend(array.size)
    return array
