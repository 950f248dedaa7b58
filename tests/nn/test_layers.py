import numpy as np
import pytest

from cltrain.spec.problems import ConfigError
from cltrain.tasks.base import final_activation
from tests.nn.networks import network_of, random_weights, run, samples


def as_torch(torch, weights):
    return {name.split("/")[1]: torch.tensor(value) for name, value in weights.items()}


def test_batch_norm_trains_as_in_pytorch(torch):
    network, x = network_of("model: [batch_norm]", (4,)), samples(5, 4) * 3 + 2
    weights = random_weights(network)
    output, updates = run(network, weights, x, training=True)
    w = as_torch(torch, weights)
    statistics = w["moving_mean"], w["moving_variance"]
    expected = torch.nn.functional.batch_norm(torch.tensor(x), *statistics, w["gamma"], w["beta"], True)
    np.testing.assert_allclose(output, expected, atol=1e-5)
    for name in ("moving_mean", "moving_variance"):
        np.testing.assert_allclose(updates[f"batch_norm_1/{name}"], w[name], atol=1e-6)


def test_pytorchs_momentum_warns():
    (warning,) = network_of("model: [batch_norm: 0.1]").warnings
    assert warning.startswith("net.yaml:1: model[0] batch_norm: ")
    assert warning.endswith("write 0.9.")


def test_dropout_differs_by_layer_and_step_and_keeps_the_mean():
    network, x = network_of("model: [dropout: {rate: 0.25, repeat: 2}]", (1000,)), np.ones((20, 1000), "f4")
    first, again, second = (run(network, {}, x, training=True, keys=(0, step))[0] for step in (1, 1, 2))
    assert (first > 0).mean() == pytest.approx(0.75**2, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert (first == again).all()
    assert (first != second).mean() > 0.3


def test_initial_values_are_keras_and_follow_the_seed():
    network = network_of("model: [conv2d: {filters: 50, kernel_size: 3}, batch_norm]", (8, 8, 10))
    weights = network.initial_weights(0)
    kernel, limit = weights.pop("conv2d_1/kernel"), (6 / (9 * 10 + 9 * 50)) ** 0.5
    assert (kernel.shape, kernel.dtype) == ((3, 3, 10, 50), np.float32)
    assert (kernel.min(), kernel.max()) == pytest.approx((-limit, limit), rel=0.01)
    assert {name.split("/")[1]: set(value) for name, value in weights.items()} == {
        **{name: {0} for name in ("bias", "beta", "moving_mean")},
        **{name: {1} for name in ("gamma", "moving_variance")},
    }
    assert (kernel == network.initial_weights(0)["conv2d_1/kernel"]).all()
    assert (kernel != network.initial_weights(1)["conv2d_1/kernel"]).mean() > 0.99


@pytest.mark.parametrize(
    ("layer", "axes"),
    [("drop_path: 0.25", (1, 2)), ("dropout: {rate: 0.25, noise_shape: [null, 1, null]}", 1)],
)
def test_whole_samples_or_channels_drop_in_training_only(layer, axes):
    network, x = network_of(f"model: [{layer}]", (3, 5)), np.ones((2000, 3, 5), "f4")
    y = run(network, {}, x, training=True)[0]
    assert (y.min(axes) == y.max(axes)).all()
    assert (y > 0).mean() == pytest.approx(0.75, abs=0.03)
    assert (run(network, {}, x)[0] == 1).all()


def test_initializer_options_are_used_and_heads_are_no_window():
    text = """model:
    - dense: {units: 64, kernel_initializer: {constant: 2}, bias_initializer: ones}
    - layer_norm: {gamma_initializer: zeros}
    - multi_head_attention: {num_heads: 4, kernel_initializer: he_normal, name: a}"""
    weights = network_of(text, (3, 5)).initial_weights(0)
    constants = [set(weights[name].flat) for name in ("dense_1/kernel", "dense_1/bias", "layer_norm_1/gamma")]
    assert constants == [{2}, {1}, {0}]
    for name, shape in [("query", (64, 4, 16)), ("attention_output", (4, 16, 64))]:
        assert weights[f"a/{name}/kernel"].shape == shape
        assert weights[f"a/{name}/kernel"].var() == pytest.approx(2 / 64, rel=0.1)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "sigmoid"])
def test_a_final_activation_is_found_behind_reshapes(name):
    network, x = network_of(f"model: [{name}, flatten]", (1, 1, 4)), samples(3, 1, 1, 4)
    assert final_activation(network.heads["output"].output) == name
    expected = run(network_of(f"model: [{name}]", (4,)), {}, x[:, 0, 0])[0]
    np.testing.assert_array_equal(run(network, {}, x)[0], expected)


def test_a_softmax_over_other_classes_is_not_final():
    assert final_activation(network_of("model: [softmax, flatten]", (2, 4)).heads["output"].output) is None


MISTAKES = {
    "concat: b": r"concat\.with: no earlier output is named 'b'",
    "concat": "'with' is required",
    "concat: a": r"cannot join \(batch, 4, 4, 3\) and 'a', \(batch, 8, 8, 3\).*like: a",
    "add: [a]": "cannot add .* must be equal or 1",
    "concat: {with: a, axis: 0}": "Axis 0 is the batch",
    "softmax: {axis: -4}": "Axis 0 is the batch",
    "reduce: {method: sum, axis: [1, -3]}": "each axis once",
    "reduce: sum_square": "Did you mean 'sum_squares'",
    "reshape: [5, -1]": "48 values of a sample do not fit",
    "reshape: [-1, -1]": "at most one -1",
    "permute: [2, 1]": "each axis from 1 to 3 once",
    "squeeze: 1": "length 1, found 4",
    "slice: {stop: 4}": "within the 3 values of axis 3",
    "take: 4": "outside an axis of length 4",
    "pad: [1, 1, 1]": "for 2 axes of positions",
    "class_token": r"reshape: \[-1, \$channels\]",
    "conv1d: {filters: 2, kernel_size: 1}": r"expected input \(batch, steps, channels\)",
    "multi_head_attention: 2": r"must divide the channels \(3\).*key_dim",
    "group_norm": r"groups \(32\) must divide",
    "upsample: {size: 2, like: a}": "both set the new size",
    "upsample: {align_corners: true}": "needs 'interpolation: bilinear'",
    "upsample: 0.1": "leaves no pixel",
    "max_pool: {padding: same, ceil_mode: true}": "already covers",
    "conv2d_transpose: {filters: 1, kernel_size: 2, output_padding: 1}": "below the strides",
    "dropout: {rate: 0.5, noise_shape: [1, 1, 1, 3]}": "null for the batch",
    "dense: {units: 2, use_bias: false, bias_initializer: ones}": "there is no bias",
    "dense: {units: 2, kernel_initializer: xavier}": "Did you mean 'glorot_uniform'",
    "dense: {units: 2, trainable: {from_epoch: 0}}": "from_epoch: expected a number above 0",
    "layer_norm: {scale: false, gamma_initializer: zeros}": "there is no gamma",
    "hard_tanh: 2": "min_value below max_value",
    "embedding: {input_dim: 5, output_dim: 2}": "expected ids from the data",
    "UpSampling2D": "Did you mean 'upsample'",
}


@pytest.mark.parametrize("layer", MISTAKES)
def test_mistakes_are_told_at_the_layers_line(layer):
    with pytest.raises(ConfigError, match=rf"^net.yaml:4: model\[2\].*{MISTAKES[layer]}"):
        network_of(f"model:\n- dense: {{units: 3, name: a}}\n- max_pool\n- {layer}")
