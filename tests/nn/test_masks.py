"""Padding masks: whatever the padding's vector holds, it changes nothing that is no padding."""

import numpy as np
import pytest

from cltrain.engine import grad
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from tests.interop.test_onnx_export import assert_exports, inference
from tests.nn.networks import forward, network_of, random_weights, run

IDS = np.array([[3, 1, 4, 1, 5], [2, 6, 0, 0, 0], [0, 0, 5, 3, 1], [0, 0, 0, 0, 0]], "f4")
POOLED = [
    "global_avg_pool",
    "global_max_pool",
    "reduce: mean",
    "reduce: {method: l1, axis: -1, keepdims: true, scale: 2}, global_avg_pool",
    "position_embedding, dense: 6, gelu, dropout: 0.5, layer_norm, multi_head_attention: 2, global_avg_pool",
    "class_token, transformer_encoder: {num_heads: 2, repeat: 2, dropout: 0.1, drop_path: 0.1}, take: 0",
    "residual: [dense: 3], group_norm: 1, rms_norm, l2_normalize, global_max_pool",
    "dense: {units: 4, name: a}, softmax: {axis: 1}, multiply: a, add: e, global_avg_pool",
    "global_avg_pool, multiply: e, global_avg_pool",
    "concat: e, slice: {start: 1}, slice: {axis: 1, step: 2}, global_avg_pool",
    "parameter: [2, 4], concat: {with: e, axis: 1}, global_avg_pool",
    "parameter: [2, 4], multi_head_attention: {num_heads: 2, value: e}, flatten",
    "pad: 1, reshape: [1, -1, 4], permute: [2, 1, 3], squeeze, global_avg_pool",
    "flatten",
    "slice: {axis: 1, start: -4, stop: -1}, take: -1",
    "permute: [2, 1], global_max_pool",
    "conv1d: {filters: 2, kernel_size: 2}, global_avg_pool",
    "max_pool1d, avg_pool1d: {padding: same}, flatten",
    "layer_norm: {axis: [1, 2]}, rms_norm: {axis: 1}, global_avg_pool",
]


def masked(layers, steps=5, mask_zero="true"):
    embedding = f"embedding: {{input_dim: 7, output_dim: 4, mask_zero: {mask_zero}, name: e}}"
    return network_of(f"model: [{embedding}, {layers}]", (steps,))


def moved_by_padding(network):
    weights = random_weights(network)
    before = run(network, weights, IDS, training=True)[0]
    weights["e/embeddings"][0] = 3, -2, 5, 1
    # A sample of nothing but padding has no result that means anything.
    return not np.allclose(before[:3], run(network, weights, IDS, training=True)[0][:3], atol=1e-6)


@pytest.mark.parametrize("layers", POOLED)
def test_padding_changes_nothing(layers):
    assert not moved_by_padding(masked(layers))
    assert not masked(layers).warnings
    assert moved_by_padding(masked(layers, mask_zero="false"))


@pytest.mark.parametrize("layers", POOLED)
def test_a_sample_of_only_padding_has_finite_outputs_and_gradients(layers):
    network = masked(layers)
    weights = random_weights(network)
    held = {name: placeholder(name, value.shape) for name, value in weights.items()}
    y = forward(network, held, placeholder("x", IDS.shape), training=True)[0]
    graph = {"y": y, **dict(zip(held, grad((y * y).sum(), list(held.values())), strict=True))}
    assert all(np.isfinite(value).all() for value in evaluate(graph, {"x": IDS, **weights}).values())


@pytest.mark.parametrize("layers", POOLED)
def test_masks_export(layers):
    network = masked(layers)
    assert_exports(inference(network), random_weights(network), (5,), lambda *shape: np.resize(IDS, shape))


def test_more_padding_gives_the_same_output_and_statistics():
    layers = "batch_norm, transformer_encoder: 2, global_avg_pool"
    weights = random_weights(masked(layers))
    short = run(masked(layers), weights, IDS, training=True)
    long = run(masked(layers, steps=8), weights, np.pad(IDS, [(0, 0), (0, 3)]), training=True)
    np.testing.assert_allclose(short[0], long[0], atol=1e-5)
    vectors = weights["e/embeddings"][IDS[IDS > 0].astype(int)]
    expected = 0.9 * weights["batch_norm_1/moving_variance"] + 0.1 * vectors.var(0, ddof=1)
    np.testing.assert_allclose(long[1]["batch_norm_1/moving_variance"], expected, rtol=1e-5)


def test_log_softmax_leaves_nothing_in_padding_that_would_overflow_fp16():
    network = masked("log_softmax: {axis: 1}")
    y = run(network, random_weights(network), IDS)[0]
    assert not y[IDS == 0].any()
    np.testing.assert_allclose((np.exp(y) * (IDS != 0)[..., None]).sum(1)[:3], 1, rtol=1e-5)
