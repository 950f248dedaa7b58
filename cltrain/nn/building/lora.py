"""Low-rank adaptation (Hu et al., 2021). A frozen kernel acts as kernel + SCALE * a @ b, and a and b train.

A layer gets that sum as its weight, and knows nothing of it. Products with the sum are then taken apart, so
that neither the sum nor its gradient is ever computed.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cltrain.engine import Tensor, concat, pad
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.traversal import Graph, rewrite

SCALE = 2.0
"""In the paper's terms, alpha is twice the rank."""
A, B = "_lora_a", "_lora_b"
"""They follow the kernel's name."""


class Adapted(NamedTuple):
    kernel: Tensor
    a: Tensor
    b: Tensor

    def merged(self) -> Tensor:
        return self.kernel + ((self.a * SCALE) @ self.b).reshape(*self.kernel.shape)


def is_adapter(name: str) -> bool:
    return name.endswith((A, B))


def first_a(shape: Shape, generator: np.random.Generator) -> Array:
    return generator.uniform(-1, 1, shape) / math.sqrt(shape[0])


def merged_weights(weights: Mapping[str, Array], kept: Mapping[str, Shape] | None = None) -> dict[str, Array]:
    """For the same results without adapters, but for those that have their shape in `kept`."""
    merged = dict(weights)
    for name, kernel in weights.items():
        if name + A in weights and (kept or {}).get(name + A) != weights[name + A].shape:
            merged[name] = kernel + ((merged.pop(name + A) * SCALE) @ merged.pop(name + B)).reshape(
                kernel.shape
            )
    return merged


def _as_matrix(x: Tensor, adapted: Mapping[Tensor, Adapted]) -> Adapted | None:
    """If x is an adapted kernel as a matrix, or several side by side."""
    if x.op == "concat" and x.ndim == 2 and x.attrs["axis"] == 1:
        parts = [part for each in x.inputs if (part := _as_matrix(each, adapted))]
        if len(parts) < len(x.inputs):
            return None
        ends = np.cumsum([each.b.shape[1] for each in parts]).tolist()
        placed = [
            pad(p.b, [(0, 0), (end - p.b.shape[1], ends[-1] - end)])
            for p, end in zip(parts, ends, strict=True)
        ]
        return Adapted(
            concat([p.kernel for p in parts], 1), concat([p.a for p in parts], 1), concat(placed, 0)
        )
    source = x
    while source.op == "reshape" and source not in adapted:
        source = source.inputs[0]
    found = adapted.get(source)
    if found is None or x.shape != (found.a.shape[0], found.b.shape[1]):
        return None
    return found._replace(kernel=found.kernel.reshape(*x.shape))


def factored(outputs: Graph, adapted: Mapping[Tensor, Adapted]) -> dict[str, Tensor]:
    """`adapted` is by the sum that layers were given."""

    def rule(old: Tensor, node: Tensor) -> Tensor:
        found = _as_matrix(old.inputs[1], adapted) if node.op == "matmul" else None
        x = node.inputs[0] if found else node
        return x @ found.kernel + (x @ found.a * SCALE) @ found.b if found else node

    return rewrite(outputs, rule) if adapted else dict(outputs)
