"""`weights`, on a block of two layers. tests/peers/test_resnets.py has the stock ResNets."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.interop.huggingface import hub
from cltrain.nn import stock
from cltrain.nn.blocks import Block
from tests.hub_models import serving
from tests.training.runs import assert_same_run

CAN_FETCH = hub.can_fetch  # conftest.py replaces it.
MEAN, STD = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.25, 0.3])
CONFIG = """\
data: {source: {arrays: data.npz}, batch_size: 8, validation: 0.25}
blocks:
  small:
    pretrained: {mean: [0.4, 0.5, 0.6], std: [0.2, 0.25, 0.3], head: fc}
    layers: [conv2d: {filters: 4, kernel_size: [2, 3], use_bias: false, name: part_0}, batch_norm: {name: bn}]
model:
  - small: {weights: w.safetensors, trainable: false, name: body}
  - global_avg_pool
  - dense: $outputs
train: {epochs: 1}
"""
SETTINGS = '{"pretrained_cfg": {"mean": [0.5, 0.5, 0.5], "std": [0.25, 0.25, 0.25]}}'
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (16, 5, 6, 3), np.uint8)
SHAPES = {"part.0.weight": (4, 3, 2, 3), "fc.weight": (9, 4), "fc.bias": (9,)}
SHAPES |= {f"bn.{name}": (4,) for name in ("weight", "bias", "running_mean", "running_var")}
TENSORS = {name: RANDOM.integers(1, 128, shape).astype("f4") / 128 for name, shape in SHAPES.items()}
KERNEL = TENSORS["part.0.weight"].transpose(2, 3, 1, 0)


@pytest.fixture(autouse=True)
def files(cli):
    Path("net.yaml").write_text(CONFIG)
    save_file(TENSORS | {"bn.num_batches_tracked": np.array(7)}, "w.safetensors")
    put_data(PIXELS)


def put_data(x):
    np.savez("data.npz", x=x, y=np.arange(len(x)) % 2)


def fit(cli, *overrides, out="run"):
    cli("fit", "net.yaml", *overrides, "--out", out)
    return read_checkpoint(Path(out, "last.h5")).weights


def assert_sees(unit_pixels, raw):
    """That the model's outputs are those of the file's tensors on these pixels, normalised once."""
    model, (gamma, beta, mean, variance) = cltrain.load("run", device="numpy"), list(TENSORS.values())[3:]
    windows = np.lib.stride_tricks.sliding_window_view((unit_pixels - MEAN) / STD, (2, 3), (1, 2))
    features = np.einsum("nhwcij,ocij->nhwo", windows, TENSORS["part.0.weight"]).mean((1, 2))
    features = (features - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    weights = model.loaded.checkpoint.weights
    expected = features @ weights["dense_1/kernel"] + weights["dense_1/bias"]
    np.testing.assert_allclose(model.predict(raw), expected, atol=1e-4)
    exported = onnxruntime.InferenceSession(model.export()).run(["output"], {"input": raw.astype("f4")})[0]
    np.testing.assert_allclose(exported, expected, atol=1e-4)


@pytest.mark.parametrize(
    "transforms",
    [
        "null",
        "[]",
        "[to_float]",
        "[normalize]",
        "[to_float, normalize]",
        "[normalize, to_float, normalize]",
        "[to_float, normalize: {mean: [0.4, 0.5, 0.6], std: [0.2, 0.25, 0.3]}]",
        "[normalize: {mean: [102, 127.5, 153], std: [51, 63.75, 76.5]}]",
    ],
)
def test_their_normalisation_applies_once(cli, transforms):
    fit(cli, f"data.transforms={transforms}")
    assert "warning" not in cli.err.lower()
    assert_sees(PIXELS / 255, PIXELS)


@pytest.mark.parametrize(
    ("raw", "white"),
    [(PIXELS[..., :1], 255), (PIXELS / 255, 1), (PIXELS + 0.5, 255), (PIXELS[..., :1] / 255, 1)],
    ids=["grey", "floats", "large floats", "grey floats"],
)
def test_other_kinds_of_pixels(cli, raw, white):
    put_data(raw)
    fit(cli)
    cli("fit", "run/config.yaml", "--out", "again")
    assert "warning" not in cli.err.lower()
    assert_same_run(Path("again"), Path("run"))
    assert_sees(raw / white, raw)


def test_bench_predicts_with_their_normalisation(cli, monkeypatch):
    monkeypatch.setattr("cltrain.training.bench.ROUND_SECONDS", 0.001)
    put_data(PIXELS[..., :1])
    assert cli.json("bench", "net.yaml", "--predict")["batch_size"] == 8


def test_inputs_that_are_normalised_already(cli):
    raw = (PIXELS / 255 - MEAN) / STD
    put_data(raw)
    fit(cli, "data.transforms=[normalize: {mean: 0, std: 1}]")
    assert "warning" not in cli.err.lower()
    assert_sees(PIXELS / 255, raw)


@pytest.mark.parametrize("channels", [1, 3])
def test_floats_of_another_range_run_from_black_to_white(cli, channels):
    unit = (PIXELS[..., :channels] > 100) * 1.0
    put_data(raw := unit * 4000 - 1000)
    fit(cli)
    assert "warning" not in cli.err.lower()
    cli("fit", "run/config.yaml", "--out", "again")
    assert "warning" not in cli.err.lower()
    assert_same_run(Path("again"), Path("run"))
    assert_sees(unit, raw)


@pytest.mark.parametrize(
    ("overrides", "is_zero"),
    [
        ([], True),
        (["model.2={dense: {units: $outputs, activation: softmax}}"], True),
        (["data.task=regression"], True),
        (["model.2.kernel_initializer=glorot_uniform"], False),
        (["data.task=regression", "model.2.activation=relu"], False),
        (["data.task=embedding"], False),
        (["model.0={small: {}}"], False),
    ],
)
def test_a_new_head_starts_at_zero_where_it_can_learn_from_there(cli, overrides, is_zero):
    assert fit(cli, "optimizer.lr=0", *overrides)["dense_1/kernel"].any() != is_zero
    assert fit(cli, *overrides, out="trained")["dense_1/kernel"].any()


def test_other_statistics_are_honoured_with_a_warning(cli):
    fit(cli, "data.transforms=[to_float, normalize: {mean: 0.5, std: 0.5}]")
    assert "learned with other ones" in cli.err
    assert_sees((PIXELS / 255 - 0.5) / 0.5 * STD + MEAN, PIXELS)


def test_the_statistics_beside_the_weights_hold_for_good(cli):
    Path("timm").mkdir()
    Path("w.safetensors").rename("timm/model.safetensors")
    Path("net.yaml").write_text(CONFIG.replace("w.safetensors", "timm"))
    for damaged in ("{", '{"mean": [1]}'):
        Path("timm/config.json").write_text(damaged)
        assert "config.json" in cli("check", "net.yaml", status=2).err
    Path("timm/config.json").write_text(SETTINGS)
    fit(cli, out="first")
    shutil.rmtree("timm")
    cli("fit", "net.yaml", "train.epochs=2", "--out", "first", "--resume")
    fit(cli, "train.init_from=first")
    assert "warning" not in cli.err.lower()
    assert_sees((PIXELS / 255 - 0.5) / 0.25 * STD + MEAN, PIXELS)


def test_other_channels(cli):
    put_data(np.concatenate([PIXELS, PIXELS], -1))
    assert "net.yaml:7: model[0] small: its weights take 3 channels" in cli("check", "net.yaml", status=2).err


@pytest.mark.parametrize("ema", ["false", "0.9"])
def test_they_stay_until_their_epoch(cli, ema):
    thawing = ["model.body.trainable={from_epoch: 3}", f"train.ema={ema}"]
    before = fit(cli, *thawing, "train.epochs=2")
    assert (before["body.part_0/kernel"] == KERNEL).all()
    assert (before["body.bn/moving_variance"] == TENSORS["bn.running_var"]).all()
    after = fit(cli, *thawing, "train.epochs=3", out="longer")
    assert 0 < abs(after["body.part_0/kernel"] - KERNEL).max() < 0.01
    assert (after["body.bn/moving_variance"] != TENSORS["bn.running_var"]).all()


@pytest.mark.parametrize("config", ["net.yaml", "run/config.yaml"])
def test_resuming_needs_no_file(cli, config):
    overrides = ["model.body.trainable={from_epoch: 2}", "train.ema=0.9"]
    fit(cli, *overrides, "train.epochs=3", out="unbroken")
    fit(cli, *overrides)
    Path("w.safetensors").unlink()
    cli("fit", config, "train.epochs=3", "--out", "run", "--resume")
    assert_same_run(Path("run"), Path("unbroken"))
    cli("eval", "run")


@pytest.mark.slow
def test_resuming_keeps_the_stock_that_the_run_began_with(cli, monkeypatch):
    model = "model=[fast_bn_cnn, flatten, dense: $outputs]"
    fit(cli, model, "train.epochs=2", out="unbroken")
    fit(cli, model)
    edited = stock.Stock("fast_bn_cnn", Block.parse(["relu"]), "", {})
    monkeypatch.setitem(stock._all(), "fastbncnn", edited)
    fit(cli, "train.epochs=2", "--resume")
    assert_same_run(Path("run"), Path("unbroken"))


def test_the_path_is_relative_to_the_config_and_may_be_a_folder(cli):
    Path("project/models/mine").mkdir(parents=True)
    shutil.move("w.safetensors", "project/models/mine/model.safetensors")
    shutil.move("data.npz", "project")
    Path("project/net.yaml").write_text(CONFIG.replace("w.safetensors", "models/mine"))
    cli("fit", "project/net.yaml", "--out", "run")
    assert str(Path("project/models/mine").absolute()) in Path("run/config.yaml").read_text()


def as_bfloat16(path):
    header, data = {}, b""
    for name, tensor in TENSORS.items():
        raw = (tensor.view("u4") >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name], data = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}, data + raw
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


@pytest.mark.parametrize(
    "write",
    [
        as_bfloat16,
        lambda path: save_file({name: each.astype("f2") for name, each in TENSORS.items()}, path),
        lambda path: save_file({f"module.{name}": each for name, each in TENSORS.items()}, path),
        lambda path: save_file({name: each for name, each in TENSORS.items() if "fc" not in name}, path),
    ],
    ids=["bfloat16", "float16", "wrapped", "headless"],
)
def test_other_forms_of_the_file(cli, write):
    write("w.safetensors")
    assert (fit(cli)["body.part_0/kernel"] == KERNEL).all()


@pytest.mark.parametrize("command", ["check", "fit"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn.bias": None}, "1 missing: bn.bias"),
        ({"part.0.weight": KERNEL.copy()}, "part.0.weight is (2, 3, 3, 4), not (4, 3, 2, 3)"),
        ({"part.1.weight": np.ones(2), "fcx": np.ones(2)}, "2 for no layer: fcx, part.1.weight"),
        ({"bn.weight": np.full(4, np.nan)}, "1 not finite: bn.weight"),
        ({"bn.running_var": -np.ones(4)}, "1 negative: bn.running_var"),
        ({"bn.weight": np.ones(4, "i1")}, "expected bn.weight as floats of 16 to 64 bits, found I8"),
    ],
)
def test_every_tensor_is_accounted_for(cli, command, change, message):
    save_file({name: each for name, each in (TENSORS | change).items() if each is not None}, "w.safetensors")
    assert "net.yaml:7: model[0] small.weights: " in cli(command, "net.yaml", status=2).err
    assert message in cli.err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (None, "cut short"),
        (b"\xff" * 64, "another kind of file"),
        (b"PK\x03\x04" + bytes(64), "such as PyTorch's .pth"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "a web page"),
    ],
)
def test_another_kind_of_file(cli, content, message):
    file = Path("w.safetensors")
    file.write_bytes(file.read_bytes()[:-9] if content is None else content)
    assert message in cli("fit", "net.yaml", status=2).err


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("resnet18: imagenet", "such as timm/resnet18.a1_in1k, found no file"),
        ("resnet18: models/absent.safetensors", "found no file"),
        ("resnet50: {weights: true}", "such as timm/resnet50.a1_in1k, found true"),
        ("resnet18: {pretrained: true}", "Did you mean 'weights'?"),
        ("vit: {weights: w.safetensors}", "The stock resnet18, resnet34, resnet50 take 'weights'"),
        ("resnet18: net.onnx", "Write '- onnx: {path: net.onnx}'"),
        (
            "dense: {units: 2, use_bias: false, bias_initializer: ones}",
            "model[0] dense.bias_initializer: with",
        ),
        ("resnet18: w.safetensors", "100 missing: conv1.weight, bn1.weight"),
    ],
)
def test_other_mistakes(cli, layer, message):
    assert message in cli("check", "net.yaml", f"model.0={{{layer}}}", status=2).err


@pytest.fixture
def local_hub(monkeypatch, tmp_path):
    files = {"model.safetensors": Path("w.safetensors").read_bytes(), "config.json": SETTINGS.encode()}
    with serving(files, monkeypatch, tmp_path) as asked:
        yield asked


def test_by_name_only_fit_downloads_and_only_once(cli, local_hub):
    assert "has not been checked" in cli("check", "net.yaml", "model.body.weights=us/small").err
    assert not local_hub
    assert (fit(cli, "model.body.weights=us/small")["body.part_0/kernel"] == KERNEL).all()
    assert read_checkpoint(Path("run/last.h5")).schema.transforms["input"][-1].std == (0.25, 0.25, 0.25)
    local_hub.clear()
    fit(cli, "model.body.weights=us/small", out="again")
    assert "100 missing" in cli("check", "net.yaml", "model.0={resnet18: us/small}", status=2).err
    assert not local_hub


def test_asking_whether_a_name_can_be_had(local_hub, monkeypatch):
    assert CAN_FETCH("us/small")
    assert not CAN_FETCH("us/smal")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert not CAN_FETCH("us/small")


def test_a_name_that_cannot_be_had(cli, local_hub, monkeypatch):
    words = "fit", "net.yaml", "model.body.weights=us/smal"
    assert "under the name 'us/smal'. Check the spelling" in cli(*words, status=2).err
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert (
        "cannot download us/smal: the Hub cannot be reached, since HF_HUB_OFFLINE"
        in cli(*words, status=1).err
    )
