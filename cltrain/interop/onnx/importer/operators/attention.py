"""The Attention operator of opset 23 and later. Tensors here are (batch, positions, heads, width)."""

import functools
import math
import operator as python

from cltrain.engine import Tensor, concat, full, iota, pad, softmax, tanh, where
from cltrain.engine.graph.attention import attention
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import Call, operator
from cltrain.interop.onnx.importer.values import Permuted, Value, tensor_of

_BY_POSITION = (0, 2, 1, 3)


def _heads(x: Value, count: int | None) -> Tensor:
    if x.ndim == 4:
        return tensor_of(x, _BY_POSITION)
    if x.ndim != 3 or not count:
        raise ShapeError("expected four axes, or three with q_num_heads and kv_num_heads")
    return tensor_of(x).reshape(*x.shape[:2], count, -1)


def _after(past: Value | None, x: Tensor) -> Tensor:
    return concat([_heads(past, None), x], 1) if past is not None and all(past.shape) else x


def _shared(x: Tensor, heads: int) -> Tensor:
    """Each head of keys or values serves a group of neighbouring query heads."""
    batch, positions, own, width = x.shape
    if heads % own:
        raise ShapeError(f"{heads} query heads cannot share {own} heads of keys and values")
    groups = x[:, :, :, None].broadcast_to((batch, positions, own, heads // own, width))
    return x if own == heads else groups.reshape(batch, positions, heads, width)


def _stages(q: Tensor, k: Tensor, softcap: float, bias: Tensor | None, mask: Tensor) -> list[Tensor]:
    """The scores: as they are, capped, masked, and as weights. A query that sees nothing has weights of 0."""
    scores = q.permute(*_BY_POSITION) @ k.permute(0, 2, 3, 1)
    capped = tanh(scores * (1 / softcap)) * softcap if softcap > 0 else scores
    masked = where(mask, capped if bias is None else capped + bias, -math.inf)
    sees = masked.max(3, keepdims=True) > -math.inf
    return [scores, capped, masked, where(sees, softmax(where(sees, masked, 0.0)), 0.0)]


@operator("Attention", also=("softmax_precision",))
def attend(
    call: Call,
    queries: Value,
    keys: Value,
    values: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    dropout: float = 0.0,
    **_: int,
) -> list[Value]:
    """`dropout` is the rate for the weights, which PyTorch's graphs have and ONNX's lack."""
    q, new_keys = _heads(queries, q_num_heads), _heads(keys, kv_num_heads)
    k, v = _after(past_key, new_keys), _after(past_value, _heads(values, kv_num_heads))
    presents: list[Value] = [Permuted(k, _BY_POSITION), Permuted(v, _BY_POSITION)]
    (batch, steps, heads, width), count, past = q.shape, k.shape[1], k.shape[1] - new_keys.shape[1]
    k, v = _shared(k, heads), _shared(v, heads)

    bias, conditions, key, query = None, [], iota(count), iota(steps)[:, None] + past
    if attn_mask is not None:
        given = tensor_of(attn_mask)
        widths = [*[(0, 0)] * (given.ndim - 1), (0, count - given.shape[-1])]
        if given.dtype == "bool":
            conditions.append(pad(given, widths, False))
        else:
            bias = pad(given.astype("float32"), widths, -math.inf)
    if lengths is not None:
        ends = tensor_of(lengths).reshape(-1, 1, 1, 1)
        conditions.append(key < ends)
        query = query + ends - steps
    skips_later = bool(is_causal) and not past and lengths is None
    ahead = 0 if is_causal else right_window_size
    conditions += [key <= query + ahead] * (ahead >= 0)
    conditions += [key >= query - left_window_size] * (left_window_size >= 0)
    mask = functools.reduce(python.and_, conditions) if conditions else full((1,), True, "bool")

    scale = width**-0.5 if scale is None else scale
    factors = full((1,), 1)
    if dropout and call.host.uniform:
        factors = where(call.host.uniform((batch, heads, steps, count)) >= dropout, 1 / (1 - dropout), 0.0)
    if bias is None and softcap <= 0 and not any(call.node.outputs[3:]) and v.shape[3] == width:
        is_usual = math.isclose(scale, width**-0.5, rel_tol=1e-6)
        scaled = q if is_usual else q * (scale * width**0.5)
        y, scores = attention(scaled, k, v, mask if conditions else None, factors, skips_later), []
    else:
        stages = _stages(q * scale, k, softcap, bias, mask)
        y = (stages[3] * factors @ v.permute(*_BY_POSITION)).permute(*_BY_POSITION)
        scores = [Permuted.plain(stages[qk_matmul_output_mode])]
    result = Permuted(y, _BY_POSITION) if queries.ndim == 4 else Permuted.plain(y.reshape(batch, steps, -1))
    return [result, *presents, *scores]
