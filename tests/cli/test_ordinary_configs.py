"""Configs as people write them, from the file to the trained model."""

from pathlib import Path

import numpy as np
import pytest

import cltrain

CONFIG = """\
data:
  source: {table: {path: t.csv, target: y}}
  batch_size: 8
model:
  - dense: {units: 4}
  - dense: $outputs
optimizer:
  sgd: {lr: 1e-3}
train:
  epochs: 2
"""


@pytest.fixture(autouse=True)
def table(cli):
    rows = (f"{n % 3 + n / 100},{['yes', 'no', '010'][n % 3]}\n" for n in range(30))
    Path("t.csv").write_text("x,y\n" + "".join(rows))


def trained(cli, text, *overrides, encoding="utf-8"):
    Path("a.yaml").write_bytes(text.encode(encoding))
    return cltrain.load(cli.json("fit", "a.yaml", *overrides)["run"], device="numpy").loaded.checkpoint


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n")]
)
def test_any_editor_s_file_trains_the_same_model(cli, encoding, newline):
    found = trained(cli, CONFIG.replace("\n", newline), encoding=encoding)
    np.testing.assert_equal(found.weights, trained(cli, CONFIG.replace("1e-3", "0.001")).weights)


@pytest.mark.parametrize("name", ["yes", "no", "010"])
def test_a_class_is_named_as_typed(cli, name):
    saved = trained(cli, f"{CONFIG}loss: {{cross_entropy: {{ignore: {name}}}}}\n")
    assert set(saved.schema.describe().classes) == {"yes", "no", "010"}
    assert saved.config.loss[0].ignore == name


def test_all_mistakes_come_at_once_with_line_and_fix(cli):
    text = CONFIG.replace("lr:", "learnig_rate:").replace("dense: {units: 4}", "conv2d: {out_channels: 4}")
    Path("a.yaml").write_text(text + "  epochs: 3\n")
    cli("fit", "a.yaml", status=2)
    for line, fix in ((5, "'filters'"), (8, "Did you mean"), (11, "also on line 10")):
        assert any(each.startswith(f"a.yaml:{line}: ") and fix in each for each in cli.err.splitlines())


@pytest.mark.parametrize(("indent", "fix"), [("\t", "Use plain spaces"), (" ", "indent"), ("   ", "indent")])
def test_a_wrong_indent(cli, indent, fix):
    Path("a.yaml").write_text(CONFIG.replace("  batch_size", f"{indent}batch_size"))
    assert cli("fit", "a.yaml", status=2).err.startswith("a.yaml:3: ")
    assert fix in cli.err


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["optimizer.nesterov=true"], "momentum"),
        (["data.validation=0", "train.monitor=val_loss"], "validation"),
        (["optimizer.groups={conv2d_1: {lr: 0.1}}"], "conv2d_1"),
        (["data.augment=[random_flip]"], "augment"),
        (["model.0.use_bias=false", "model.0.bias_initializer=ones"], "bias_initializer"),
    ],
)
def test_an_option_that_another_makes_pointless_is_refused(cli, overrides, named):
    Path("a.yaml").write_text(CONFIG)
    assert named in cli("fit", "a.yaml", *overrides, status=2).err


def test_a_run_too_short_to_thaw_a_layer_says_so(cli):
    trained(cli, CONFIG, "model.0.trainable={from_epoch: 9}")
    assert "from epoch 9 stay frozen" in cli.err


def test_a_final_softmax_is_not_applied_twice(cli):
    with_softmax = trained(cli, CONFIG.replace("$outputs\n", "$outputs\n  - softmax\n"), "optimizer.lr=0.5")
    for name, weight in trained(cli, CONFIG, "optimizer.lr=0.5").weights.items():
        np.testing.assert_allclose(with_softmax.weights[name], weight, atol=1e-5)
