import json

import h5py
import numpy as np
import onnxruntime
import pytest
import safetensors

import cltrain
from cltrain.cli import main

CONFIG = """
data: {source: fashion_mnist_sample, batch_size: 16, validation: 0}
model:
  - conv2d: {filters: 3, kernel_size: 3, strides: 2}
  - batch_norm
  - residual: [max_pool: {padding: same}, dropout: 0.1]
  - flatten
  - dense: {units: $outputs, activation: ACTIVATION}
device: numpy
train: {max_steps: 3}
"""


@pytest.fixture(scope="module", params=["linear", "softmax"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "a.yaml").write_text(CONFIG.replace("ACTIVATION", request.param))
    assert main(["fit", str(folder / "a.yaml"), "--out", str(folder / request.param)]) == 0
    return folder / request.param


def pixels(batch):
    return np.random.default_rng(0).integers(0, 256, (batch, 28, 28, 1)).astype("f4")


def test_onnx_reproduces_predict_from_raw_pixels(run, capsys):
    assert main(["export", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["file"] == str(run / "model.onnx")
    session = onnxruntime.InferenceSession(run / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[1] == "Trouser"
    assert session.get_inputs()[0].shape == ["batch", 28, 28, 1]
    for batch in (1, 7):
        expected = cltrain.load(run, device="numpy").predict(pixels(batch))
        output, probabilities = session.run(["output", "probabilities"], {"input": pixels(batch)})
        np.testing.assert_allclose(output, expected, rtol=0, atol=1e-4)
        scores = expected if run.name == "softmax" else np.exp(expected)
        np.testing.assert_allclose(probabilities, scores / scores.sum(1, keepdims=True), rtol=0, atol=1e-4)


def test_h5_predicts_alone(run, tmp_path):
    path = tmp_path / "alone.h5"
    assert main(["export", str(run), "-o", str(path)]) == 0
    with h5py.File(path) as file:
        assert file["weights/conv2d_1/kernel"].shape == (3, 3, 1, 3)
        assert "training" not in file
    found, expected = (cltrain.load(each, device="numpy").predict(pixels(2)) for each in (path, run))
    np.testing.assert_array_equal(found, expected)


def test_safetensors_and_npz_hold_the_checkpoints_weights(run, tmp_path):
    assert main(["export", str(run), "--format", "safetensors"]) == 0
    assert main(["export", str(run), "-o", str(tmp_path / "a.NPZ")]) == 0
    with (
        h5py.File(run / "best.h5") as checkpoint,
        safetensors.safe_open(run / "model.safetensors", "numpy") as tensors,
        np.load(tmp_path / "a.NPZ") as arrays,
    ):
        names = {f"{layer}/{weight}" for layer, group in checkpoint["weights"].items() for weight in group}
        assert set(tensors.keys()) == set(arrays) == names and "batch_norm_1/moving_mean" in names
        for name in names:
            np.testing.assert_array_equal(tensors.get_tensor(name), checkpoint["weights"][name], strict=True)
            np.testing.assert_array_equal(arrays[name], checkpoint["weights"][name], strict=True)
        assert json.loads(tensors.metadata()["data"])["targets"]["output"]["classes"][1] == "Trouser"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "best.h5"], "belongs to a run"),
        (["-o", "last.h5"], "belongs to a run"),
        (["-o", "a.h5", "--format", "onnx"], "Change one"),
        (["-o", "nowhere/a.onnx"], "does not exist"),
        (["--format", "onxx"], "Did you mean 'onnx'"),
    ],
)
def test_refusals_write_nothing(run, flags, message, capsys, monkeypatch):
    monkeypatch.chdir(run)
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert main(["export", str(run), *flags]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run.iterdir()} == before
