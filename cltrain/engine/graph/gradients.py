"""Reverse-mode gradients. Every rule is made of primitives."""

import math
from collections.abc import Callable, Sequence

from cltrain.engine.graph import ops
from cltrain.engine.graph.attention import attention_gradients
from cltrain.engine.graph.composites import TANH_GELU, argmax, one_hot
from cltrain.engine.graph.dtypes import FLOATS
from cltrain.engine.graph.ops import where
from cltrain.engine.graph.scan import scan_gradients
from cltrain.engine.graph.spatial import fold, windows
from cltrain.engine.graph.tensor import Tensor, full, origin
from cltrain.engine.graph.traversal import topological
from cltrain.errors import ShapeError

Gradients = Sequence[Tensor | None]
Rule = Callable[..., Gradients]
"""(gradient of the output, the output, *inputs) -> a gradient for each input, or for the first few."""

RULES: dict[str, Rule] = {
    "neg": lambda g, out, x: [-g],
    "abs": lambda g, out, x: [where(x > 0, g, where(x < 0, -g, 0.0))],
    "exp": lambda g, out, x: [g * out],
    "log": lambda g, out, x: [g / x],
    "log1p": lambda g, out, x: [g / (1 + x)],
    "sqrt": lambda g, out, x: [g * 0.5 / out],
    "tanh": lambda g, out, x: [g * (1 - out * out)],
    "erf": lambda g, out, x: [g * (2 / math.sqrt(math.pi)) * ops.exp(-x * x)],
    "sin": lambda g, out, x: [g * ops.cos(x)],
    "cos": lambda g, out, x: [-g * ops.sin(x)],
    "add": lambda g, out, a, b: [g, g],
    "sub": lambda g, out, a, b: [g, -g],
    "mul": lambda g, out, a, b: [g * b, g * a],
    "div": lambda g, out, a, b: [g / b, -g * out / b],
    "maximum": lambda g, out, a, b: [_unit_load(g, a > b, a < b), _unit_load(g, a < b, a > b)],
    "minimum": lambda g, out, a, b: [_unit_load(g, a < b, a > b), _unit_load(g, a > b, a < b)],
    "where": lambda g, out, condition, a, b: [None, where(condition, g, 0.0), where(condition, 0.0, g)],
    "cast": lambda g, out, x: [g.astype(x.dtype)],
    "roundable": lambda g, out, x: [g],
    "reshape": lambda g, out, x: [g.reshape(*x.shape)],
    "permute": lambda g, out, x: [g.permute(*map(out.attrs["order"].index, range(x.ndim)))],
    "broadcast": lambda g, out, x: [_sum_to(g, x)],
    "windows": lambda g, out, x: [fold(g, out.attrs["window"], x.shape)],
    "fold": lambda g, out, x: [windows(g, out.attrs["window"])],
    "sum": lambda g, out, x: [g.broadcast_to(x.shape)],
    "deviation": lambda g, out, x: [2 * g * (x - x.mean(out.attrs["axes"], keepdims=True))],
    "gather": lambda g, out, x, rows: [ops.scatter_add(g, rows, x.shape[0])],
    "scatter": lambda g, out, values, rows: [ops.gather(g, rows)],
    # The gradient of a transposed weight is made in the weight's own order.
    "matmul": lambda g, out, a, b: [
        g @ b.mT,
        (g.mT @ a).mT if b.op == "permute" and b.ndim == 2 else a.mT @ g,
    ],
    "conv": lambda g, out, x, w: [
        _like(x, "conv_input_gradient", g, w, out),
        _like(w, "conv_kernel_gradient", x, g, out),
    ],
    "conv_input_gradient": lambda g, out, y, w: [
        _like(y, "conv", g, w, out),
        _like(w, "conv_kernel_gradient", g, y, out),
    ],
    "conv_kernel_gradient": lambda g, out, x, y: [
        _like(x, "conv_input_gradient", y, g, out),
        _like(y, "conv", x, g, out),
    ],
}
FLAT = frozenset({"floor", "stop_gradient"})
"""Primitives with a float result whose gradient is zero."""

# Keyed by the composite's name; the rules get its arguments, without the decomposition.
COMPOSITE_RULES: dict[str, Rule] = {
    "attention": attention_gradients,
    "scan": lambda *arguments: scan_gradients(grad, *arguments),
    # It uses the output, so that the input need not outlive the forward pass.
    "sigmoid": lambda g, out, x: [g * out * (1 - out)],
    "softmax": lambda g, out, x: [out * (g - (g * out).sum(out.attrs["axis"], keepdims=True))],
    "log_softmax": lambda g, out, x: [g - ops.exp(out) * g.sum(out.attrs["axis"], keepdims=True)],
}


def _rule(name: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    return lambda function: table.setdefault(name, function)


def _unit_load(g: Tensor, wins: Tensor, loses: Tensor) -> Tensor:
    return where(wins, g, where(loses, 0.0, g * 0.5))


def _sum_to(g: Tensor, x: Tensor) -> Tensor:
    return g.sum([axis for axis in range(x.ndim) if x.shape[axis] != g.shape[axis]], keepdims=True)


def _like(result: Tensor, op: str, a: Tensor, b: Tensor, convolution: Tensor) -> Tensor:
    return Tensor(op, [a, b], result.shape, "float32", **convolution.attrs)


@_rule("pow")
def _pow(g: Tensor, out: Tensor, base: Tensor, power: Tensor) -> Gradients:
    by_base = where(ops.equal(power, 0), 0.0, g * power * base ** (power - 1))
    return [by_base, where(ops.equal(base, 0), 0.0, g * out * ops.log(base))]


@_rule("max")
def _max(g: Tensor, out: Tensor, x: Tensor) -> Gradients:
    winners = ops.equal(x, out).astype("float32")
    return [winners * (g / winners.sum(out.attrs["axes"], keepdims=True))]


@_rule("slice")
def _slice(g: Tensor, out: Tensor, x: Tensor) -> Gradients:
    widths = []
    for start, step, count, length in zip(
        out.attrs["starts"], out.attrs["steps"], out.shape, x.shape, strict=True
    ):
        first, last = sorted((start, start + step * (count - 1)))
        widths.append((first, length - 1 - last, abs(step) - 1))
    ascending = g[tuple(slice(None, None, 1 if step > 0 else -1) for step in out.attrs["steps"])]
    return [ops.pad(ascending, widths)]


@_rule("pad")
def _pad(g: Tensor, out: Tensor, x: Tensor) -> Gradients:
    widths = zip(out.attrs["widths"], out.shape, strict=True)
    return [g[tuple(slice(before, n - after, gap + 1) for (before, after, gap), n in widths)]]


@_rule("concat")
def _concat(g: Tensor, out: Tensor, *parts: Tensor) -> Gradients:
    axis, start, pieces = out.attrs["axis"], 0, []
    for part in parts:
        pieces.append(g[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))])
        start += part.shape[axis]
    return pieces


@_rule("relu", COMPOSITE_RULES)
def _relu(g: Tensor, out: Tensor, x: Tensor) -> Gradients:
    # The output is kept anyway. But batch norm's gradient loads its own input, which gives x for nothing.
    normalised = x.op == "composite" and x.attrs["name"] == "batch_norm"
    return [where((x if normalised else out) > 0, g, 0.0)]


@_rule("gelu", COMPOSITE_RULES)
def _gelu(g: Tensor, out: Tensor, x: Tensor, below: Tensor) -> Gradients:
    # The slope is one tensor, which can be kept in x's place.
    return [g * ops.roundable(below + x * ops.exp(x * x * -0.5) * (2 * math.pi) ** -0.5)]


@_rule("tanh_gelu", COMPOSITE_RULES)
def _tanh_gelu(g: Tensor, out: Tensor, x: Tensor, below: Tensor) -> Gradients:
    return [g * ops.roundable(below * (1 + x * (1 - below) * (x * x * (3 * TANH_GELU[1]) + TANH_GELU[0])))]


@_rule("cross_entropy", COMPOSITE_RULES)
def _cross_entropy(
    g: Tensor, out: Tensor, logits: Tensor, labels: Tensor, peak: Tensor, total: Tensor
) -> Gradients:
    shares = ops.exp(logits - peak[:, None]) * (g / total)[:, None]
    return [where(one_hot(labels, logits.shape[1]), shares - g[:, None], shares)]


@_rule("max_pool", COMPOSITE_RULES)
def _max_pool(g: Tensor, out: Tensor, x: Tensor) -> Gradients:
    window = out.attrs["window"]
    taps = windows(x, window, -math.inf)
    # A byte per output is all that the backward pass needs to keep.
    winner = argmax(taps, 3, keepdims=True).astype("uint8" if taps.shape[3] <= 256 else "int32")
    routed = where(ops.equal(winner, ops.positions(taps.shape, 3)), g[:, :, :, None], 0.0)
    return [fold(routed, window, x.shape)]


@_rule("batch_norm", COMPOSITE_RULES)
def _batch_norm(
    g: Tensor, out: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, inverse_std: Tensor
) -> Gradients:
    # Two sums over the batch; the decomposition's own gradient would take four.
    g, centred, share = ops.roundable(g), x - mean, mean.size / x.size
    by_beta = g.sum(range(x.ndim - 1))
    by_gamma = (g * centred).sum(range(x.ndim - 1)) * inverse_std
    by_x = (g - by_beta * share - centred * (by_gamma * inverse_std * share)) * (inverse_std * gamma)
    return [by_x, by_gamma, by_beta]


@_rule("standardize", COMPOSITE_RULES)
def _standardize(g: Tensor, out: Tensor, x: Tensor, inverse_std: Tensor) -> Gradients:
    # Neither mean waits for the other, so they can share a launch.
    axes = out.attrs["axes"]
    return [(g - g.mean(axes, keepdims=True) - out * (g * out).mean(axes, keepdims=True)) * inverse_std]


def _rule_of(node: Tensor) -> tuple[Rule | None, Sequence[Tensor]]:
    """The node's gradient rule and the inputs that it takes."""
    if node.dtype not in FLOATS or not node.inputs or node.op in FLAT:
        return None, ()
    if node.op != "composite":
        return RULES[node.op], node.inputs
    if node.attrs["name"] in COMPOSITE_RULES:
        return COMPOSITE_RULES[node.attrs["name"]], node.inputs[1:]
    return (lambda g, out, result: [g]), node.inputs[:1]


def grad(value: Tensor, with_respect_to: Sequence[Tensor]) -> list[Tensor]:
    """The gradients of a scalar. A tensor that it does not depend on gets zeros."""
    if value.size != 1 or value.dtype not in FLOATS:
        raise ShapeError(f"grad needs one float, found {value.dtype} of shape {value.shape}")
    order = topological([value], lambda node: _rule_of(node)[1])
    dependent = set(with_respect_to)
    for node in order:
        if any(source in dependent for source in _rule_of(node)[1]):
            dependent.add(node)
    gradients = {value: full(value.shape, 1)}
    for node in reversed(order):
        rule, inputs = _rule_of(node)
        if rule is None or node not in gradients or node not in dependent:
            continue
        with origin(f"{node.origin} backward".strip()):
            for source, part in zip(inputs, rule(gradients[node], node, *inputs), strict=False):
                if part is not None and source in dependent and source.dtype in FLOATS:
                    gradients[source] = gradients[source] + part if source in gradients else part
    return [gradients[x] if x in gradients else full(x.shape, 0) for x in with_respect_to]
