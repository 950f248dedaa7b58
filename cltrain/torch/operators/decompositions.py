"""Operators in terms of others. PyTorch has most, but none for its transformers' path for inference."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional

_KEY_PADDING = 1


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    projections = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in projections)
    visible = None if mask is None else (mask[:, None, None] if mask_type == _KEY_PADDING else mask) == 0
    joined = functional.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2)
    result = functional.linear(joined, out_weight, out_bias)
    if not need_weights:
        return result, None
    scores = q @ k.mT * (width // heads) ** -0.5
    weights = (scores if visible is None else scores.masked_fill(~visible, -torch.inf)).softmax(-1)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (is_gelu, norm_first, eps), norms, dense = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        options: tuple[Any, ...] = *projections, mask, False, False, mask_type
        return _multi_head_attention(y, y, y, width, heads, *options)[0]

    def feed(y: Tensor) -> Tensor:
        activation = functional.gelu if is_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *dense[:2])), *dense[2:])

    for branch, norm in ((attend, norms[:2]), (feed, norms[2:])):
        if norm_first:
            x = x + branch(functional.layer_norm(x, [width], *norm, eps))
        else:
            x = functional.layer_norm(x + branch(x), [width], *norm, eps)
    return x


DECOMPOSITIONS: Mapping[Any, Any] = ChainMap(
    {
        torch.ops.aten._native_multi_head_attention.default: _multi_head_attention,
        torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    },
    decomposition_table,
)
