"""Decides which constants of a graph are weights. ONNX does not say, so their use decides."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.interop.onnx import Order, in_order
from cltrain.interop.onnx.importer.graph import ImportedGraph, Node, Weight
from cltrain.interop.onnx.importer.values import kernel_order

_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization")
_WEIGHT_INPUTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", *_NORMS), (1, 2)),
    **dict.fromkeys(("PRelu", "RMSNormalization"), (1,)),
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
}


def with_weights(graph: ImportedGraph, from_storage: Collection[str]) -> ImportedGraph:
    weights, arrays, nodes = dict[str, Weight](), dict[str, Array](), []
    shared: dict[str, str] = {}
    data, learned, products = set(graph.inputs), set[str](), set[str]()
    taken = {*graph.constants, *graph.inputs, *(name for node in graph.nodes for name in node.outputs)}

    def add(source: str, order: Order, trainable: bool) -> str:
        array = graph.constants[source]
        if not np.isfinite(array).all():
            raise ValueError(f"the weight '{source}' holds values that are not finite")
        # Exporters store equal arrays once. Those that are filled with one number were never tied.
        tied = trainable and array.min() < array.max()
        if tied and source in shared:
            return shared[source]
        name = _unique_name(re.sub(r"[^\w.-]+", "_", str(source)).strip("._")[-200:] or "weight", arrays)
        key = _unique_name(f"weights/{name}", taken)
        arrays[name] = array.transpose(order)
        weights[key] = Weight(name=name, shape=arrays[name].shape, order=order, trainable=trainable)
        if tied:
            shared[source] = key
        return key

    used = _reaching_outputs(graph)
    for node in graph.nodes:
        inputs = list(node.inputs)
        for place, name in enumerate(node.inputs if used.intersection(node.outputs) else ()):
            array = graph.constants.get(name)
            if array is None or array.dtype.kind != "f" or not array.size:
                continue
            if node.kind == "BatchNormalization" and place > 2:
                inputs[place] = add(name, in_order(array.ndim), trainable=False)
            elif (place in _WEIGHT_INPUTS.get(node.kind, ()) and data.intersection(node.inputs)) or (
                name in from_storage and _looks_learned(node, place, array, learned, products)
            ):
                inputs[place] = add(name, _order(node, place, array.ndim), trainable=True)
        if node.kind not in ("Shape", "Size"):
            outputs, has_weights = set(filter(None, node.outputs)), tuple(inputs) != node.inputs
            learned |= outputs if has_weights or learned.intersection(inputs) else set()
            data |= outputs if has_weights or data.intersection(inputs) else set()
            products |= outputs if node.kind in ("MatMul", "Gemm", "Conv") else set()
        nodes.append(replace(node, inputs=tuple(inputs)))
    read = {*graph.outputs, *(name for node in nodes for name in node.inputs)}
    constants = {name: array for name, array in graph.constants.items() if name in read}
    return replace(graph, nodes=tuple(nodes), constants=constants, weights=weights, arrays=arrays)


def _reaching_outputs(graph: ImportedGraph) -> set[str]:
    """The values that the outputs depend on, for more than their shape."""
    used = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.kind not in ("Shape", "Size") and used.intersection(node.outputs):
            used.update(filter(None, node.inputs))
    return used


def _looks_learned(node: Node, place: int, array: Array, learned: set[str], products: set[str]) -> bool:
    """Whether it is a bias, a scale, a token or a table. Constants before all weights are preprocessing."""
    if not np.isfinite(array).all():
        return False
    if node.kind in ("Gather", "Expand", "Tile"):
        return place == 0 and array.ndim > 1 and array.size > 1
    if node.kind not in ("Add", "Mul", "Concat") or learned.isdisjoint(node.inputs):
        return False
    return array.size > 1 or (node.kind == "Add" and array.ndim > 0 and not products.isdisjoint(node.inputs))


def _order(node: Node, place: int, rank: int) -> Order:
    """The axis order that the built-in layers use, so that no training step has to transpose it."""
    if node.kind in ("Conv", "ConvTranspose") and place == 1 and rank > 2:
        return kernel_order(rank)
    is_transposed = any(each.name == "transB" and each.i for each in node.proto.attribute)
    return (1, 0) if node.kind == "Gemm" and place == 1 and rank == 2 and is_transposed else in_order(rank)


def _unique_name(name: str, used: Collection[str]) -> str:
    number = len(used)
    while name in used:
        name = f"{name}_{number}"
    return name
