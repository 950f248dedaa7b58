"""The layers of series, against PyTorch."""

import numpy as np
import pytest

from cltrain.engine import open_device
from cltrain.nn.building.tree import Input
from cltrain.nn.layer import History
from cltrain.nn.network import Network
from tests.catalogue.running import assert_close, run
from tests.nn.networks import random_weights, samples

COVERS = {"layer": ["forecaster", "masking"]}


def outputs(network, weights, x):
    def forward(tensors):
        return network.forward(tensors, {"input": tensors["x"]}).outputs

    return run(open_device("numpy"), forward, {**weights, "x": x.astype("f4")})["output"]


@pytest.mark.parametrize(("window", "season"), [(14, 4), (3, 1), (4, 4)])
def test_the_forecaster_starts_at_the_seasons_and_follows_each_targets_scale(window, season):
    about = Input((window, 5), history=History(targets=2, columns=1, horizon=6, season=season))
    network, x = Network([{"forecaster": 36}], {}, {"input": about}, {"output": 36}), samples(3, window, 5)
    periodic = x[:, np.arange(window + 6) % season]
    assert_close(
        outputs(network, network.initial_weights(0), periodic[:, :window])[..., 2:4], periodic[:, window:, :2]
    )

    weights = {name: 0.3 * each for name, each in random_weights(network).items()}
    moved = outputs(network, weights, x * [50, 0.1, 1, 1, 1] + [-20, 0, 0, 0, 0])
    assert_close((moved - [-20, 0] * 3) / ([50, 0.1] * 3), outputs(network, weights, x), tolerance=1e-4)


def test_masking_hides_the_steps_that_hold_only_its_value():
    network = Network([{"masking": -1}, "global_avg_pool"], {}, {"input": Input((4, 2))}, {"output": 2})
    x = np.array([[[-1, -1], [-1, 3], [5, 1], [-1, -1]]])
    assert_close(outputs(network, {}, x), [[2, 2]])
