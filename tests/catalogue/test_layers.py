"""Layers and activations: outputs, and gradients of the input and of every weight, against PyTorch."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from cltrain.engine import grad, open_device
from tests.catalogue import layer_twins as twins
from tests.catalogue.layer_twins import channels_first, functional, spatial
from tests.catalogue.running import assert_close, run
from tests.nn.networks import forward, network_of, random_weights, samples

IMAGE, SEQUENCE, VECTOR = (7, 5, 3), (7, 6), (13,)


def wide(*shape):
    """Values far out, and exactly on the corners of the activations."""
    x = samples(*shape) * 4
    x[0, :9] = 0, 1, -1, 3, -3, 6, 0.5, 95, -95
    return x


def ids(*shape):
    """Rows that end in ever more padding."""
    x = np.random.default_rng(3).integers(1, 11, shape).astype("f4")
    return x * (np.arange(shape[1]) < shape[1] - np.arange(shape[0])[:, None] * 2 % shape[1])


class Case(NamedTuple):
    twin: Callable
    shape: tuple = IMAGE
    draw: Callable = samples
    before: str = ""
    """Layers that the model starts with."""
    quantiles: dict | None = None


def activation(twin):
    return Case(twin, VECTOR, wide)


def dropped(rate):
    """Our draws decide what PyTorch drops; tests/nn checks the draws."""
    return lambda t, x, w: x * (w["output"] != 0) / (1 - rate)


CASES = {
    "piecewise_linear: {bins: 3, width: 2}": Case(
        twins.piecewise_linear([1, 4]), VECTOR, quantiles={1: (-1, 0, 1), 4: (-2, -1, 0, 1, 2)}
    ),
    "ensemble: 3": Case(lambda t, x, w: t.einsum("bf,mf->bmf", x, w["scales"]), VECTOR),
    "ensemble_head: 2": Case(twins.ensemble_head, SEQUENCE),
    "relu": activation(functional("relu")),
    "relu: {max_value: 5, negative_slope: 0.1, threshold: 0.7}": activation(
        lambda t, x, w: t.where(x > 0.7, x.clamp(max=5), 0.1 * (x - 0.7))
    ),
    "relu6": activation(functional("relu6")),
    "leaky_relu": activation(functional("leaky_relu", 0.3)),
    "prelu: [1, 2]": Case(channels_first(lambda F, x, w: F.prelu(x, w["alpha"].flatten()))),
    "elu: 0.7": activation(functional("elu", 0.7)),
    "gelu": activation(functional("gelu")),
    "gelu: {approximate: true}": activation(functional("gelu", approximate="tanh")),
    "silu": activation(functional("silu")),
    "swish": activation(functional("silu")),
    "sigmoid": activation(functional("sigmoid")),
    "tanh": activation(functional("tanh")),
    "softplus": activation(functional("softplus")),
    "hard_sigmoid": activation(functional("hardsigmoid")),
    "hard_swish": activation(functional("hardswish")),
    "hard_tanh": activation(functional("hardtanh")),
    "threshold: {threshold: 0.5, default_value: -2}": activation(functional("threshold", 0.5, -2)),
    "identity": Case(lambda t, x, w: x),
    "abs": activation(lambda t, x, w: x.abs()),
    "softmax": activation(functional("softmax", -1)),
    "log_softmax: {axis: 1}": Case(functional("log_softmax", 1), SEQUENCE),
    "dense: {units: 5, activation: silu}": Case(
        lambda t, x, w: t.nn.functional.silu(x @ w["kernel"] + w["bias"]), SEQUENCE
    ),
    "parameter: [5, 3]": Case(lambda t, x, w: w["value"].expand(len(x), 5, 3), VECTOR),
    "conv1d: {filters: 5, kernel_size: 3, dilation_rate: 2, padding: causal}": Case(
        twins.conv1d((4, 0), dilation=2), SEQUENCE
    ),
    "conv2d: {filters: 5, kernel_size: [2, 3], strides: 2, padding: same}": Case(
        twins.conv((1, 1, 0, 1), stride=2)
    ),
    "conv2d: {filters: 9, kernel_size: 3, dilation_rate: 2, groups: 3, padding: [[1, 2], 3]}": Case(
        twins.conv((3, 3, 1, 2), dilation=2, groups=3), (7, 5, 15)
    ),
    "whitening: {strides: [2, 1], padding: same}": Case(twins.conv((0, 1, 0, 1), stride=(2, 1))),
    "depthwise_conv2d: {kernel_size: 3, strides: 2, padding: SAME, depth_multiplier: 2}": Case(
        twins.depthwise(stride=2, padding=1)
    ),
    "conv2d_transpose: {filters: 5, kernel_size: 3, strides: 2, padding: 1, output_padding: [1, 0]}": Case(
        twins.transposed(stride=2, padding=1, output_padding=(1, 0))
    ),
    "max_pool: {pool_size: [3, 2], strides: [3, 2], padding: [0, 1], ceil_mode: true}": Case(
        spatial("max_pool2d", (3, 2), (3, 2), (0, 1), ceil_mode=True)
    ),
    "avg_pool: {padding: same}": Case(spatial("avg_pool2d", 2, ceil_mode=True)),
    "avg_pool: {pool_size: 4, strides: 3, padding: 1, ceil_mode: true, count_include_pad: true}": Case(
        spatial("avg_pool2d", 4, 3, 1, ceil_mode=True)
    ),
    "max_pool1d: {pool_size: 3, strides: 2, padding: same}": Case(spatial("max_pool1d", 3, 2, 1), SEQUENCE),
    "avg_pool1d: {ceil_mode: true}": Case(spatial("avg_pool1d", 2, ceil_mode=True), SEQUENCE),
    "global_avg_pool": Case(lambda t, x, w: x.mean((1, 2))),
    "global_max_pool: {keepdims: true}": Case(lambda t, x, w: x.amax((1, 2), keepdim=True)),
    "upsample: [2, 3]": Case(spatial("interpolate", scale_factor=(2, 3))),
    "upsample: {size: [3, 2], interpolation: bilinear}": Case(
        spatial("interpolate", scale_factor=(3, 2), mode="bilinear")
    ),
    "upsample: {to: [11, 3], interpolation: bilinear, align_corners: true}": Case(
        spatial("interpolate", (11, 3), mode="bilinear", align_corners=True)
    ),
    "flatten": Case(lambda t, x, w: x.flatten(1)),
    "reshape: [-1, $channels]": Case(lambda t, x, w: x.flatten(1, 2)),
    "squeeze": Case(lambda t, x, w: x.squeeze(), (7, 1, 3)),
    "permute: [3, 1, 2]": Case(lambda t, x, w: x.permute(0, 3, 1, 2)),
    "pad: {padding: [[1, 2], 3], value: 0.5}": Case(spatial("pad", (3, 3, 1, 2), value=0.5)),
    "slice: {axis: 1, start: 1, stop: -1, step: 2}": Case(lambda t, x, w: x[:, 1:-1:2]),
    "take: -2": Case(lambda t, x, w: x[:, -2], SEQUENCE),
    "reduce: sum": Case(lambda t, x, w: x.sum((1, 2, 3))[:, None]),
    "reduce: {method: sum_squares, axis: [1, -1], scale: 0.5}": Case(lambda t, x, w: (x * x).sum((1, 3)) / 2),
    "reduce: {method: l1, axis: 2, keepdims: true}": Case(lambda t, x, w: x.abs().sum(2, keepdim=True)),
    "batch_norm": Case(
        channels_first(lambda F, x, w: F.batch_norm(x, None, None, w["gamma"], w["beta"], True))
    ),
    "batch_norm: {trainable: false, center: false, scale: false, epsilon: 0.1}": Case(
        channels_first(
            lambda F, x, w: F.batch_norm(x, w["moving_mean"].detach(), w["moving_variance"].detach(), eps=0.1)
        )
    ),
    "layer_norm": Case(
        lambda t, x, w: t.nn.functional.layer_norm(x, (6,), w["gamma"], w["beta"], 1e-3), SEQUENCE
    ),
    "group_norm: 3": Case(
        channels_first(lambda F, x, w: F.group_norm(x, 3, w["gamma"], w["beta"], 1e-3)), (7, 5, 15)
    ),
    "rms_norm: {axis: [2, 3]}": Case(lambda t, x, w: t.nn.functional.rms_norm(x, (5, 3), w["scale"], 1e-6)),
    "l2_normalize": Case(functional("normalize", dim=-1), VECTOR),
    "dropout: 0.25": Case(dropped(0.25)),
    "drop_path: 0.5": Case(dropped(0.5)),
    "add: [a, b]": Case(
        lambda t, x, w: x.tanh().abs() + x.tanh() + x.tanh().mean((1, 2), keepdim=True),
        before="tanh: {name: a}, global_avg_pool: {name: b}, abs: {input: a}",
    ),
    "multiply: a": Case(
        lambda t, x, w: x.abs() * x.abs().mean((1, 2), keepdim=True), before="abs: {name: a}, global_avg_pool"
    ),
    "concat: {with: a, axis: 2}": Case(
        lambda t, x, w: t.cat([x.abs()[:, :, 2:], x.abs()], 2),
        before="abs: {name: a}, slice: {axis: 2, start: 2}",
    ),
    "residual: [tanh]": Case(lambda t, x, w: x + x.tanh()),
    "embedding: {input_dim: 11, output_dim: 5}": Case(lambda t, x, w: w["embeddings"][x.long()], (7,), ids),
    "position_embedding": Case(lambda t, x, w: x + w["embeddings"], SEQUENCE),
    "class_token": Case(lambda t, x, w: t.cat([w["token"].expand(len(x), 1, 6), x], 1), SEQUENCE),
    "multi_head_attention: {num_heads: 2, use_causal_mask: true}": Case(
        lambda t, x, w: twins.attention(t, x, w, 2, attn_mask=t.ones(7, 7).triu(1) > 0), SEQUENCE
    ),
    "transformer_encoder: {num_heads: 2, intermediate_dim: 11}, global_avg_pool": Case(
        twins.masked_encoder, (7,), ids, "embedding: {input_dim: 11, output_dim: 6, mask_zero: true}"
    ),
}
COVERS = {"layer": CASES}

# These differ from a case above only in the graph that they build, so they spare the device's compiler.
VARIANTS = {
    "conv1d: {filters: 9, kernel_size: 2, strides: 2, groups: 3, padding: same, use_bias: false}": Case(
        twins.conv1d((0, 1), stride=2, groups=3), SEQUENCE
    ),
    "conv2d: {filters: 5, kernel_size: 3}": Case(twins.conv()),
    "depthwise_conv2d: {kernel_size: [3, 2], dilation_rate: 2}": Case(twins.depthwise(dilation=2)),
    "conv2d_transpose: {filters: 6, kernel_size: 3, strides: 2, dilation_rate: 2, groups: 3}": Case(
        twins.transposed(stride=2, dilation=2, groups=3)
    ),
    "conv2d_transpose: {filters: 5, kernel_size: 3, strides: 2, padding: same}": Case(
        lambda t, x, w: twins.transposed(stride=2)(t, x, w)[:, :14, :10]
    ),
    "conv2d_transpose: {filters: 5, kernel_size: 2, strides: 3}": Case(
        twins.transposed(stride=3, output_padding=1)
    ),
    "max_pool": Case(spatial("max_pool2d", 2)),
    "avg_pool: {pool_size: 3, padding: 1}": Case(spatial("avg_pool2d", 3, 3, 1, count_include_pad=False)),
    "upsample: {size: 1.5, interpolation: nearest_exact}": Case(
        spatial("interpolate", scale_factor=1.5, mode="nearest-exact")
    ),
    "upsample: {like: a}": Case(
        channels_first(lambda F, x, w: F.interpolate(F.max_pool2d(x.abs(), 2), (7, 5))),
        before="abs: {name: a}, max_pool",
    ),
    "ensemble_head: 5": Case(twins.ensemble_head, SEQUENCE),
    "pad: [1, 2]": Case(spatial("pad", (1, 2)), SEQUENCE),
    "prelu": Case(lambda t, x, w: t.where(x > 0, x, x * w["alpha"])),
    "reduce: {method: max, axis: -1}": Case(lambda t, x, w: x.amax(-1)),
    "reduce: {method: mean, axis: 1}": Case(lambda t, x, w: x.mean(1)),
    "layer_norm: {axis: [1, 2], center: false}": Case(
        channels_first(lambda F, x, w: F.layer_norm(x, (7, 5), w["gamma"], None, 1e-3))
    ),
    "group_norm: -1": Case(
        channels_first(lambda F, x, w: F.instance_norm(x, weight=w["gamma"], bias=w["beta"], eps=1e-3))
    ),
    "batch_norm, global_max_pool": Case(
        twins.masked_batch_norm, (7,), ids, "embedding: {input_dim: 11, output_dim: 5, mask_zero: true}"
    ),
    "multi_head_attention: 3": Case(
        lambda t, x, w: twins.attention(t, x.flatten(1, 2), w, 3).view(x.shape), (3, 5, 9)
    ),
    "multi_head_attention: {num_heads: 2, value: a}": Case(
        lambda t, x, w: twins.attention(t, x.tanh()[:, 2:], w, 2, x.tanh()),
        SEQUENCE,
        before="tanh: {name: a}, slice: {axis: 1, start: 2}",
    ),
    "transformer_encoder: {num_heads: 3, normalize_first: true, activation: gelu}": Case(
        lambda t, x, w: twins.encoder(t, x, w, 3, norm_first=True, activation="gelu"), SEQUENCE
    ),
}
EVERY_CASE = CASES | VARIANTS


def network_for(text):
    case = EVERY_CASE[text]
    return network_of(
        f"model: [{', '.join(filter(None, [case.before, text]))}]", case.shape, quantiles=case.quantiles
    )


def compare(torch, device, text):
    case, network = EVERY_CASE[text], network_for(text)
    arrays = {"x": case.draw(5, *case.shape), **random_weights(network)}
    slope = np.random.default_rng(4).normal(size=(5, *network.output_shapes["output"])).astype("f4")
    sources = ["x", *network.trainable_in(1)]

    def forward_and_back(tensors):
        y = forward(network, tensors, tensors["x"], training=True, keys=(1,))[0]
        gradients = grad((y * tensors["slope"]).sum(), [tensors[name] for name in sources])
        return {"output": y, **dict(zip(sources, gradients, strict=True))}

    found = run(device, forward_and_back, {**arrays, "slope": slope})
    held = {
        name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in arrays.items()
    }
    weights = {re.sub(r"^\w+[./]", "", name): value for name, value in held.items()}
    expected = case.twin(torch, held["x"], weights | {"output": torch.tensor(found["output"])})
    assert_close(found["output"], expected, "output")
    gradients = torch.autograd.grad(
        expected, [held[name] for name in sources], torch.tensor(slope), materialize_grads=True
    )
    for name, gradient in zip(sources, gradients, strict=True):
        # Some are exactly 0, such as that of the keys' bias, so the scale cannot be their own.
        np.testing.assert_allclose(
            found[name], gradient, atol=2e-5 * max(gradient.abs().max(), 1), err_msg=name
        )


@pytest.mark.parametrize("text", CASES)
def test_layer_matches_pytorch(torch, device, text):
    compare(torch, device, text)


@pytest.mark.parametrize("text", VARIANTS)
def test_variant_matches_pytorch(torch, text):
    compare(torch, open_device("numpy"), text)
