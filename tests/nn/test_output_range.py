from math import inf

import pytest

from cltrain.tasks.regression.units import output_range
from tests.nn.networks import network_of


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("relu, {dense: 4}", (-inf, inf)),
        ("relu, batch_norm", (-inf, inf)),
        ("leaky_relu", (-inf, inf)),
        ("{residual: [{dense: 4}, relu]}", (-inf, inf)),
        ("relu, {dropout: 0.5}", (0, inf)),
        ("softplus", (0, inf)),
        ("abs", (0, inf)),
        ("threshold", (0, inf)),
        ("relu6", (0, 6)),
        ("sigmoid, {reshape: [2, 2]}", (0, 1)),
        ("hard_sigmoid", (0, 1)),
        ("tanh", (-1, 1)),
        ("hard_tanh", (-1, 1)),
    ],
)
def test_a_final_activation_bounds_the_output(ending, expected):
    network = network_of(f"model: [flatten, {{dense: 4}}, {ending}]")
    assert output_range(network.heads["output"].output) == pytest.approx(expected)
