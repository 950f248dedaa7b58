"""Where a file has its channels. ONNX does not say, but convolution and pooling want them first."""

from cltrain.interop.onnx.importer.graph import ImportedGraph

_CHANNELS_FIRST = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "BatchNormalization")
_REARRANGING = ("Transpose", "Reshape", "Flatten", "Unsqueeze", "Squeeze", "MatMul", "Gemm", "Shape")


def takes_channels_first(graph: ImportedGraph) -> bool:
    """Whether the first input reaches such an operator as it is; failing that, whether it looks so."""
    name, declared = next(iter(graph.inputs.items()))
    if declared.shape is not None and len(declared.shape) < 3:
        return False
    as_given = {name}
    for node in graph.nodes:
        if as_given.intersection(node.inputs):
            if node.kind in _CHANNELS_FIRST:
                return True
            if node.kind not in _REARRANGING:
                as_given.update(filter(None, node.outputs))
    shape = declared.shape or ()
    return len(shape) == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3)
