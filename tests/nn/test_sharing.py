"""Layers and blocks with `share_weights`."""

import numpy as np
import pytest

import cltrain
from cltrain.engine import grad
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.inference.loading import load_model
from cltrain.spec.problems import ConfigError
from tests.interop.onnx_import.files import peer_outputs
from tests.nn.networks import forward, network_of, random_weights, run, samples
from tests.tiny import fit, tiny

BLOCKS = """blocks:
  tower: [dense: 3, residual: [dense: 4, tanh], reshape: [2, 2], transformer_encoder: 1, flatten, dense: 3]
"""


def gradients(network, weights, x):
    held = {name: placeholder(name, value.shape) for name, value in weights.items()}
    y, names = forward(network, held, placeholder("x", x.shape), training=True)[0], network.trainable_in(1)
    found = grad((y * y).sum(), [held[name] for name in names])
    return evaluate(dict(zip(names, found, strict=True)), {"x": x, **weights})


@pytest.mark.parametrize("first", ["dense: {units: 3", "tower: {repeat: 1"])
def test_there_is_one_set_of_weights_whose_gradients_add_up(first):
    shared, apart = (
        network_of(f"{BLOCKS}model: [{first}, name: a}}, tanh, {first}, name: b{option}}}]", (3,))
        for option in (", share_weights: a", "")
    )
    weights, x = random_weights(shared), samples(5, 3)
    assert list(weights) == [name for name in apart.weights if name.startswith("a")]
    assert sum(row.parameters for row in shared.layers) == sum(each.size for each in weights.values())
    each = gradients(apart, {name: weights[f"a{name[1:]}"] for name in apart.weights}, x)
    for name, found in gradients(shared, weights, x).items():
        np.testing.assert_allclose(found, each[name] + each[f"b{name[1:]}"], rtol=1e-4, atol=1e-5)


def test_repeats_and_chains_lead_to_the_first_owner():
    model = """model:
    - dense: {units: 3, use_bias: false, name: a}
    - dense: {units: 3, use_bias: false, name: b, share_weights: a, repeat: 2}
    - dense: {units: 3, use_bias: false, share_weights: b_2}"""
    network, x = network_of(model, (3,)), samples(2, 3)
    [kernel] = (weights := random_weights(network)).values()
    np.testing.assert_allclose(run(network, weights, x)[0], x @ np.linalg.matrix_power(kernel, 4), atol=1e-5)


def test_a_shared_batch_norm_moves_its_statistics_at_each_use_as_in_pytorch(torch):
    network = network_of("model: [batch_norm: {name: a}, tanh, batch_norm: {share_weights: a}]", (3,))
    x, module = samples(6, 3) * 2 + 1, torch.nn.BatchNorm1d(3)
    output, updates = run(network, network.initial_weights(0), x, training=True)
    np.testing.assert_allclose(output, module(module(torch.tensor(x)).tanh()).detach(), atol=1e-5)
    np.testing.assert_allclose(updates["a/moving_mean"], module.running_mean, atol=1e-6)
    np.testing.assert_allclose(updates["a/moving_variance"], module.running_var, atol=1e-6)


def test_the_owner_decides_whether_they_train():
    model = "model: [batch_norm: {name: a, trainable: false}, batch_norm: {share_weights: a}]"
    network = network_of(model, (3,))
    assert not network.trainable_in(1)
    assert not run(network, network.initial_weights(0), samples(4, 3), training=True)[1]


def test_a_run_trains_stores_and_exports_them_once(tmp_path):
    layers = "dense: {units: 6, name: a}, batch_norm: {name: b}, dense: {units: 6, share_weights: a}"
    model = f"model=[{layers}, batch_norm: {{share_weights: b}}, dense: {{units: $outputs, name: c}}]"
    folder = fit(tiny(model, "train.accumulate=2"), tmp_path / "run").run
    assert {name.split("/")[0] for name in load_model(folder).checkpoint.weights} == set("abc")
    trained, x = cltrain.load(folder, device="numpy"), samples(4, 6)
    np.testing.assert_allclose(peer_outputs(trained.export(), x), trained.predict(x), atol=1e-5)


MISTAKES = {
    "dense: {units: 3, share_weights: frist}": "share_weights: no earlier .*Did you mean 'first'",
    "dense: {units: 3, name: own, share_weights: own}": "share_weights: no earlier layer or block",
    "batch_norm: {share_weights: first}": "expected the name of a batch_norm, but 'first' is a dense",
    "dense: {units: 4, share_weights: first}": r"shape \(3, 4\), but first has one of \(3, 3\)",
    "dense: {units: 3, share_weights: first}": "'bias' of the shape .* but first has none",
    "dense: {units: 3, share_weights: first, trainable: false}": "trainable: .*Set it on 'first'",
    "residual: {layers: [relu], share_weights: first}": "Put it in a block, and share that",
}


@pytest.mark.parametrize("layer", MISTAKES)
def test_mistakes_are_told_at_their_line(layer):
    with pytest.raises(ConfigError, match=f"net.yaml:3: .*{MISTAKES[layer]}"):
        network_of(f"model:\n- dense: {{units: 3, use_bias: false, name: first}}\n- {layer}", (3,))
