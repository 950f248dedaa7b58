"""The whitening layer, from the training images to an exported model, in a run like that of cifar10_fast."""

from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.data.transforms import transformed
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment
from cltrain.training import loop
from cltrain.training.plan import plan_run
from tests.exports import assert_onnx_matches_predict
from tests.nn.networks import network_of
from tests.tiny import fit, resume
from tests.training.runs import InterruptAt, arrays, assert_same_run

NOISE = np.random.default_rng(0).uniform(size=(40, 6, 7, 3))
IMAGES = (NOISE.cumsum(2).cumsum(3) * 12).astype(np.uint8)
CONFIG, KERNEL = Path("a.yaml"), "whitening_1/kernel"
TEXT = """\
device: numpy
data: {source: {arrays: data.npz}, batch_size: 8, validation: 0.2, augment: [random_flip: {alternate: true}]}
model:
  - whitening: {kernel_size: [2, 3], epsilon: 1e-9, activation: gelu}
  - conv2d: {filters: 4, kernel_size: 3, kernel_initializer: dirac}
  - flatten
  - dense: $outputs
optimizer: {muon: {normalize_weights: true}}
train: {epochs: 3}
"""


@pytest.fixture(autouse=True)
def _with_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=IMAGES, y=np.arange(40) % 3)
    CONFIG.write_text(TEXT)


def test_the_training_patches_come_out_white_with_both_signs(torch):
    plan = plan_run(load_experiment(CONFIG))
    images = transformed(
        plan.dataset.schema.transforms["input"], plan.dataset.splits["train"].inputs["input"][:]
    )
    kernel = torch.tensor(plan.first_weights()[KERNEL]).permute(3, 2, 0, 1)
    rows = torch.conv2d(torch.tensor(images).movedim(3, 1), kernel).movedim(1, 3).reshape(-1, 36).numpy()
    np.testing.assert_allclose(rows.T @ rows / len(rows), np.kron([[1, -1], [-1, 1]], np.eye(18)), atol=1e-3)


def test_a_black_image_gives_a_finite_kernel():
    np.savez("data.npz", x=0 * IMAGES[:, :2, :3], y=np.arange(40) % 3)
    plan = plan_run(load_experiment(CONFIG, ["model=[whitening, flatten, dense: 3]", "data.validation=0"]))
    assert abs(plan.first_weights()[KERNEL]).max() == pytest.approx(5e-4**-0.5)


def test_the_kernel_never_trains_and_is_saved_exported_and_carried_on():
    first, run = plan_run(load_experiment(CONFIG)).first_weights(), cltrain.fit(CONFIG).run
    saved = arrays(run / "best.h5")
    assert np.array_equal(saved[KERNEL], first[KERNEL])
    assert saved["whitening_1/bias"].all()
    assert_onnx_matches_predict(cltrain.load(run, device="numpy"), {"input": IMAGES[:7].astype("f4")})
    np.savez("data.npz", x=IMAGES[:, ::-1, ::-1], y=np.arange(40) % 3)
    later = plan_run(load_experiment(CONFIG, [f"train.init_from={run}"])).first_weights()
    assert np.array_equal(later[KERNEL], first[KERNEL])


def test_all_folds_have_it():
    weights = plan_run(load_experiment(CONFIG, ["data.validation={folds: 2}"])).first_weights()
    assert weights[KERNEL].any()
    assert np.array_equal(weights["whitening_1/fold2/kernel"], weights[KERNEL])


@pytest.mark.parametrize(
    "overrides", [["amp=bf16"], pytest.param(["data.stream=true"], marks=pytest.mark.slow)]
)
def test_an_interrupted_run_goes_on_to_the_same_bits(monkeypatch, overrides):
    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    run = fit(load_experiment(CONFIG, overrides), None, overrides, InterruptAt(6)).run
    assert arrays(run / "last.h5")["step"] == 6
    assert_same_run(resume(CONFIG).run, cltrain.fit(CONFIG, overrides, out="unbroken").run)


@pytest.mark.parametrize(
    ("layers", "shape", "message"),
    [
        ("dense: 3, whitening", (8, 8, 3), "no layer with weights may come before it"),
        ("whitening: 19", (32, 32, 3), "a patch has 1,083 values"),
        ("whitening: {kernel_size: 3, padding: same}", (2, 8, 3), "3x3 patch does not fit"),
        ("whitening", (8, 3), "expected input"),
    ],
)
def test_what_cannot_work(layers, shape, message):
    with pytest.raises(InputError, match=message):
        network_of(f"model: [{layers}]", shape)
