"""Runs an exported ONNX model with NumPy.

The operators are the onnx package's reference ones. For those that it computes a pixel at a time, the
importer's rules stand in, which pass that package's own test cases.
"""

import re
import sys
from collections import Counter
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from cltrain.engine.graph.dtypes import Array
from cltrain.interop.onnx.importer.graph import Node
from cltrain.interop.onnx.importer.running import Budget, Call, apply_node

_SLOW = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize")


def run_onnx(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """A node at a time, so that only the values still to be read take memory."""
    graph, opsets = model.graph, {each.domain: each.version for each in model.opset_import}
    constants, values = {each.name: each for each in graph.initializer}, dict(inputs)
    outputs = [each.name for each in graph.output]
    readers = Counter([*outputs, *(name for node in graph.node for name in node.input)])
    for node in graph.node:
        operands = {
            name: values[name] if name in values else numpy_helper.to_array(constants[name])
            for name in filter(None, node.input)
        }
        with np.errstate(all="ignore"):
            values.update(zip(node.output, _run(node, operands, opsets), strict=True))
        readers.subtract(node.input)
        for name in operands:
            if not readers[name]:
                values.pop(name, None)
    return {name: values[name] for name in outputs}


def _run(node: onnx.NodeProto, operands: dict[str, Array], opsets: dict[str, int]) -> list[Array]:
    if node.op_type == "Tokenizer":  # It is onnxruntime's own.
        return [_tokenize(operands[node.input[0]], **Node.of(node).attributes)]
    if node.op_type in _SLOW:
        results = apply_node(Call(Node.of(node), opsets[""], Budget(sys.maxsize)), operands)
        return list(map(np.asarray, results.values()))
    return list(map(np.asarray, ReferenceEvaluator(node, opsets).run(None, operands)))


def _tokenize(texts: Array, tokenexp: str, pad_value: str, mark: int, mincharnum: int) -> Array:
    if mark or mincharnum != 1:
        raise NotImplementedError("Tokenizer with marks, or with a shortest token")
    rows = [re.findall(tokenexp, text) for text in texts]
    longest = max(map(len, rows))
    return np.array([row + [pad_value] * (longest - len(row)) for row in rows], object)
