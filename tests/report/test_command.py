"""When a report is written, where, and what happens when it cannot be."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.engine.reference.device import NumpyState
from cltrain.errors import RunError
from cltrain.report import reporter, single
from cltrain.report.comparison import differences
from cltrain.report.page import number
from cltrain.training import loop
from tests.report import kinds
from tests.report.kinds import DENSE, MARKUP, Page, arrays
from tests.tiny import fit as tiny_fit
from tests.tiny import tiny, write_tiny
from tests.training.runs import InterruptAt, contents

NUMPY = ("--device", "numpy")


def fit(*overrides, out="run"):
    return cltrain.fit(write_tiny("."), overrides, out=out)


def test_fit_shows_the_best_epoch_as_the_command_does(cli, device_choice):
    result = fit("train.epochs=6", "optimizer.lr=0.1", "train.ema=0.5", "amp=off", f"device={device_choice}")
    best = read_checkpoint(Path("run/best.h5")).training.record.history[-1]
    assert best.epoch < 6
    page = Page("run")
    assert f"|loss|{number(best.metrics['val_loss'])}|" in page.pieces
    assert f"from epoch {best.epoch}," in page.text
    assert f"validation {number(result.metrics['val_loss'])} at 6" in page.texts["curves"]
    before = contents(result.run)
    (result.run / "report.html").unlink()
    assert cli.json("report", "run", "--device", device_choice)["report"] == str(Path("run/report.html"))
    assert contents(result.run) == before


def test_after_fit_nothing_is_compiled_and_the_checkpoints_are_the_same(monkeypatch):
    compiled, original = [], NumpyState.compile
    monkeypatch.setattr(NumpyState, "compile", lambda *given: compiled.append(1) or original(*given))
    tiny_fit(tiny(), Path("plain"))
    without = len(compiled)
    fit()
    assert len(compiled) == 2 * without
    assert "worst-mistakes" in Page("run").texts
    assert contents(Path("plain")).items() < contents(Path("run")).items()


def test_the_newest_run_another_split_and_a_checkpoint(cli):
    cli("fit", write_tiny("."))
    assert f"Its report is {Path('runs/tiny-1/report.html')}" in cli.out
    assert "tiny-1" in cli("report", "--split", "train", "-o", "t.html", *NUMPY).err
    assert "80 training samples" in Page("t.html").text
    cli("report", "runs/tiny-1/last.h5", *NUMPY)
    assert "last.h5, from epoch 3," in Page("runs/tiny-1/last.html").text
    cli("export", "-o", "model.h5")("report", "model.h5", *NUMPY)
    assert "No epoch is on record" in Page("model.html").texts["curves"]


def test_without_validation_it_says_that_the_model_knows_the_samples():
    page = Page(fit("data.validation=0", "train.epochs=1").run)
    assert "100 training samples" in page.text
    assert "trained on these samples" in page.text
    assert "validation" not in page.texts["curves"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("loss", ["cross_entropy", "mse", "triplet"])
def test_outputs_that_are_not_finite(loss):
    x = np.random.default_rng(0).normal(size=(40, 4))
    y = x[:, 0] if loss == "mse" else (x[:, 0] > 0).astype(int)
    broken = x.copy()
    broken[3] = 3e38
    model = "[dense: 64, dense: 64, layer_norm, dense: $outputs]"
    page = Page(arrays(model, f"loss={loss}", x_train=x, y_train=y, x_val=broken, y_val=y))
    assert "NaN" in page.texts["top"]
    assert "No samples" not in page.text
    assert "not finite" in page.texts["curves"]


def test_when_the_data_has_moved_the_earlier_report_is_kept(cli):
    run = kinds.prices()
    earlier = contents(run)["report.html"]
    Path("t.csv").rename("moved.csv")
    assert "t.csv" in cli("report", run, *NUMPY).err
    page = Page(run / "report-without-samples.html")
    assert list(page.texts) == ["top", "curves", "layers", "config"]
    assert "val_rmse" in page.texts["top"]
    assert contents(run)["report.html"] == earlier
    assert "t.csv" in cli("report", run, "--split", "train", status=2).err


def test_other_data_gets_a_page_of_its_own(cli):
    run = kinds.photos()
    earlier = contents(run)["report.html"]
    Path("photos").rename("moved")
    cli("report", run, "--data", "moved/val", *NUMPY)
    page = Page(run / "report-val.html")
    assert page.rows["confusion-matrix"] == Page(run).rows["confusion-matrix"]
    assert page.pictures("worst-mistakes")[0]["alt"].endswith("stray.png")
    assert contents(run)["report.html"] == earlier


def test_the_rows_of_another_table_are_quoted(cli):
    run = kinds.prices()
    kinds.write_table([["price", MARKUP, "size"], ["", "no target", 1], [1, "near", 0], [900, "far", 0]])
    cli("report", run, "--data", "t.csv", *NUMPY)
    assert Page(run / "report-t.html").rows["worst-mistakes"][1][2:] == ["0", "far", "t.csv:4"]


def test_an_imported_model_shows_no_config(cli):
    x = np.random.default_rng(0).normal(size=(40, 4))
    arrays(DENSE, x=x, y=(x[:, 0] > 0).astype(int))
    cli("export", "run", "-o", "m.onnx")("report", "m.onnx", "--data", "d.npz", *NUMPY)
    assert {"confusion-matrix", "config"} & set(Page("m-d.html").texts) == {"confusion-matrix"}


def test_data_that_has_changed_is_noted_on_the_page(cli):
    run, table = kinds.prices(), Path("t.csv")
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-5]))
    assert "has changed" in cli("report", run, *NUMPY).err
    assert "has changed since training" in Page(run).texts["top"]


def fail(*_):
    raise RunError("no room")


def test_a_failure_among_the_samples_leaves_the_curves(cli, monkeypatch):
    monkeypatch.setattr(single, "_output_sections", fail)
    assert "no room" in cli("fit", write_tiny("."), "--out", "run").err
    assert "curves" in Page("run").texts


def test_a_report_that_cannot_be_written_is_only_a_warning(cli, monkeypatch):
    monkeypatch.setattr(reporter, "write_page", fail)
    assert "The run is intact" in cli("fit", write_tiny("."), "--out", "run").err
    assert "Its report" not in cli.out
    assert sorted(contents(Path("run"))) == ["best.h5", "config.yaml", "last.h5", "metrics.csv"]


def test_ctrl_c_during_the_report_still_says_where_the_run_is(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(reporter, "_page", interrupt)
    said = cli("fit", write_tiny("."), "--out", "run", status=130).out
    assert "after 15 steps, which are saved" in said and "--resume" in said


def test_an_interrupted_run_waits_for_no_report_and_a_resumed_one_gets_it(cli, monkeypatch):
    class Interrupted(InterruptAt, reporter.Reporter):
        pass

    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    assert tiny_fit(tiny(), Path("run"), listener=Interrupted(7)).signal == signal.SIGINT
    assert not Path("run/report.html").exists()
    cli("report", "run/last.h5", *NUMPY)
    assert "from step 7," in Page("run/last.html").text
    cli("fit", write_tiny("."), "--out", "run", "--resume")
    assert "3 epochs, 15 steps" in Page("run").text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no trained run"),
        ("run absent", "absent: expected a run folder"),
        ("run -o run/best.h5", "expected the name of an .html file"),
        ("run -o absent/a.html", "does not exist"),
        ("run --split tset", "Did you mean 'test'"),
        ("run --split test", "has no test split"),
        ("run run --split train", "has no --split"),
        ("run --split train --data x.npz", "Keep one"),
        ("run --data x.npz", "found nothing there"),
        ("run run", "would be lost"),
    ],
)
def test_mistakes(cli, words, message):
    fit("train.epochs=1")
    Path("comparison.html").write_text("<p>Mine")
    assert message in cli("report", *words.split(), *NUMPY, status=2).err
    assert Path("comparison.html").read_text() == "<p>Mine"


def test_runs_are_compared(cli):
    fit(out="a")
    fit("optimizer.lr=0.1", "model.0.units=4", "train.epochs=2", out="b&c")
    cli("report", "a", "b&c")
    page = Page("comparison.html")
    assert page.rows["how-the-configs-differ"] == [
        ["setting", "a", "b&c"],
        ["model.0.dense.units", "8", "4"],
        ["optimizer.adamw.lr", "0.01", "0.1"],
        ["train.epochs", "3", "2"],
    ]
    losses = [read_checkpoint(Path(run, "best.h5")).training.record.best_score for run in ("a", "b&c")]
    assert [row[1] for row in page.rows["top"]] == ["val_loss", *map(number, losses)]
    assert f'<b class="good">{number(min(losses))}</b>' in Path("comparison.html").read_text("utf-8")


def test_runs_on_other_samples_are_not_ranked(cli):
    kinds.prices()
    kinds.train("{table: {path: t.csv, target: price}}", DENSE, f"data.source.ignore=['{MARKUP}']", out="b")
    cli("report", "run", "b")
    page = Page("comparison.html")
    assert "none is ranked" in page.text
    assert not [each for *_, each in page.elements if each.get("class") == "good"]
    assert ["data.source.table.ignore", "[]", MARKUP] in page.rows["how-the-configs-differ"]


def test_different_losses_of_one_of_several_outputs_are_not_ranked(cli):
    kinds.listings()
    cltrain.fit("a.yaml", ["outputs={price: {loss: l1}}"], out="b")
    cli("report", "run", "b")
    header, *rows = Page("comparison.html").rows["top"]
    best = re.findall(r'<b class="good">(.*?)</b>', Path("comparison.html").read_text("utf-8"))
    assert {row[header.index("val_price_rmse")] for row in rows} & set(best)
    assert not {row[header.index("val_price_loss")] for row in rows} & set(best)


def test_differences_go_as_deep_as_all_configs_match():
    first = {"optimizer": {"sgd": {"lr": 1}}, "model": ["relu", {"dense": 2}], "data": {"a": 1}}
    second = {"optimizer": {"adam": {"lr": 1}}, "model": [{"dense": 2}], "data": {"a": 1, "b": 2}}
    assert dict(differences([first, second])) == {
        "optimizer": [first["optimizer"], second["optimizer"]],
        "model": [first["model"], second["model"]],
        "data.b": [None, 2],
    }
