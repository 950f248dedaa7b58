import numpy as np
import pytest

from tests.nn.networks import network_of, random_weights, run, samples

SHAPE = (9, 8, 4)


def conv(F, x, w, pads=(0, 0, 0, 0), **options):
    return F.conv2d(F.pad(x, pads), w["kernel"].permute(3, 2, 0, 1), w.get("bias"), **options)


# Each takes channels-first input. PyTorch's pads are (left, right, top, bottom).
TWINS = {
    "conv2d: {filters: 5, kernel_size: 3}": conv,
    "conv2d: {filters: 5, kernel_size: [2, 3], strides: 2, padding: same, activation: relu}": (
        lambda F, x, w: conv(F, x, w, (0, 1, 0, 1), stride=2).relu()
    ),
    "conv2d: {filters: 6, kernel_size: 3, dilation_rate: 2, groups: 2, padding: SAME, use_bias: false}": (
        lambda F, x, w: conv(F, x, w, (2, 2, 2, 2), dilation=2, groups=2)
    ),
    "conv2d: {filters: 8, kernel_size: 3, groups: 4, padding: [[1, 2], 3]}": (
        lambda F, x, w: conv(F, x, w, (3, 3, 1, 2), groups=4)
    ),
    "dense: {units: 3, activation: silu}": (
        lambda F, x, w: F.silu(F.linear(x.movedim(1, 3), w["kernel"].T, w["bias"])).movedim(3, 1)
    ),
    "batch_norm": lambda F, x, w: F.batch_norm(
        x, w["moving_mean"], w["moving_variance"], w["gamma"], w["beta"]
    ),
    "batch_norm: {center: false, scale: false, epsilon: 0.1}": (
        lambda F, x, w: F.batch_norm(x, w["moving_mean"], w["moving_variance"], eps=0.1)
    ),
    "max_pool": lambda F, x, w: F.max_pool2d(x, 2),
    "max_pool: {pool_size: 3, strides: 2, padding: 1}": lambda F, x, w: F.max_pool2d(x, 3, 2, 1),
    "avg_pool: {padding: same}": lambda F, x, w: F.avg_pool2d(x, 2, ceil_mode=True),
    "avg_pool: {pool_size: 3, padding: 1}": lambda F, x, w: F.avg_pool2d(x, 3, 3, 1, count_include_pad=False),
    "global_avg_pool": lambda F, x, w: x.mean((2, 3)),
    "flatten": lambda F, x, w: x.movedim(1, 3).flatten(1),
    "softmax": lambda F, x, w: x.softmax(1),
    "dropout: 0.5": lambda F, x, w: x,
}


def as_torch(torch, weights):
    return {name.split("/")[1]: torch.tensor(value) for name, value in weights.items()}


@pytest.mark.parametrize("layer", TWINS)
def test_inference_matches_pytorch(torch, layer):
    network, x = network_of(f"model: [{layer}]", SHAPE), samples(3, *SHAPE)
    weights = random_weights(network)
    expected = TWINS[layer](torch.nn.functional, torch.tensor(x).movedim(3, 1), as_torch(torch, weights))
    np.testing.assert_allclose(run(network, weights, x)[0], expected.movedim(1, -1), atol=1e-5)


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
