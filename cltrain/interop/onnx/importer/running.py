"""Applies an imported graph to tensors, by a rule for each operator. Constant results are computed at once.

A rule takes a `Call`, then the node's inputs by position and its attributes by name. So a parameter
serves both the opsets in which it is an attribute and those in which it is an input, and an attribute
that a rule does not name is refused instead of being ignored.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.dynamic_batch import DynamicBatch
from cltrain.interop.onnx.importer.graph import WITHOUT_EFFECT, ImportedGraph, Operation, host_type
from cltrain.interop.onnx.importer.values import Permuted, Value, as_permuted, tensor_of

Rule = Callable[..., Value | list[Value]]
AnyRule = TypeVar("AnyRule", bound=Rule)
RULES: dict[str, Rule] = {}
ATTRIBUTES: dict[str, set[str]] = {}
MAX_COMPUTED = 2**28
"""How many constant values a graph may compute, beyond a few times the number that it stores."""


def operator(*kinds: str, also: Iterable[str] = ()) -> Callable[[AnyRule], AnyRule]:
    """`also` names the attributes that the rule takes through its `**` parameter."""

    def register(rule: AnyRule) -> AnyRule:
        for kind in kinds:
            RULES[kind], ATTRIBUTES[kind] = (
                rule,
                {*inspect.signature(rule).parameters, *also, *WITHOUT_EFFECT},
            )
        return rule

    return register


@dataclass(frozen=True)
class Host:
    """Callbacks into the network around a graph. With the defaults, the graph runs in inference mode."""

    update: Callable[[str, Tensor], None] | None = None
    """Takes the next moving statistics, by `Weight.name`. With it, batch norm uses the batch's own."""
    uniform: Callable[[Shape], Tensor] | None = None
    """Draws random numbers. Without it, dropout does nothing."""
    indices: Callable[[Tensor, int], Tensor] = lambda ids, limit: ids
    """Sees the indices that come from the data, and the length that they must stay below."""


@dataclass
class Budget:
    """Limits constant folding, because a file of a few bytes can ask for any number of values."""

    left: int = MAX_COMPUTED

    def spend(self, values: int) -> None:
        self.left -= values
        if self.left < 0:
            raise ShapeError(f"the constants that the file computes are past the limit of {MAX_COMPUTED:,}")


@dataclass(frozen=True)
class Call:
    node: Operation
    opset: int
    budget: Budget
    host: Host = field(default_factory=Host)
    weight_names: Mapping[str, str] = field(default_factory=dict)
    dynamic_batch: DynamicBatch | None = None

    def combines_axes(self, x: Value, axes: range) -> None:
        """Checks that the operator does not mix samples when it combines its first input along `axes`."""
        if self.dynamic_batch:
            self.dynamic_batch.check_unmixed(self.node.inputs[0], x, axes)


def lower(kind: str, *inputs: Value | None, host: Host | None = None, **attributes: Any) -> Value:
    """An operator's first result, as opset 23 defines it, for a graph that comes from no ONNX file.

    `host.update` knows an input by its position: "3" for the fourth.
    """
    names = tuple(map(str, range(len(inputs))))
    operation, budget = Operation(kind, kind, names, ("result",)), Budget(sys.maxsize)
    call = Call(operation, 23, budget, host or Host(), {name: name for name in names})
    result = RULES[kind](call, *inputs, **attributes)
    return result[0] if isinstance(result, list) else result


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
