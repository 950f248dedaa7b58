"""The interpreter as a device."""

import numpy as np

from cltrain.engine.backend import Device, Program, State
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ranks import Summing
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.reference.interpreter import evaluate


class NumpyProgram(Program):
    def __init__(self, graph: Graph, arrays: dict[str, Array], unshared: set[str], summing: Summing | None):
        self._graph, self._summing = graph, summing
        self._arrays, self._unshared = arrays, unshared

    def __call__(self) -> None:
        self._arrays.update(evaluate(self._graph, self._arrays, summing=self._summing))
        self._unshared.clear()  # A result may be a view of any array.


class NumpyState(State):
    def __init__(self, device: Device):
        super().__init__(device)
        self._arrays: dict[str, Array] = {}
        self._unshared: set[str] = set()

    def compile(self, graph: Graph, summing: Summing | None = None) -> Program:
        return NumpyProgram(graph, self._arrays, self._unshared, summing)

    def _allocate(self, name: str, tensor: Tensor) -> None:
        self._arrays[name] = np.zeros(tensor.shape, tensor.dtype)

    def _read(self, name: str) -> Array:
        return self._arrays[name].copy()

    def _write(self, name: str, array: Array, first_row: int = 0) -> None:
        if array.shape == self.tensors[name].shape:
            self._arrays[name] = array.copy()
            return
        if name not in self._unshared:
            self._arrays[name] = self._arrays[name].copy()
            self._unshared.add(name)
        self._arrays[name][first_row : first_row + len(array)] = array


class NumpyDevice(Device):
    name = "NumPy"
    kind = "numpy"

    def state(self) -> State:
        return NumpyState(self)
