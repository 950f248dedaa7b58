import numpy as np
import pytest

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
