"""Whole training steps on the device, against PyTorch in float64."""

from pathlib import Path

import numpy as np
import pytest

BENCH = Path(__file__).resolve().parents[2] / "configs" / "bench"
CONFIGS = [BENCH / f"{name}.yaml" for name in ("awkward", "cnn", "mlp", "resnet18")]


@pytest.fixture(params=CONFIGS, ids=lambda config: config.stem)
def make_pair(request, torch, device, tmp_path):
    from tests.peers.pair import Pair

    return lambda **options: Pair(request.param, device, tmp_path, **options)


def misses(errors, bound):
    return {name: float(error) for name, error in errors.items() if not error <= bound}


def test_every_bench_config_has_a_twin(torch):
    from tests.peers.twins import TWINS

    assert {config.stem for config in CONFIGS} == set(TWINS)


def test_first_loss_and_gradients(make_pair):
    pair = make_pair()
    loss, expected = pair.train()
    assert loss == pytest.approx(expected, abs=1e-5)
    # Rounding flips a few decisions of relu and max_pool, and each flip moves a whole path's gradient.
    errors = {
        name: np.linalg.norm(a - b) / np.linalg.norm(b) for name, (a, b) in pair.first_gradients().items()
    }
    assert misses(errors, 0.03) == {}


def test_ten_steps_with_silu_and_avg_pool(make_pair):
    pair = make_pair(smooth=True)
    losses, expected = zip(*(pair.train() for _ in range(10)), strict=True)
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-5)
    assert misses({name: np.abs(a - b).max() for name, (a, b) in pair.weights().items()}, 1e-5) == {}
