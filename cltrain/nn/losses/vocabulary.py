"""Cross-entropy over very many classes, whose logits would be the largest array of a step.

If a dense layer makes them, its product is taken again here, for a part of the rows at a time. Each part's
logits and their gradient are freed before the next part's are made.
"""

import math
from typing import NamedTuple

from cltrain.engine import Tensor, concat, iota, pad, where
from cltrain.engine.graph.composites import RUN, cross_entropy
from cltrain.engine.graph.ops import roundable

MANY_CLASSES = 4096
MOST_PARTS = 16
# Each part reads and writes the gradient of all the head's weights, which costs most beside 16-bit products.
PART_ROWS, MIXED_PART_ROWS = 256, 4096
# From here on, whole logits would take about as much memory as that gradient.
HALVED_FROM_ROWS = 1024


class _Head(NamedTuple):
    x: Tensor
    kernel: Tensor
    bias: Tensor | None


def _behind_reshapes(x: Tensor) -> Tensor:
    while x.op in ("reshape", "roundable") and x.inputs[0].shape[-1:] == x.shape[-1:]:
        x = x.inputs[0]
    return x


def _head_of(logits: Tensor) -> _Head | None:
    product, bias = _behind_reshapes(logits), None
    if product.op == "add" and product.inputs[1].op == "broadcast":
        product, bias = _behind_reshapes(product.inputs[0]), product.inputs[1].inputs[0]
        if not bias.size == bias.shape[-1] == logits.shape[-1]:
            return None
    return (
        _Head(product.inputs[0], product.inputs[1], bias)
        if product.op == "matmul" and product.ndim == 2
        else None
    )


def _padded(x: Tensor, axis: int, value: float = 0) -> Tensor:
    return pad(x, [(0, -n % RUN * (each == x.axis(axis))) for each, n in enumerate(x.shape)], value)


def surprises(logits: Tensor, labels: Tensor, is_mixed: bool) -> Tensor:
    """-log softmax(logits)[label], in the shape of the labels."""
    classes, flat, head = logits.shape[-1], labels.reshape(-1), _head_of(logits)
    if head is None:
        return cross_entropy(_padded(logits.reshape(-1, classes), 1, -math.inf), flat).reshape(*labels.shape)
    is_tied = head.kernel.op == "permute" and head.kernel.attrs["order"] == (1, 0)
    weights = _padded(head.kernel.inputs[0], 0) if is_tied else _padded(head.kernel, 1)
    bias = None if head.bias is None else _padded(head.bias.reshape(-1), 0)
    most, fewest = MIXED_PART_ROWS if is_mixed else PART_ROWS, 1 + (flat.size >= HALVED_FROM_ROWS)
    count = min(max(math.ceil(flat.size / most), fewest), MOST_PARTS)
    size, parts = 256 * math.ceil(flat.size / count / 256), []
    for start in range(0, flat.size, size):
        x, kernel = head.x[start : start + size], weights.mT if is_tied else weights
        # Gradients are added up from the last part on, so that has the first turn.
        part = Tensor("matmul", [x, kernel], (x.shape[0], kernel.shape[1]), "float32", turn=-start)
        part = roundable(part if bias is None else part + bias)
        if classes % RUN:
            part = where(iota(part.shape[1]) < classes, part, -math.inf)
        parts.append(cross_entropy(part, flat[start : start + size]))
    return concat(parts, 0).reshape(*labels.shape)
