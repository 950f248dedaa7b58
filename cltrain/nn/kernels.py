"""Which weights are the matrices of products, as the graph shows it. Muon treats those apart."""

import math
from collections.abc import Mapping, Sequence

from cltrain.engine import Tensor
from cltrain.engine.graph.primitives import CONTRACTIONS, MARKERS, VIEWS
from cltrain.engine.graph.traversal import topological
from cltrain.nn.building.tree import Weight


def hidden_kernels(outputs: Sequence[Tensor], weights: Mapping[str, Weight]) -> dict[str, int]:
    """The trainable kernels that another matrix follows, or all if none does, with their input axes.

    A kernel is used in products alone, so a table of embeddings is none, even where a head shares it.
    """
    matrices = {name for name, each in weights.items() if len(each.shape) > 1 and not name.endswith("bias")}
    shown: dict[Tensor, set[str]] = {}  # By tensor, the matrices that it is only a view of.
    ahead: dict[Tensor, set[str]] = {}  # And the last matrices on each way to it.
    kernels, followed, misused = set[str](), set[str](), set[str]()
    for node in topological(outputs, _sources):
        own = {name for source in _sources(node) for name in shown.get(source, ())}
        before = {name for source in _sources(node) for name in ahead.get(source, ())}
        if node.op == "input" and node.attrs["name"] in matrices:
            shown[node] = {node.attrs["name"]}
        elif own and (node.op in VIEWS | MARKERS or node.op == "concat"):
            shown[node], ahead[node] = own, before
        elif own:
            is_product = node.op in CONTRACTIONS and (node.op != "matmul" or node.ndim == 2)
            (kernels if is_product else misused).update(own)
            followed |= before
            ahead[node] = own
        else:
            ahead[node] = before
    found = {name: x.inputs for name, x in weights.items() if name in kernels - misused and _is_matrix(x)}
    return {name: axes for name, axes in found.items() if name in followed} or found


def _sources(node: Tensor) -> Sequence[Tensor]:
    return node.inputs[:1] if node.op == "composite" else node.inputs


def _is_matrix(weight: Weight) -> bool:
    return weight.trainable and 1 < math.prod(weight.shape[: weight.inputs]) < weight.size
