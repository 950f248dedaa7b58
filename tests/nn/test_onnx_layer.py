"""`- onnx: {path, output}` as a backbone, from the command line."""

import h5py
import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.inference.loading import load_model
from tests.interop.onnx_import.files import backbone, draw, parsed, peer_outputs, saved
from tests.interop.onnx_import.test_exporters import keras_model
from tests.nn.networks import forward, network_of
from tests.photos import TINY, class_folders

SOURCE = "{image_folder: photos}"


def model(options=""):
    return f"[onnx: {{path: net.onnx, output: features, {options}}}, global_avg_pool, dense: $outputs]"


@pytest.fixture
def file(tmp_path):
    class_folders(tmp_path / "photos")
    return backbone(tmp_path / "net.onnx", batch=1)


def weights_of(path):
    return {name.removeprefix("onnx_1/"): array for name, array in read_checkpoint(path).weights.items()}


@pytest.mark.parametrize(
    ("trainable", "epochs", "moves"),
    [("true", 1, True), ("false", 1, False), ("{from_epoch: 2}", 1, False), ("{from_epoch: 2}", 2, True)],
)
def test_trainable_decides_for_weights_and_statistics(cli, tmp_path, file, trainable, epochs, moves):
    before = load_model(file).checkpoint.weights
    cli.fit(SOURCE, f"train.epochs={epochs}", model=model(f"trainable: {trainable}"))
    after = weights_of(tmp_path / "run/last.h5")
    assert after["kernel"].shape == (3, 3, 3, 4)
    assert "head" not in after
    for name in ("kernel", "gamma", "beta", "mean", "variance"):
        assert np.array_equal(after[name], before[f"onnx_1/{name}"]) != moves, name


def test_a_run_predicts_resumes_and_exports_without_the_file(cli, tmp_path, file):
    assert cli.fit(SOURCE, "train.epochs=6", model=model())["metrics"]["accuracy"] == 1
    cli("fit", "tiny.yaml", "train.epochs=6", "train.max_steps=3", "--out", "cut")
    file.unlink()
    cli("fit", "tiny.yaml", "train.max_steps=100", "--out", "cut", "--resume")
    whole, resumed = (weights_of(tmp_path / run / "last.h5") for run in ("run", "cut"))
    np.testing.assert_equal(resumed, whole)
    pixels = np.random.default_rng(0).integers(0, 256, (7, 8, 8, 3)).astype("f4")
    expected = cltrain.load("cut", device="numpy").predict(pixels)
    np.testing.assert_allclose(peer_outputs(cli.json("export", "cut")["file"], pixels), expected, atol=1e-4)


def test_guessed_transforms_are_told(cli, file):
    cli.fit(SOURCE, "train.epochs=1", model=model())
    assert "List those that it learned with" in cli.err
    assert "learned with" not in cli("check", "tiny.yaml", "data.transforms=[to_float, normalize]").err
    assert (
        "make it a layer"
        in cli("check", "tiny.yaml", "model.0.name=a", f"train.init_from={file}", status=2).err
    )


def test_a_checkpoint_never_opens_the_file_that_it_names(cli, file):
    cli.fit(SOURCE, "train.epochs=1", model=model())
    with h5py.File("run/best.h5", "a") as checkpoint:
        checkpoint["assets/onnx_1/graph"][:40] = 0
    assert "graph is damaged" in cli("predict", "run", "photos", status=2).err
    with h5py.File("run/best.h5", "a") as checkpoint:
        del checkpoint["assets"]
    assert "lacks /assets/onnx_1/graph" in cli("predict", "run", "photos", status=2).err


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.0.output=feature", ["Did you mean 'features'?", "p  (GlobalAveragePool)", "logits  (Gemm)"]),
        ("model.0.output=T", ["model[0] onnx.output:", "2 values with that in their name"]),
        ("model.0.output=kernel", ["no value 'kernel'"]),
        ("model.0.path=absent.onnx", ["absent.onnx: cannot read it"]),
        ("data.source.channels=1", ["takes input (batch, 8, 8, 3)", "'channels: 3'"]),
    ],
)
def test_mistakes_are_explained(cli, tmp_path, file, override, words):
    (tmp_path / "tiny.yaml").write_text(TINY.format(source=SOURCE, model=model()))
    message = cli("check", "tiny.yaml", override, status=2).err
    assert all(each in message for each in ["model[0] onnx", *words]), message


def test_an_export_as_a_backbone_gets_raw_values(cli, file):
    cli.fit(SOURCE, "train.epochs=1")
    cli("export", "run", "-o", "own.onnx")
    again = "model=[onnx: own.onnx, dense: $outputs]"
    assert "'transforms: []'" in cli("check", "tiny.yaml", again, "data.transforms=[to_float]").err
    cli("fit", "tiny.yaml", again, "train.epochs=1", "--out", "again")
    assert "transforms" not in cli.err
    assert not any(cltrain.load("again").loaded.schema.transforms.values())


@pytest.mark.parametrize(("output", "shape"), [("b", (5, 5, 4)), ("last", (5, 5, 4)), ("logits", (5,))])
def test_outputs_are_channels_last_however_the_file_has_them(tmp_path, output, shape):
    path = saved(tmp_path / "keras.onnx", keras_model())
    assert (
        network_of(f"model: [onnx: {{path: {path}, output: {output}}}]", (9, 9, 3)).output_shapes["output"]
        == shape
    )


@pytest.mark.parametrize(("output", "shape"), [("mixed", (4, 6, 8)), ("gate", (1, 1, 8)), ("y", (4, 6, 8))])
def test_outputs_are_channels_last_after_reshapes_too(tmp_path, output, shape):
    text = """(float[1, 3, 4, 6] x) => (float[1, 4, 6, 8] y)
    <int64[3] rows = {1, 8, 24}, int64[4] image = {1, 8, 4, 6}, int64[4] point = {1, 8, 1, 1}> {
        c = Conv (x, kernel)
        tokens = Reshape (c, rows)
        product = MatMul (square, tokens)
        mixed = Reshape (product, image)
        means = ReduceMean <axes = [2], keepdims = 0> (product)
        gate = Reshape (means, point)
        y = Transpose <perm = [0, 2, 3, 1]> (c)
    }"""
    path = saved(tmp_path / "m.onnx", parsed(text, 13, kernel=(8, 3, 1, 1), square=(8, 8)))
    assert (
        network_of(f"model: [onnx: {{path: {path}, output: {output}}}]", (4, 6, 3)).output_shapes["output"]
        == shape
    )


def test_what_trains(tmp_path):
    text = """(float[N, 4] x) => (float[N, 4] y) {
        centred = Add (x, centre)
        a = MatMul (centred, tied)
        b = Add (a, zeros)
        c = MatMul (b, tied)
        d = Add (c, zeros)
        e = Mul (d, half)
        f = Div (e, spread)
        measured = MatMul (x, unfelt)
        shape = Shape (measured)
        y = Reshape (f, shape)
    }"""
    proto = parsed(text, centre=(4,), tied=(4, 4), zeros=np.zeros(4), half=0.5, spread=(4,), unfelt=(4, 4))
    network = network_of(f"model: [onnx: {saved(tmp_path / 'm.onnx', proto)}]", (4,))
    assert network.trainable_in(1) == ["onnx_1/tied", "onnx_1/zeros", "onnx_1/zeros_2"]


def test_dropout_drops_in_training_only(tmp_path):
    from cltrain.engine import constant
    from cltrain.engine.reference.interpreter import evaluate

    text = "(float[N, 999] x) => (float[N, 999] y) { y = Dropout <ratio = 0.25> (x) }"
    network = network_of(f"model: [onnx: {saved(tmp_path / 'm.onnx', parsed(text, 9))}]", (999,))
    x = draw(4, 999)
    found = evaluate(
        {str(mode): forward(network, {}, constant(x), training=mode)[0] for mode in (False, True)}, {}
    )
    np.testing.assert_array_equal(found["False"], x)
    kept = found["True"] != 0
    assert kept.mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(found["True"][kept], x[kept] / 0.75, rtol=1e-6)
