"""`train.init_from`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from tests.training.runs import assert_same_run

CONFIG = """\
data: {source: {arrays: old.npz}, batch_size: 8, validation: 0.25, transforms: [to_float, normalize]}
model:
  - conv2d: {filters: 4, kernel_size: 3, name: conv}
  - batch_norm
  - global_avg_pool
  - dense: $outputs
train: {epochs: 1}
"""
FROM, STILL, NEW = "train.init_from=old", "optimizer.lr=0", "data.source.path=new.npz"
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 5, 5, 3), np.uint8)


@pytest.fixture
def old(cli):
    Path("net.yaml").write_text(CONFIG)
    np.savez("old.npz", x=PIXELS, y=np.arange(24) % 2)
    return fit(cli, "seed=5", out="old")


def fit(cli, *overrides, out="new"):
    cli("fit", "net.yaml", *overrides, "--out", out)
    return read_checkpoint(Path(out, "best.h5"))


def same(first, second):
    return [name for name, array in first.weights.items() if np.array_equal(array, second.weights.get(name))]


@pytest.mark.parametrize("more", [(), ("train.ema=0.9",), ("data.transforms=null",)])
def test_the_same_model_predicts_the_same_though_its_data_is_darker(cli, old, more):
    np.savez("new.npz", x=PIXELS // 3, y=np.arange(24) % 2)
    fit(cli, FROM, STILL, NEW, "model.1.trainable=false", *more)
    assert "warning" not in cli.err.lower()
    before, after = (cltrain.load(run, device="numpy").predict(PIXELS) for run in ("old", "new"))
    assert (before == after).all()


@pytest.mark.parametrize("labels", [np.arange(24) % 3, np.array(["cat", "dog"] * 12)], ids=["more", "other"])
def test_other_classes_get_a_new_head(cli, old, labels):
    np.savez("new.npz", x=PIXELS[:, ::-1], y=labels)
    new = fit(cli, FROM, STILL, NEW, "model.1.trainable=false")
    assert same(old, new) == [name for name in old.weights if not name.startswith("dense")]
    assert "Its head, dense_1, is left behind" in cli.err and not new.weights["dense_1/kernel"].any()
    assert "warning" not in cli.err.lower()


def test_a_model_of_colour_images_takes_grey_ones(cli, old):
    np.savez("new.npz", x=PIXELS[..., :1], y=np.arange(24) % 2)
    fit(cli, FROM, STILL, NEW, "model.1.trainable=false")
    before = cltrain.load("old", device="numpy").predict(PIXELS[..., :1].repeat(3, -1))
    np.testing.assert_allclose(cltrain.load("new", device="numpy").predict(PIXELS[..., :1]), before, 1e-5)


def test_what_finds_no_partner_is_named(cli, old):
    cli("check", "net.yaml", FROM, "model.conv.name=first")
    assert "it lacks these, which start afresh: first/kernel, first/bias." in cli.err
    assert "no layer here takes its conv/bias, conv/kernel." in cli.err
    assert "learned with other ones" in cli("check", "net.yaml", FROM, "data.transforms=[to_float]").err


@pytest.mark.parametrize("command", ["check", "fit"])
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.conv.kernel_size=2", "conv/kernel is (3, 3, 3, 4) there and (2, 2, 3, 4) here"),
        ("model=[flatten, dense: $outputs]", "no weights match"),
        ("train.init_from=absent", "found nothing there"),
        ("train.init_from=old.npz", "old.npz"),
    ],
)
def test_mistakes(cli, old, command, override, message):
    assert "train.init_from: " in cli(command, "net.yaml", FROM, override, status=2).err
    assert message in cli.err


@pytest.mark.parametrize("config", ["net.yaml", "new/config.yaml"])
def test_resuming_needs_no_file(cli, old, config):
    np.savez("new.npz", x=PIXELS // 3, y=np.arange(24) % 3)
    fit(cli, FROM, NEW, "train.ema=0.9", "train.epochs=3", out="unbroken")
    fit(cli, FROM, NEW, "train.ema=0.9")
    shutil.rmtree("old")
    cli("fit", config, "train.epochs=3", "--out", "new", "--resume")
    assert_same_run(Path("new"), Path("unbroken"))


@pytest.mark.parametrize(
    ("source", "model"),
    [
        ("table: {path: old.csv, target: y, ignore: [words]}", "[dense: 4, dense: $outputs]"),
        (
            "text: {path: old.csv, target: y, column: words}",
            "[embedding: 4, global_avg_pool, dense: $outputs]",
        ),
    ],
    ids=["table", "text"],
)
def test_columns_and_words_keep_their_meaning(cli, source, model):
    for name, kinds, shift in (("old", "abc", 0), ("new", "cd", 50)):
        rows = [
            f"{n % 7 + shift}.5,{kinds[n % len(kinds)]},{kinds} {kinds[-1]},{n // 3 % 2}" for n in range(24)
        ]
        Path(f"{name}.csv").write_text("\n".join(["size,kind,words,y", *rows]))
    Path("net.yaml").write_text(f"data: {{source: {{{source}}}}}\nmodel: {model}\ntrain: {{epochs: 1}}")
    fit(cli, out="old")
    fit(cli, FROM, STILL, "data.source.path=new.csv")
    before, after = (cltrain.load(run, device="numpy").predict(Path("old.csv")) for run in ("old", "new"))
    assert (before == after).all()
    shutil.rmtree("old")
    resumed = fit(cli, "train.epochs=2", "--resume")
    assert resumed.schema.features == read_checkpoint(Path("new/last.h5")).schema.features
    cli("eval", "new")
