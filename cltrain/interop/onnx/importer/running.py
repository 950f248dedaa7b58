"""Applies an imported graph to tensors."""

from collections.abc import Mapping, Sequence

from cltrain.engine import Tensor
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.graph import ImportedGraph
from cltrain.interop.onnx.importer.nodes import apply_node
from cltrain.interop.onnx.importer.rebatching import Rebatching
from cltrain.interop.onnx.importer.rules import Budget, Call, Host
from cltrain.interop.onnx.importer.values import Laid, Value, lay

MOST_IN_VALUE = 2**31 - 1
"""For each sample."""


def apply_graph(
    graph: ImportedGraph, inputs: Sequence[Laid], weights: Mapping[str, Tensor], host: Host | None = None
) -> list[Laid]:
    """The graph's outputs. `weights` are by `Weight.name`. Raises a ShapeError that names the node."""
    batch, written, rebatching = next((x.shape[0] for x in inputs if x.ndim), 1), graph.fixed_batch, None
    if written and written != batch:
        own = _values(graph, [_at_batch(x, written) for x in inputs], weights, Host())
        rebatching = Rebatching(written, batch, {name: value.shape for name, value in own.items()})
    values = _values(graph, inputs, weights, host or Host(), rebatching)
    outputs = [lay(values[name]) for name in graph.outputs]
    for tensor in topological(output.tensor for output in outputs):
        if tensor.size > MOST_IN_VALUE * batch:
            raise ShapeError(f"a value of the shape {tensor.shape} is past the limit of {MOST_IN_VALUE:,}")
    return outputs


def _at_batch(x: Laid, batch: int) -> Laid:
    shape = (batch, *x.shape[1:])
    return x.holding(placeholder("twin", tuple(shape[axis] for axis in x.order), x.tensor.dtype))


def _values(
    graph: ImportedGraph,
    inputs: Sequence[Laid],
    weights: Mapping[str, Tensor],
    host: Host,
    rebatching: Rebatching | None = None,
) -> dict[str, Value]:
    values: dict[str, Value] = dict(graph.constants)
    values |= {key: Laid(weights[each.name], each.order) for key, each in graph.weights.items()}
    for (name, declared), x in zip(graph.inputs.items(), inputs, strict=True):
        values[name] = x.holding(x.tensor.astype(declared.dtype))
    names, budget = {key: each.name for key, each in graph.weights.items()}, Budget()
    for node in graph.nodes:
        values |= apply_node(Call(node, graph.opset, budget, host, names, rebatching), values)
    return values
