"""An ONNX graph under construction, and how the engine's tensors lie in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import Tensor
from cltrain.interop.onnx import Order, in_order


@dataclass(frozen=True)
class Value:
    """A tensor, with its transposes and broadcasts put off until an operator needs them.

    So channels-first data flows from one convolution to the next with no Transpose between them.
    """

    source: str | Array
    """The name of an ONNX value, or a constant."""
    order: Order
    """The tensor's axes, in the order in which the source has them."""
    shape: Shape
    """In the tensor's order, and 1 along axes that are yet to be broadcast."""


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Writer:
    def __init__(self, batch_input: str, batch_size: int):
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.values: dict[Tensor, Value] = {}
        self.batch_axes: dict[Tensor, tuple[int, ...]] = {}
        """For each tensor, the axes whose length is a multiple of the batch size."""
        self.label = ""
        self._batch_input = batch_input
        self._batch_size = batch_size
        self._emitted: dict[str, str] = {}

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        key = repr((kind, inputs, attributes))
        if key not in self._emitted:
            name = self._emitted[key] = f"{self.label}/{kind}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return self._emitted[key]

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = f"{self.label}/constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.array(value, dtype, order="C"), name))
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def cast(self, name: str, dtype: str) -> str:
        return self.op("Cast", name, to=element_type(dtype))

    def lengths(self, node: Tensor) -> str:
        """The node's shape, for the batch that the graph is run on."""
        if not self.batch_axes[node]:
            return self.integers(node.shape)
        follows = np.isin(range(node.ndim), self.batch_axes[node])
        batch = self.op("Shape", self._batch_input, end=1)
        scaled = self.op("Mul", batch, self.integers(np.where(follows, node.shape, 0) // self._batch_size))
        return self.op("Add", scaled, self.integers(np.where(follows, 0, node.shape)))

    def narrow(self, node: Tensor, order: Order) -> str:
        """The node with its axes in this order, for operators that broadcast by themselves."""
        value = self.values[node]
        moves = tuple(value.order.index(axis) for axis in order)
        if not isinstance(value.source, str):
            return self.constant(value.source.transpose(moves))
        return (
            value.source if moves == in_order(node.ndim) else self.op("Transpose", value.source, perm=moves)
        )

    def whole(self, node: Tensor, order: Order | None = None) -> str:
        """The node at its full shape, with its axes in this order; by default in its own."""
        if self.values[node].shape != node.shape:
            own = in_order(node.ndim)
            self.values[node] = Value(
                self.op("Expand", self.narrow(node, own), self.lengths(node)), own, node.shape
            )
        return self.narrow(node, in_order(node.ndim) if order is None else order)
