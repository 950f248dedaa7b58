"""The interpreter as a device."""

import numpy as np

from cltrain.engine.backend import Device, Program, State
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.reference.interpreter import evaluate


class NumpyProgram(Program):
    def __init__(self, graph: Graph, arrays: dict[str, Array]):
        self._graph = graph
        self._arrays = arrays

    def __call__(self) -> None:
        self._arrays.update(evaluate(self._graph, self._arrays))


class NumpyState(State):
    def __init__(self, device: Device):
        super().__init__(device)
        self._arrays: dict[str, Array] = {}

    def compile(self, graph: Graph) -> Program:
        return NumpyProgram(graph, self._arrays)

    def _allocate(self, name: str, tensor: Tensor) -> None:
        self._arrays[name] = np.zeros(tensor.shape, tensor.dtype)

    def _read(self, name: str) -> Array:
        return self._arrays[name].copy()

    def _write(self, name: str, array: Array) -> None:
        self._arrays[name] = array.copy()


class NumpyDevice(Device):
    name = "NumPy"
    kind = "numpy"

    def state(self) -> State:
        return NumpyState(self)
