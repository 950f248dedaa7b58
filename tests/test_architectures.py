"""The U-Net, the MobileNetV2 and the vision transformer of configs/."""

import csv
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import cltrain
from cltrain.cli import main
from cltrain.data.sources.mnist import FashionMnistSample

CONFIGS = Path(__file__).parents[1] / "configs"
NAMES = ("unet", "mobilenet_v2", "vit")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_it_learns_and_exports(name, device_choice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = FashionMnistSample().load(0)[1]["train"]
    np.savez("few.npz", x=train.inputs[:256], y=train.targets[:256])
    overrides = ["data.source={arrays: few.npz}", "data.validation=0", "data.batch_size=32", "train.epochs=5"]
    cltrain.fit(CONFIGS / f"{name}.yaml", [*overrides, f"device={device_choice}"])
    run = tmp_path / "runs" / f"{name}-1"
    losses = [float(row["loss"]) for row in csv.DictReader((run / "metrics.csv").read_text().splitlines())]
    assert losses[-1] < 0.6 * losses[0]

    model = cltrain.load(run, device="numpy")
    session = onnxruntime.InferenceSession(model.export())
    for batch in (1, 7):
        images = train.inputs[-batch:].astype("f4")
        expected = model.predict(images)
        tolerance = 1e-4 * (255 if name == "unet" else 1)  # Its outputs are pixels.
        np.testing.assert_allclose(session.run(["output"], {"input": images})[0], expected, atol=tolerance)


# The start of the line before which a layer goes, the layer, and its error.
MISPLACED = [
    ("unet", "  - convs: 32", "  - concat: fine", "cannot join (batch, 7, 7, 16) and 'fine'"),
    ("unet", "  - max_pool", "  - add: middle", "no earlier output is named 'middle'"),
    ("unet", "      - conv2d_transpose", "      - concat: $skip", "they may differ only in axis 3"),
    ("mobilenet_v2", "  - dropout", "  - depthwise_conv2d: 3", "comes from model[9] global_avg_pool"),
    ("mobilenet_v2", "            - depthwise", "            - max_pool1d", "(batch, steps, channels)"),
    ("vit", "  - vit", "  - class_token", "makes a sequence of an image"),
    ("vit", "  - dense", "  - transformer_encoder: 4", "comes from model[1] take"),
]


@pytest.mark.parametrize(("name", "before", "layer", "message"), MISPLACED, ids=range(len(MISPLACED)))
def test_a_misplaced_layer_is_told_at_its_own_line(name, before, layer, message, tmp_path, capsys):
    lines = (CONFIGS / f"{name}.yaml").read_text().splitlines()
    at = next(i for i, line in enumerate(lines) if line.startswith(before))
    path = tmp_path / "net.yaml"
    path.write_text("\n".join([*lines[:at], layer, *lines[at:]]))
    assert main(["check", str(path)]) == 2
    error = capsys.readouterr().err
    assert f"{path}:{at + 1}: " in error
    assert message in error
