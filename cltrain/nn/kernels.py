"""Which weights are the matrices of products, as the graph shows it. Muon treats those apart."""

import math
from collections.abc import Iterable, Mapping, Sequence

from cltrain.engine import Tensor
from cltrain.engine.graph.primitives import CONTRACTIONS, MARKERS, VIEWS
from cltrain.engine.graph.traversal import topological
from cltrain.nn.building.tree import Weight

_MOVES = VIEWS | MARKERS | {"concat"}


def hidden_kernels(outputs: Iterable[Tensor], weights: Mapping[str, Weight]) -> dict[str, int]:
    """The trainable kernels that another matrix follows, or all if none does, with their input axes.

    A kernel is used in products alone, so a table of embeddings is none, even where a head shares it.
    """
    matrices = {name for name, each in weights.items() if len(each.shape) > 1 and not name.endswith("bias")}
    shown: dict[Tensor, set[str]] = {}  # By tensor, the matrices that it is only a view of.
    used: dict[Tensor, set[str]] = {}  # And those that it is computed with.
    for node in topological(outputs, _sources):
        if node.op == "input" and node.attrs["name"] in matrices:
            shown[node] = {node.attrs["name"]}
        elif own := {name for source in _sources(node) for name in shown.get(source, ())}:
            (shown if node.op in _MOVES else used)[node] = own
    hidden = set(topological([source for node in used for source in _sources(node)], _sources))
    others = {name for node, names in used.items() if not _is_product(node) for name in names}
    kernels = {name for names in used.values() for name in names if _is_matrix(weights[name])} - others
    followed = kernels & {name for node, names in used.items() if node in hidden for name in names}
    return {name: each.inputs for name, each in weights.items() if name in (followed or kernels)}


def _is_product(node: Tensor) -> bool:
    """With one matrix: neither a stack of them, nor a filter for each channel."""
    if node.op == "matmul":
        return node.ndim == 2
    return node.op in CONTRACTIONS and not node.attrs["groups"] == node.inputs[0].shape[-1] > 1


def _sources(node: Tensor) -> Sequence[Tensor]:
    return node.inputs[:1] if node.op == "composite" else node.inputs


def _is_matrix(weight: Weight) -> bool:
    return weight.trainable and 1 < math.prod(weight.shape[: weight.inputs]) < weight.size
