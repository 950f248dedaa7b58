"""Weights that never change. What a product needs of them is computed once, as the device reads it best."""

import hashlib
from collections.abc import Callable, Mapping

import numpy as np

from cltrain.engine.backend import State
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ops import pad
from cltrain.engine.graph.tensor import Tensor, constant, placeholder
from cltrain.engine.graph.traversal import Graph, description, rewrite, topological, with_inputs
from cltrain.engine.kernels.contraction import Contraction, describe
from cltrain.engine.kernels.cpu.panels import panel_width
from cltrain.engine.kernels.cpu.schedules import WinogradTiles
from cltrain.engine.kernels.cpu.winograd import transforms
from cltrain.engine.reference.interpreter import evaluate


def _reading_in_order(convolution: Tensor) -> Tensor:
    x, kernel = convolution.inputs
    return with_inputs(convolution, [Tensor("copy", [x], x.shape, x.dtype), kernel])


def _planes(kernel: Tensor, product: Contraction) -> Tensor:
    assert product.image is not None
    down, across = transforms(product.image)["from_taps"]
    factors = constant(np.kron(down, across).astype(np.float32))
    return (factors @ kernel.reshape(factors.shape[1], -1)).reshape(len(down), len(across), *kernel.shape[2:])


def order_images(graph: Graph) -> Graph:
    """A convolution with panels reads whole runs of pixels, so a transposed or cut input is copied first."""

    def rule(old: Tensor, node: Tensor) -> Tensor:
        is_scattered = node.op == "conv" and "panel" in node.attrs and describe(node).image is None
        return _reading_in_order(node) if is_scattered else node

    return rewrite(graph, rule)


class FixedWeights:
    def __init__(self, state: State, arrays: Mapping[str, Array]):
        """`arrays` are by the names of their placeholders."""
        self._state, self._arrays, self._derived = state, arrays, dict[str, Tensor]()
        self._tied: dict[str, Tensor] = {}
        """By name, the embeddings that are read from a head's panels, in later graphs too."""

    def products(self, graph: Graph) -> set[Tensor]:
        """The matrix products and convolutions of something that varies with a fixed matrix or kernel."""
        fixed, found = set[Tensor](), set[Tensor]()
        for node in topological(graph.values()):
            is_plain = (
                node.ndim == 2 if node.op == "matmul" else node.op == "conv" and node.attrs["groups"] == 1
            )
            if node.attrs["name"] in self._arrays if node.op == "input" else fixed.issuperset(node.inputs):
                fixed.add(node)
            elif is_plain and node.inputs[1] in fixed:
                found.add(node)
        return found

    def stored(self, value: Tensor) -> Tensor:
        """A placeholder for a function of the weights. The same function gets one name in all graphs."""
        if value.op == "input":
            return value
        name = f"fixed/{hashlib.sha256(description({'': value}, topological([value])).encode()).hexdigest()}"
        self._derived[name] = value
        return placeholder(name, value.shape)

    def in_panels(self, graph: Graph) -> Graph:
        """For a CPU, which would otherwise join, transpose and pack the weights anew at every call."""
        width = self._state.device.cpu_vector_width
        products = self.products(graph) if width else ()

        def rule(old: Tensor, node: Tensor) -> Tensor:
            if old not in products or not (panel := panel_width(columns := node.shape[-1], width)):
                return node
            x, weights, attrs = node.inputs[0], old.inputs[1], node.attrs | {"panel": panel}
            if node.op == "conv" and WinogradTiles.suit(product := describe(_reading_in_order(node))):
                if max(weights.shape[:2]) > 3 or weights.shape[2] % 16:  # Its tiles may not fit.
                    return node
                weights, attrs = _planes(weights, product), attrs | {"planes": True}
            matrix = pad(weights.reshape(-1, columns), [(0, 0), (0, -columns % panel)])
            panels = self.stored(matrix.reshape(matrix.shape[0], -1, panel).permute(1, 0, 2))
            b = panels.permute(1, 0, 2).reshape(*weights.shape[:-1], -1)
            if weights.op == "permute" and weights.ndim == 2 and weights.inputs[0].op == "input":
                self._tied[weights.inputs[0].attrs["name"]] = b[:, :columns].mT
            shape = (*node.shape[:-1], b.shape[-1])
            return Tensor(node.op, [x, b], shape, node.dtype, **attrs)[..., :columns]

        def from_panels(old: Tensor, node: Tensor) -> Tensor:
            return self._tied.get(old.attrs["name"], node) if old.op == "input" else node

        graph = rewrite(graph, rule)
        return rewrite(graph, from_panels) if self._tied else graph

    def uploaded(self, graph: Graph, put: Callable[[str, Array], None]) -> Graph:
        """Has `put` give the state what it lacks, and reads that in whatever type it was given."""

        def rule(old: Tensor, node: Tensor) -> Tensor:
            name = node.attrs["name"] if node.op == "input" else ""
            if name not in self._arrays and name not in self._derived:
                return node
            if name not in self._state:
                given = (
                    evaluate({name: self._derived[name]}, self._arrays)
                    if name in self._derived
                    else self._arrays
                )
                put(name, np.asarray(given[name], np.float32, order="C"))
            return self._state.tensors[name].astype("float32")

        return rewrite(graph, rule)
