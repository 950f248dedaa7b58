"""netcl's model files as MODEL, and its layer lists as configs."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import cltrain
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment
from cltrain.training.plan import plan_run
from tests.netcl_files import (
    CNN,
    FLATTEN,
    POOL,
    RELU,
    arrays_for,
    conv,
    layer,
    linear,
    netcl_outputs,
    save_netcl,
)
from tests.nn.networks import run, samples
from tests.photos import class_folders, photo

MODELS = {
    "cnn": (CNN, (3, 8, 8)),
    "another size that fits": (CNN, (3, 7, 9)),
    "not square": (CNN, (3, 4, 16)),
    "no square fits": ([conv(2, 3), FLATTEN, linear(18, 4)], (2, 5, 4)),
    "as wide as deep": ([conv(3, 2, 2), FLATTEN, linear(8, 4)], (3, 3, 3)),
    "options": (
        [conv(4, 6, dilation=2, groups=2), layer("MaxPool2d", kernel_size=3), FLATTEN, linear(24, 3)],
        (4, 10, 10),
    ),
    "vectors": ([linear(5, 4), RELU, linear(4, 3), layer("Sigmoid")], (5,)),
    "one output": ([linear(5, 1)], (5,)),
    "two sigmoids": ([linear(5, 2), layer("Sigmoid")], (5,)),
    "grey, flattened at once": ([FLATTEN, linear(784, 10)], (1, 28, 28)),
    "colour, flattened at once": ([FLATTEN, linear(48, 3)], (3, 4, 4)),
    "convolutions only": ([conv(3, 2), POOL], (3, 8, 11)),
    "features": ([conv(3, 2), FLATTEN, layer("Tanh")], (3, 5, 6)),
}


def predicted(cli, model, x):
    np.save("x.npy", x)
    cli("predict", model, "x.npy", "-o", "y.npy")
    return np.load("y.npy")


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_the_real_file_gives_netcls_output(cli, shared, device_choice):
    folder = shared / "peer-files" / "netcl"
    x, expected = np.load(folder / "input.npy"), np.load(folder / "output.npy")
    assert_close(cltrain.load(folder / "model.netcl", device=device_choice).predict(x), expected)
    assert_close(predicted(cli, folder / "model.netcl", x), expected)
    cli("init", folder / "config.json")
    plan = plan_run(load_experiment("config.yaml", [f"train.init_from={folder / 'model.netcl'}"]))
    assert_close(run(plan.pipeline.network, plan.first_weights(), np.moveaxis(x, 1, -1))[0], expected)


@pytest.mark.parametrize("name", MODELS)
def test_predictions_are_netcls(cli, torch, name):
    layers, shape = MODELS[name]
    x = samples(3, *shape)
    assert_close(predicted(cli, save_netcl(layers), x), netcl_outputs(torch, layers, x))


def test_arrays_may_be_channels_last_and_the_file_have_any_name(cli, torch):
    x = samples(3, 3, 8, 8)
    found = predicted(cli, save_netcl(CNN, path="saved.npz"), np.moveaxis(x, 1, -1))
    assert_close(found, netcl_outputs(torch, CNN, x))


def test_a_size_that_does_not_fit_is_refused(cli):
    np.save("x.npy", samples(2, 3, 12, 12))
    assert "for samples of the shape (3, 12, 12)" in cli("predict", save_netcl(CNN), "x.npy", status=2).err


def test_images_are_scaled_with_a_warning(cli, torch):
    pixels = np.asarray(Image.open(photo(Path("a.png"))))
    assert "scaled to 0..1" in cli("predict", save_netcl(CNN), "a.png", "-o", "y.npy").err
    assert_close(np.load("y.npy"), netcl_outputs(torch, CNN, np.moveaxis(pixels, -1, 0)[None] / 255))


@pytest.mark.parametrize("shape", [(3, 8, 8), (3, 9, 9)])
def test_eval_needs_data(cli, torch, shape):
    x = samples(20, *shape) * 3
    labels = netcl_outputs(torch, CNN, x).argmax(1)
    labels[:5] = (labels[:5] + 1) % 5
    np.savez("data.npz", x=x, y=labels)
    assert cli.json("eval", save_netcl(CNN), "--data", "data.npz")["metrics"]["accuracy"] == 0.75
    assert "--data" in cli("eval", "model.netcl", status=2).err


def test_exports(cli, torch):
    x = samples(7, 3, 8, 8)
    expected = netcl_outputs(torch, CNN, x)
    cli("export", save_netcl(CNN), "-o", "model.h5")
    assert_close(predicted(cli, "model.h5", x), expected)
    for model in ("model.netcl", "model.h5"):
        session = onnxruntime.InferenceSession(cli.json("export", model, "-o", f"{model}.onnx")["file"])
        assert_close(session.run(["output"], {"input": np.moveaxis(x, 1, -1).copy()})[0], expected)
    cli("export", "model.netcl", "--format", "npz")
    with np.load("model.npz") as weights:
        np.testing.assert_array_equal(weights["batch_norm_1/moving_mean"], arrays_for(CNN)["1:running_mean"])
    assert "weights alone" in cli("predict", "model.npz", "x.npy", status=2).err


@pytest.mark.parametrize("name", MODELS)
def test_init_writes_a_config_that_trains(cli, name):
    Path("layers.json").write_text(json.dumps(MODELS[name][0]))
    cli("init", "layers.json")
    assert cli.json("fit", "layers.yaml", "train.max_steps=1")["steps"] == 1


def test_init_translates_what_netcl_means_otherwise(cli):
    Path("layers.json").write_text(json.dumps(CNN), encoding="utf-16")
    assert "(8, 8, 3)" in cli("init", "layers.json").out
    text = Path("layers.yaml").read_text()
    for line in ("batch_norm: {momentum: 0.75, epsilon: 0.01}", "leaky_relu: 0.01", "units: $outputs"):
        assert line in text


def test_init_keeps_a_lone_epsilon_from_becoming_the_momentum(cli):
    layers = [layer("BatchNorm2d", num_features=3, eps=0.001), FLATTEN, linear(12, 2)]
    Path("layers.json").write_text(json.dumps(layers))
    cli("init", "layers.json")
    assert "batch_norm: {epsilon: 0.001}" in Path("layers.yaml").read_text()


def test_training_starts_from_all_its_weights(cli, torch):
    layers = [conv(3, 2), POOL, FLATTEN, linear(18, 2)]
    cli("init", save_netcl(layers))
    source = f"data.source={{image_folder: {class_folders(Path('photos'))}}}"
    cli("fit", "model.yaml", source, "optimizer={sgd: {lr: 1e-12}}", "train.epochs=1", "--out", "run")
    pixels = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
    assert_close(
        predicted(cli, "run", pixels), netcl_outputs(torch, layers, np.moveaxis(pixels, -1, 1) / 255)
    )


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"a": 1}, "expected netcl's list of layers"),
        ([{"x": 1, "y": 2}], "layer 0: expected netcl's"),
        ([RELU, layer("Conv3d")], "layer 1: unknown type 'Conv3d'"),
        ([layer("Linear", in_features=3)], "'out_features' is missing"),
        ([conv(3, 4, padding=1)], "unknown argument 'padding'. It takes: in_channels"),
        ([conv(3, 4, stride=0)], "'stride' should be greater than or equal to 1, found 0"),
        ([conv(3, 4, bias="no")], "'bias' should be a valid boolean"),
        ([conv(3, 4, groups=2)], "2 groups do not divide"),
        ([conv(3, 4), conv(5, 4)], "takes 5 channels, but is given 4"),
        ([conv(3, 4), linear(4, 2)], "Put a Flatten before it"),
        ([conv(3, 4), FLATTEN, linear(6, 2)], "a multiple of 4"),
        ([linear(3, 4), linear(5, 2)], "takes 5 features, but is given 4"),
        ([FLATTEN, POOL], "follows Flatten"),
        ([conv(3, 4, 1, pad=5), FLATTEN, linear(4, 2)], "no size of image fits"),
        ([RELU], "no layer has weights"),
        ([RELU] * 3000, "over 2,000"),
        ('[{"type": "ReLU",]', "line 1 column 18"),
        ('[{"type": "ReLU", "type": "Tanh"}]', "'type' is repeated"),
        ("[" * 100_000, "cannot be read"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_faulty_layer_list_is_refused(cli, layers, message):
    Path("layers.json").write_text(layers if isinstance(layers, str) else json.dumps(layers))
    assert message in cli("init", "layers.json", status=2).err
    assert not Path("layers.yaml").exists()


@pytest.mark.parametrize(
    ("changes", "meta", "message"),
    [
        ({"0:bias": None}, {}, "0:bias is missing"),
        ({"4:bias": np.zeros(6)}, {}, "4:bias belongs to no layer"),
        ({"8:weight": np.zeros((7, 24))}, {}, "8:weight should be float32 (24, 7)"),
        ({"0:bias": np.full(4, np.nan)}, {}, "not finite"),
        ({"1:running_var": -np.ones(4)}, {}, "negative variance"),
        ({"0:bias": np.array([None] * 4)}, {}, "Python objects"),
        ({}, {"version": 3}, "version 3"),
        ({}, {"type": "ResNet"}, "Sequential"),
    ],
)
def test_a_faulty_model_is_refused(cli, changes, meta, message):
    arrays = {name: array for name, array in (arrays_for(CNN) | changes).items() if array is not None}
    assert message in cli("export", save_netcl(CNN, arrays, **meta), status=2).err


def test_a_damaged_file_is_refused_or_reads_the_same(cli):
    path, x, random = Path(save_netcl(CNN)), samples(2, 3, 8, 8), np.random.default_rng(0)
    whole, expected, refused = path.read_bytes(), cltrain.load(path, device="numpy").predict(x), 0
    for place in random.integers(len(whole), size=120):
        flipped = bytes([whole[place] ^ 1 << random.integers(8)])
        path.write_bytes(whole[:place] + (flipped + whole[place + 1 :] if place % 8 else b""))
        try:
            np.testing.assert_array_equal(cltrain.load(path, device="numpy").predict(x), expected)
        except InputError:
            refused += 1
    assert refused > 60
