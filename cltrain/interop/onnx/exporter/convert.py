"""A function of tensors becomes an ONNX model that takes any batch size."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from cltrain.engine.graph.dtypes import Array, DType, Shape
from cltrain.engine.graph.primitives import ELEMENTWISE, MARKERS
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import InputError
from cltrain.interop.onnx import in_order
from cltrain.interop.onnx.exporter.loops import export_scan
from cltrain.interop.onnx.exporter.operators import COMPOSITE_RULES, PRIMITIVE_RULES
from cltrain.interop.onnx.exporter.writer import Value, Writer, element_type

OPSET = 18
_WEIGHT = "\0"  # Sets the weights' names apart from any input's.
# Graphs have a concrete batch size, so two are traced and compared. Both are primes that no layer
# is likely to have as a size, since equal sizes can take a shortcut through the engine.
_BATCH_SIZES = (1009, 1013)

Function = Callable[[Mapping[str, Tensor], Mapping[str, Tensor]], Graph]


def to_onnx(
    function: Function,
    weights: Mapping[str, Array],
    inputs: Mapping[str, tuple[Shape, DType]],
    name: str = "model",
) -> onnx.ModelProto:
    """`function` maps the weights and a batch of each input to outputs by name. Shapes are one sample's."""
    held = {key: placeholder(_WEIGHT + key, array.shape) for key, array in weights.items()}
    batches = [
        {key: placeholder(key, (size, *x), dtype) for key, (x, dtype) in inputs.items()}
        for size in _BATCH_SIZES
    ]
    graph, other = (function(held, batch) for batch in batches)
    order, twins = (topological(each.values(), _operands) for each in (graph, other))
    if [node.op for node in order] != [node.op for node in twins]:
        raise InputError("cannot export a model whose operations change with the batch size.")
    writer = Writer(next(iter(inputs)), _BATCH_SIZES[0])
    writer.batch_axes |= dict.fromkeys(batches[0].values(), (0,))
    for node, twin in zip(order, twins, strict=True):
        writer.label = node.origin or name
        writer.batch_axes[node] = _batch_axes(node, twin)
        writer.values[node] = _convert(writer, node, weights)
    for output, node in graph.items():
        writer.nodes.append(helper.make_node("Identity", [writer.whole(node)], [output], output))

    def declare(label: str, node: Tensor) -> onnx.ValueInfoProto:
        sizes = {_BATCH_SIZES[0]: "batch"}
        shape = [sizes.get(n) if axis in writer.batch_axes[node] else n for axis, n in enumerate(node.shape)]
        return helper.make_tensor_value_info(label, element_type(node.dtype), shape)

    taken, outputs = ([declare(*each) for each in part.items()] for part in (batches[0], graph))
    body = helper.make_graph(writer.nodes, name, taken, outputs, writer.initializers)
    # The oldest file version that holds the opset, so that older runtimes load it.
    return helper.make_model_gen_version(
        body, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="cltrain"
    )


def _is_named(node: Tensor) -> bool:
    return node.op == "composite" and node.attrs["name"] in (*COMPOSITE_RULES, "scan")


def _operands(node: Tensor) -> Sequence[Tensor]:
    if _is_named(node):
        return node.inputs[1:]
    return node.inputs[:1] if node.op in MARKERS else node.inputs


def _refusal(node: Tensor, reason: str) -> InputError:
    return InputError(f"cannot export {node.origin or 'the model'} to ONNX: {reason}. Export as h5 instead.")


def _batch_axes(node: Tensor, twin: Tensor) -> tuple[int, ...]:
    axes = tuple(axis for axis, (a, b) in enumerate(zip(node.shape, twin.shape, strict=True)) if a != b)
    in_step = all(node.shape[a] * _BATCH_SIZES[1] == twin.shape[a] * _BATCH_SIZES[0] for a in axes)
    if node.op == "constant":
        same = np.array_equal(node.attrs["value"], twin.attrs["value"], equal_nan=True)
    else:
        same = repr(node.attrs) == repr(twin.attrs)
    flips_batch = node.op == "slice" and any(node.attrs["steps"][axis] != 1 for axis in axes)
    if not in_step or not same or flips_batch:
        raise _refusal(node, "its result for one sample depends on the batch size")
    return axes


def _convert(writer: Writer, node: Tensor, weights: Mapping[str, Array]) -> Value:
    own = in_order(node.ndim)
    if node.op == "input":
        name = node.attrs["name"]
        return Value(
            np.asarray(weights[name[1:]], node.dtype) if name[0] == _WEIGHT else name, own, node.shape
        )
    if node.op == "full":
        return Value(np.full((1,) * node.ndim, node.attrs["value"], node.dtype), own, (1,) * node.ndim)
    if _is_named(node) and node.attrs["name"] == "scan":
        return export_scan(writer, node, lambda body, part: _convert(body, part, weights))
    if _is_named(node):
        return COMPOSITE_RULES[node.attrs["name"]](writer, node)
    if node.op in MARKERS:
        return writer.values[node.inputs[0]]
    if node.op not in ("broadcast", "permute") and (folded := _fold(writer, node)) is not None:
        return Value(folded, own, folded.shape)
    if node.op not in PRIMITIVE_RULES:
        raise _refusal(node, f"ONNX has no operator for '{node.op}'")
    return PRIMITIVE_RULES[node.op](writer, node)


def _fold(writer: Writer, node: Tensor) -> Array | None:
    """The node's value, if it depends on neither the input nor the batch size."""
    values = [writer.values[x] for x in node.inputs]
    arrays = [v.source.transpose(np.argsort(v.order)) for v in values if not isinstance(v.source, str)]
    if len(arrays) < len(values):
        return None
    if node.op in ELEMENTWISE:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        arrays = [np.broadcast_to(array, shape) for array in arrays]
    elif any(writer.batch_axes[x] for x in (node, *node.inputs)):
        return None
    else:
        shape, arrays = (
            node.shape,
            [np.broadcast_to(a, x.shape) for a, x in zip(arrays, node.inputs, strict=True)],
        )
    held = [placeholder(str(i), arrays[i].shape, x.dtype) for i, x in enumerate(node.inputs)]
    alone = Tensor(node.op, held, shape, node.dtype, **node.attrs)
    return evaluate({"value": alone}, {str(i): array for i, array in enumerate(arrays)})["value"]
