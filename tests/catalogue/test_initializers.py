"""Initializers draw from the same distributions as PyTorch's functions."""

import numpy as np
import pytest
import yaml

from cltrain.nn.initializers import Initializer
from tests.nn.networks import network_of, run, samples

SHAPE = (3, 5, 37, 91)
FAN_IN, FAN_OUT = 15 * 37, 15 * 91


def truncated(init, weight, stddev, mean=0):
    return init.trunc_normal_(weight, mean, stddev, mean - 2 * stddev, mean + 2 * stddev)


def truncated_with_variance(init, weight, variance):
    values = truncated(init, weight, 1)
    return values * (variance**0.5 / values.std())


CASES = {
    "zeros": lambda init, w: init.zeros_(w),
    "ones": lambda init, w: init.ones_(w),
    "constant: -0.25": lambda init, w: init.constant_(w, -0.25),
    "uniform: {minval: 1, maxval: 3}": lambda init, w: init.uniform_(w, 1, 3),
    "random_uniform": lambda init, w: init.uniform_(w, -0.05, 0.05),
    "normal: {mean: 1, stddev: 2}": lambda init, w: init.normal_(w, 1, 2),
    "random_normal": lambda init, w: init.normal_(w, 0, 0.05),
    "truncated_normal: {mean: 1, stddev: 2}": lambda init, w: truncated(init, w, 2, mean=1),
    "glorot_uniform": lambda init, w: init.xavier_uniform_(w),
    "he_uniform": lambda init, w: init.kaiming_uniform_(w),
    # PyTorch's own have these variances too, but are not truncated as Keras's are.
    "glorot_normal": lambda init, w: truncated_with_variance(init, w, 2 / (FAN_IN + FAN_OUT)),
    "he_normal": lambda init, w: truncated_with_variance(init, w, 2 / FAN_IN),
}
COVERS = {"initializer": [*CASES, "dirac"]}


@pytest.mark.parametrize("case", CASES)
def test_quantiles_match_pytorch(torch, case):
    torch.manual_seed(0)
    expected = CASES[case](torch.nn.init, torch.empty(91, 37, 3, 5)).numpy()
    found = Initializer.parse(yaml.safe_load(case))(SHAPE, np.random.default_rng(0))
    assert found.shape == SHAPE
    shares = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
    np.testing.assert_allclose(
        np.quantile(found, shares), np.quantile(expected, shares), atol=0.06 * expected.std()
    )


def test_dirac_is_pytorchs_on_top_of_its_default(torch):
    torch.manual_seed(0)
    expected = torch.nn.Conv2d(37, 91, (3, 5)).weight.detach()
    torch.nn.init.dirac_(expected[:37])
    found = Initializer.parse("dirac")(SHAPE, np.random.default_rng(0)).transpose(3, 2, 0, 1)
    np.testing.assert_array_equal(found[:37], expected[:37])
    assert found[37:].std() == pytest.approx(expected[37:].std().item(), rel=0.02)


@pytest.mark.parametrize(
    "layer",
    [
        "dense: {units: 6, kernel_initializer: dirac}",
        "conv2d: {filters: 6, kernel_size: [2, 3], padding: same, groups: 2, kernel_initializer: dirac}",
        "conv2d_transpose: {filters: 6, kernel_size: 3, padding: same, groups: 3, kernel_initializer: dirac}",
        "depthwise_conv2d: {kernel_size: 4, padding: same, depthwise_initializer: dirac}",
    ],
)
def test_with_dirac_a_layer_starts_as_the_identity(layer):
    network, x = network_of(f"model: [{layer}]", (4, 5, 6)), samples(2, 4, 5, 6)
    np.testing.assert_array_equal(run(network, network.initial_weights(0), x)[0], x)
