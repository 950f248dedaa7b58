"""Whole training steps on the device, against PyTorch in float64."""

from pathlib import Path

import numpy as np
import pytest

from cltrain.experiment.config import load_experiment
from cltrain.training.plan import plan_run
from tests.nn.networks import build_network

BENCH = Path(__file__).resolve().parents[2] / "configs" / "bench"
SMALL = ["awkward", "cnn", "mlp", "resnet18"]
SHRUNK = {
    "resnet50": ["data.source.shape=[64, 64, 3]"],
    "mobilenet_v2": ["data.source.shape=[64, 64, 3]"],
    "unet": ["data.source.shape=[32, 32, 3]"],
    "transformer": [],
}
# The weights of all but resnet34 fix the size of a sample, so only their batch shrinks.
HELD_OUT = {"vit": [], "vgg": [], "resnet34": ["data.source.shape=[64, 64, 3]"], "long_text": []}
LARGE = SHRUNK | {f"held_out/{name}": overrides for name, overrides in HELD_OUT.items()}


@pytest.fixture(params=[pytest.param(x, marks=[pytest.mark.slow] * (x == "resnet18")) for x in SMALL])
def make_pair(request, torch, device, tmp_path):
    from tests.peers.pair import Pair

    return lambda **options: Pair(BENCH / f"{request.param}.yaml", device, tmp_path, **options)


def misses(errors, bound):
    return {name: float(error) for name, error in errors.items() if not error <= bound}


def test_every_bench_config_has_a_twin(torch):
    from tests.peers.twins import TWINS

    assert {config.stem for config in BENCH.glob("*.yaml")} == set(TWINS)
    assert {TWINS[name] for name in [*SMALL, *SHRUNK]} == set(TWINS.values())
    for name, twin in TWINS.items():
        with torch.device("meta"):
            channels, *positions = twin()[1]
        assert load_experiment(BENCH / f"{name}.yaml").data.source.shape == (*positions, channels)


def test_every_held_out_config_has_a_twin_with_the_same_weights(torch):
    from tests.peers.held_out_twins import HELD_OUT_TWINS
    from tests.peers.pair import match_weights
    from tests.peers.twins import TWINS

    assert {config.stem for config in BENCH.glob("held_out/*.yaml")} == set(HELD_OUT_TWINS) == set(HELD_OUT)
    assert set(HELD_OUT).isdisjoint(TWINS)
    for name, make_twin in HELD_OUT_TWINS.items():
        twin, (channels, *positions) = make_twin()
        experiment = load_experiment(BENCH / "held_out" / f"{name}.yaml")
        source = experiment.data.source
        assert source.shape == (*positions, channels)
        match_weights(twin, build_network(experiment, source.shape, source.classes))


def test_every_transformer_has_a_twin_with_as_many_weights(torch):
    from tests.peers.transformer_twins import TRANSFORMER_TWINS

    configs = {config.stem: config for config in BENCH.glob("transformers/*.yaml")}
    assert {*configs, "llama_lora"} == set(TRANSFORMER_TWINS)
    for name, config in configs.items():
        with torch.device("meta"):
            twin, _ = TRANSFORMER_TWINS[name]()
        network = plan_run(
            load_experiment(config, ["data.source.samples=8", "data.batch_size=8"])
        ).pipeline.network
        assert sum(map(np.prod, network.shapes.values())) == sum(x.numel() for x in twin.parameters()), name


def test_first_loss_and_gradients(make_pair):
    pair = make_pair()
    loss, expected = pair.train()
    assert loss == pytest.approx(expected, abs=1e-5)
    # Rounding flips a few decisions of relu and max_pool, and each flip moves a whole path's gradient.
    errors = {
        name: np.linalg.norm(a - b) / np.linalg.norm(b) for name, (a, b) in pair.first_gradients().items()
    }
    assert misses(errors, 0.03) == {}


@pytest.mark.slow
def test_ten_steps_with_silu_and_avg_pool(make_pair):
    pair = make_pair(smooth=True)
    losses, expected = zip(*(pair.train() for _ in range(10)), strict=True)
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-5)
    assert misses({name: np.abs(a - b).max() for name, (a, b) in pair.weights().items()}, 1e-5) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_a_step_of_a_large_model_with_silu_and_avg_pool(name, torch, device, tmp_path):
    from tests.peers.pair import Pair

    overrides = [*LARGE[name], "data.source.samples=4"]
    pair = Pair(BENCH / f"{name}.yaml", device, tmp_path, smooth=True, batch_size=4, overrides=overrides)
    loss, expected = pair.train()
    assert loss == pytest.approx(expected, abs=1e-4)
    gradients = pair.first_gradients()
    # Some gradients are zero but for rounding: those of a key's bias, and of a shift before batch norm.
    floor = 0.01 * np.median([np.linalg.norm(b) for _, b in gradients.values()])
    errors = {
        name: np.linalg.norm(a - b) / max(np.linalg.norm(b), floor) for name, (a, b) in gradients.items()
    }
    assert misses(errors, 1e-3) == {}
