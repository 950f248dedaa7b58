"""Scaled dot-product attention. Queries, keys, values and the result are (batch, positions, heads, width).

It and its gradients are composites, which the compiler may replace by kernels that never store the scores.
"""

from cltrain.engine.graph.composites import composite, softmax
from cltrain.engine.graph.ops import iota, where
from cltrain.engine.graph.tensor import Tensor, full

_MASKED_SCORE = -1e9


def is_attention(node: Tensor) -> bool:
    return node.op == "composite" and node.attrs["name"] in ("attention", "attention_gradient")


def _by_head(x: Tensor) -> Tensor:
    """Swaps positions and heads, either way."""
    return x.permute(0, 2, 1, 3)


def all_ones(x: Tensor) -> bool:
    return x.op == "full" and x.attrs["value"] == 1


def _weights(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    scores = (_by_head(queries) @ _by_head(keys).mT) * queries.shape[3] ** -0.5
    return softmax(scores) if all_ones(mask) else where(mask, softmax(where(mask, scores, _MASKED_SCORE)), 0)


def _scaled(x: Tensor, factors: Tensor) -> Tensor:
    return x if all_ones(factors) else x * factors


def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    dropout: Tensor | None = None,
    causal: bool = False,
) -> Tensor:
    """`mask` is true for the scores that count, and `dropout` multiplies the weights.

    Both broadcast to (batch, heads, queries, keys), and have no gradient. A query that sees nothing gives 0.
    With `causal` it sees no later key either, and kernels can skip those.
    """
    shape = (queries.shape[0], queries.shape[2], queries.shape[1], keys.shape[1])
    masked, mask = mask is not None, None if mask is None else mask.astype("bool")
    if causal:
        earlier = iota(shape[3]) <= iota(shape[2])[:, None]
        mask = earlier if mask is None else mask & earlier
    mask = full(shape, True, "bool") if mask is None else mask.broadcast_to(shape)
    dropout = full(shape, 1) if dropout is None else dropout.astype("float32").broadcast_to(shape)
    result = _by_head(_scaled(_weights(queries, keys, mask), dropout) @ _by_head(values))
    return composite(
        "attention", result, [queries, keys, values, mask, dropout], causal=causal, masked=masked
    )


def attention_gradients(g: Tensor, out: Tensor, *arguments: Tensor) -> list[Tensor]:
    queries, keys, values, mask, dropout = arguments
    weights = _weights(queries, keys, mask)
    # Softmax's gradient subtracts a weighted mean over the keys, which equals this far shorter sum.
    mean = _by_head((g * out).sum(3, keepdims=True))
    by_weights = _scaled(_by_head(g) @ _by_head(values).mT, dropout)
    by_scores = weights * (by_weights - mean) * queries.shape[3] ** -0.5
    results = {
        "queries": by_scores @ _by_head(keys),
        "keys": by_scores.mT @ _by_head(queries),
        "values": _scaled(weights, dropout).mT @ _by_head(g),
    }
    rules = {name: out.attrs[name] for name in ("causal", "masked")}
    return [
        composite("attention_gradient", _by_head(result), [*arguments, g, mean], of=name, **rules)
        for name, result in results.items()
    ]
