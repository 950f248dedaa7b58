"""Runs an exported ONNX model with NumPy, sharing no code with the engine.

The operators are the onnx package's reference ones. Those that it computes a pixel at a time, or
lacks, are written here, with only the attributes that export uses.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from cltrain.engine.graph.dtypes import Array

Ints = Sequence[int]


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
    if node.op_type not in _NUMPY_OPERATORS:
        return list(map(np.asarray, ReferenceEvaluator(node, opsets).run(None, operands)))
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return [_NUMPY_OPERATORS[node.op_type](*map(operands.get, node.input), **attributes)]


def _padded(x: Array, pads: Ints, fill: float) -> Array:
    return np.pad(x, [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])], constant_values=fill)


def _taps(x: Array, kernel_shape: Ints, strides: Ints, dilations: Ints = (1, 1)) -> Iterator[Array]:
    """For each place in the window, row by row, a view of what lies under it at all positions."""
    axes = [
        [slice(tap * gap, length - (size - 1 - tap) * gap, stride) for tap in range(size)]
        for length, size, stride, gap in zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)
    ]
    return (x[:, :, rows, columns] for rows, columns in itertools.product(*axes))


def _by_tap(kernel: Array, group: int) -> Array:
    """(tap, group, first axis within the group, second axis)"""
    grouped = kernel.reshape(group, len(kernel) // group, kernel.shape[1], -1)
    return np.ascontiguousarray(np.moveaxis(grouped, -1, 0))


def _conv(x: Array, kernel: Array, group: int, pads: Ints, **window: Ints) -> Array:
    total: Any = 0
    for tap, weights in zip(_taps(_padded(x, pads, 0), **window), _by_tap(kernel, group), strict=True):
        under = tap.reshape(len(x), group, kernel.shape[1], -1)
        total += weights * under if kernel.shape[1] == 1 else weights @ under
    return total.reshape(len(x), len(kernel), *tap.shape[2:])


def _conv_transpose(
    x: Array, kernel: Array, group: int, pads: Ints, output_padding: Ints, **window: Ints
) -> Array:
    spans = (np.array(window["kernel_shape"]) - 1) * window["dilations"] + 1
    full = (np.array(x.shape[2:]) - 1) * window["strides"] + spans
    y = np.zeros((len(x), kernel.shape[1] * group, *full), x.dtype)
    for tap, weights in zip(_taps(y, **window), _by_tap(kernel, group), strict=True):
        tap += (weights.swapaxes(1, 2) @ x.reshape(len(x), group, weights.shape[1], -1)).reshape(tap.shape)
    y = _padded(y, (0, 0, *output_padding), 0)
    return y[:, :, pads[0] : y.shape[2] - pads[2], pads[1] : y.shape[3] - pads[3]]


def _max_pool(x: Array, pads: Ints, **window: Ints) -> Array:
    return reduce(np.maximum, _taps(_padded(x, pads, -np.inf), **window))


def _average_pool(x: Array, pads: Ints, count_include_pad: int, **window: Ints) -> Array:
    counted = _padded(np.ones_like(x[:1, :1]), pads, count_include_pad)
    return reduce(np.add, _taps(_padded(x, pads, 0), **window)) / reduce(np.add, _taps(counted, **window))


def _resize(x: Array, _: None, scales: Array, mode: bytes) -> Array:
    for axis in np.flatnonzero(scales != 1):
        length, scale = x.shape[axis], float(scales[axis])
        places = ((np.arange(int(length * scale)) + 0.5) / scale - 0.5).clip(0, length - 1)
        if mode == b"nearest":
            x = x.take(np.ceil(places - 0.5).astype(int), axis)
        else:
            below, above = (x.take(near(places).astype(int), axis) for near in (np.floor, np.ceil))
            x = below + (above - below) * (places % 1).astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return x


def _tokenizer(texts: Array, tokenexp: bytes, pad_value: bytes, mark: int, mincharnum: int) -> Array:
    if mark or mincharnum != 1:
        raise NotImplementedError("Tokenizer with marks, or with a shortest token")
    rows = [re.findall(tokenexp.decode(), text) for text in texts]
    longest = max(map(len, rows))
    return np.array([row + [pad_value.decode()] * (longest - len(row)) for row in rows], object)


_NUMPY_OPERATORS: dict[str, Callable[..., Array]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "Resize": _resize,
    "Tokenizer": _tokenizer,
}
