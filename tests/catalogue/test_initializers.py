"""Initializers draw from the same distributions as PyTorch's functions."""

import numpy as np
import pytest
import yaml

from cltrain.nn.initializers import Initializer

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
COVERS = {"initializer": CASES}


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
