"""The importer as a runtime, for models with any number of inputs and outputs."""

import numpy as np
from onnx import ModelProto, helper

from cltrain.engine import jit, open_device
from cltrain.interop.onnx.importer.reading import read_graph
from cltrain.interop.onnx.importer.running import apply_graph
from cltrain.interop.onnx.importer.values import Permuted, tensor_of


def run_model(model, inputs, device=None):
    """The arrays decide the inputs' shapes."""
    model = ModelProto.FromString(model.SerializeToString())
    for each in model.graph.input:
        if each.name in inputs:
            shape = np.shape(inputs[each.name])
            each.CopyFrom(helper.make_tensor_value_info(each.name, each.type.tensor_type.elem_type, shape))
    graph = read_graph(model)
    state = (device or open_device("numpy")).state()
    state.update({f"inputs/{name}": inputs[name] for name in graph.inputs})
    state.update({f"weights/{name}": array for name, array in graph.arrays.items()})

    def forward(tensors):
        given = [Permuted.plain(tensors[f"inputs/{name}"]) for name in graph.inputs]
        weights = {name: tensors[f"weights/{name}"] for name in graph.arrays}
        results = apply_graph(graph, given, weights)
        return {f"outputs/{name}": tensor_of(y) for name, y in zip(graph.outputs, results, strict=True)}

    jit(forward, state)()
    return {name: state[f"outputs/{name}"] for name in graph.outputs}
