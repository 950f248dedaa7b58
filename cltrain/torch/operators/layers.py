"""Linear layers, convolution, pooling, resizing, normalisation and attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cltrain.engine import Tensor, equal, full
from cltrain.engine.graph.primitives import VIEWS
from cltrain.engine.graph.traversal import topological, with_inputs
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.running import Host, lower
from cltrain.interop.onnx.importer.values import Permuted, Value, as_permuted, reshaped, tensor_of
from cltrain.torch.operators.reductions import first_extreme
from cltrain.torch.operators.rules import Call, mapped, rule

Sizes = Sequence[int]


@rule("linear")
def linear(call: Call, value: Value, weight: Value, bias: Value | None) -> Value:
    """The leading axes stay in the order in which they are held."""
    x = as_permuted(value)
    order = (*(axis for axis in x.order if axis != x.ndim - 1), x.ndim - 1)
    y = tensor_of(x, order) @ tensor_of(weight, (1, 0))
    return reshaped(Permuted(y if bias is None else y + tensor_of(bias), order), call.shape)


def _each(sizes: Sizes, count: int) -> list[int]:
    """One size stands for all axes."""
    return list(sizes) * (count // len(sizes))


@rule("convolution")
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Value:
    n = x.ndim - 2
    sliding = {"strides": _each(stride, n), "pads": _each(padding, n) * 2, "dilations": _each(dilation, n)}
    sliding |= {"output_padding": _each(output_padding, n)} if transposed else {}
    return lower(
        "ConvTranspose" if transposed else "Conv", x, weight, bias, host=None, group=groups, **sliding
    )


def _pooled(
    call: Call, kind: str, x: Value, size: Sizes, stride: Sizes, padding: Sizes, **options: Any
) -> Value:
    n = 3 if "3d" in call.name else 2
    images = x if x.ndim == n + 2 else reshaped(x, (1, *x.shape))
    options |= {"kernel_shape": _each(size, n), "strides": _each(stride or size, n)}
    return reshaped(lower(kind, images, pads=_each(padding, n) * 2, **options), call.shape)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(
    call: Call, x: Value, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Value:
    dilations = _each(dilation, 3 if "3d" in call.name else 2)
    return _pooled(call, "MaxPool", x, size, stride, padding, dilations=dilations, ceil_mode=ceil_mode)


@rule("avg_pool2d", "avg_pool3d")
def avg_pool(
    call: Call,
    x: Value,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    if divisor is not None:
        raise ShapeError("divisor_override is not supported")
    options = {"ceil_mode": ceil_mode, "count_include_pad": counts_padding}
    return _pooled(call, "AveragePool", x, size, stride, padding, **options)


@rule("adaptive_avg_pool2d", "_adaptive_avg_pool2d", "adaptive_max_pool2d")
def adaptive_pool(call: Call, x: Value, size: Sizes) -> Value:
    is_max, olds, news = "max" in call.name, x.shape[-2:], call.shape[-2:]
    if not any(old % new for old, new in zip(olds, news, strict=True)):
        window = [old // new for old, new in zip(olds, news, strict=True)]
        if not is_max or math.prod(window) <= 49:
            return _pooled(call, "MaxPool" if is_max else "AveragePool", x, window, window, [0])
    for axis, old, new in zip((x.ndim - 1, x.ndim - 2), olds[::-1], news[::-1], strict=True):
        runs = [(n * old // new, -(-(n + 1) * old // new)) for n in range(new)]
        parts = [lower("Slice", x, starts=[first], ends=[end], axes=[axis]) for first, end in runs]
        pooled = (first_extreme(x, axis)[0] if is_max else lower("ReduceMean", x, axes=[axis]) for x in parts)
        x = lower("Concat", *pooled, axis=axis)
    return x


@rule(
    *(f"upsample_{mode}" for mode in ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d")),
    *("upsample_trilinear3d", "upsample_bicubic2d", "_upsample_nearest_exact1d", "_upsample_nearest_exact2d"),
)
def upsample(call: Call, x: Value, size: Sizes, *options: Any) -> Value:
    """The options are `align_corners`, unless it is nearest, and any factor from which each size came."""
    mode = next(each for each in ("nearest", "linear", "cubic") if each in call.name)
    corners, factors = (False, options) if mode == "nearest" else (options[0], options[1:])
    by_corner = mode == "nearest" and "exact" not in call.name
    method: dict[str, Any] = {
        "mode": mode,
        "coordinate_transformation_mode": (
            "align_corners" if corners else "asymmetric" if by_corner else "half_pixel"
        ),
        "nearest_mode": "floor" if by_corner else "round_prefer_ceil",
    }
    if all(factors) and not corners:
        return lower("Resize", x, None, np.array([1, 1, *factors]), **method)
    return lower("Resize", x, None, None, np.array(call.shape), **method)


def _or(vector: Value | None, number: float, shape: Sizes) -> Value:
    return Permuted.plain(full(tuple(shape), number)) if vector is None else vector


@rule("native_batch_norm")
def batch_norm(call: Call, x: Value, *arguments: Any) -> Value:
    *vectors, training, momentum, epsilon = arguments

    def update(position: str, statistic: Tensor) -> None:
        if vectors[int(position) - 1] is not None:
            call.write(int(position), Permuted.plain(statistic))

    given = (_or(vector, number, x.shape[1:2]) for vector, number in zip(vectors, (1, 0, 0, 1), strict=True))
    host = Host(update if training else None)
    return lower("BatchNormalization", x, *given, host=host, epsilon=epsilon, momentum=1 - momentum)


@rule("native_layer_norm")
def layer_norm(
    call: Call, x: Value, shape: Sizes, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    return lower("LayerNormalization", x, _or(weight, 1, shape), bias, axis=-len(shape), epsilon=eps)


@rule("native_group_norm")
def group_norm(call: Call, x: Value, weight: Value | None, bias: Value | None, *sizes: Any) -> Value:
    (*_, groups, eps), channels = sizes, x.shape[1:2]
    vectors = _or(weight, 1, channels), _or(bias, 0, channels)
    return lower("GroupNormalization", x, *vectors, num_groups=groups, epsilon=eps)


def _only_hides(bias: Tensor) -> bool:
    """Whether each value is sure to be 0 or minus infinity, as where `nn.MultiheadAttention` made it."""
    if bias.op in ("full", "constant"):
        return bool(np.isin(bias.attrs["value"], (0, -math.inf)).all())
    sources = bias.inputs[1:] if bias.op == "where" else bias.inputs
    return bias.op in (VIEWS - {"pad"}) | {"where", "add", "stop_gradient"} and all(map(_only_hides, sources))


def _fixed_part(mask: Tensor) -> tuple[Tensor, bool]:
    """A mask that hides only what this one hides in every batch, and whether the two are the same."""
    if all(node.op != "input" for node in topological([mask])):
        return mask, True
    if mask.op in (VIEWS - {"pad"}) | {"and"}:
        return with_inputs(mask, [_fixed_part(each)[0] for each in mask.inputs]), False
    return full(mask.shape, True, "bool"), False


def _simplest(given: Value) -> tuple[Value | None, bool]:
    """The mask, as booleans if possible, and whether it hides all later keys, which kernels can then skip."""
    mask = as_permuted(given)
    if mask.tensor.dtype != "bool" and _only_hides(mask.tensor):
        mask = mapped(equal, mask, 0)
    if mask.tensor.dtype != "bool" or mask.ndim < 2:
        return mask, False
    fixed, is_whole = _fixed_part(tensor_of(mask))
    visible = evaluate({"mask": fixed}, {})["mask"]
    earlier = np.tri(*visible.shape[-2:], dtype=np.bool_)
    is_causal = earlier.shape[0] == earlier.shape[1] > 1 and not (visible & ~earlier).any()
    return None if is_whole and (visible == (earlier if is_causal else True)).all() else mask, is_causal


@rule("scaled_dot_product_attention")
def attention(
    call: Call,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    leading = (1, 1, *call.shape[:-2])[-max(len(call.shape) - 2, 2) :]

    def by_head(x: Value, heads: int) -> Value:
        """As (batch, heads, positions, width)."""
        spread = lower("Expand", as_permuted(x), np.array([*leading[:-1], heads, 1, 1]))
        return reshaped(spread, (math.prod(leading[:-1]), *spread.shape[-3:]))

    if mask is not None:
        mask, hides_later = _simplest(mask)
        is_causal = is_causal or hides_later
    if mask is not None:
        mask = lower("Expand", mask, np.array([keys.shape[-2]]))
        mask = by_head(mask, 1) if len(leading) > 2 else mask
    operands = by_head(queries, leading[-1]), by_head(keys, 1), by_head(values, 1)
    host = Host(uniform=call.uniform)
    y = lower("Attention", *operands, mask, host=host, scale=scale, is_causal=is_causal, dropout=dropout)
    return reshaped(y, call.shape)
