"""The task, the feature and the source of docs/extending.md, as an installed plug-in."""

import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import cltrain
from cltrain.spec.component import all_components
from cltrain.spec.plugins import load_plugins
from tests.docs.pages import ROOT, blocks, read
from tests.sales import write_table

BLOCKS = blocks(read(ROOT / "docs/extending.md"))
CODE = "\n".join(each.text for each in BLOCKS if each.language == "python")
[CONFIG] = (each.text for each in BLOCKS if each.language == "yaml")


@pytest.fixture
def installed(cli, tmp_path, monkeypatch):
    """Only its entry point makes it known."""
    (about := tmp_path / "site/cltrain_bikes-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: cltrain-bikes\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[cltrain.plugins]\nbikes = cltrain_bikes\n")
    (about.parent / "cltrain_bikes.py").write_text(CODE, encoding="utf-8")
    monkeypatch.syspath_prepend(about.parent)
    load_plugins.cache_clear()
    Path("bikes.yaml").write_text(CONFIG)
    yield
    del sys.modules["cltrain_bikes"]
    for each in all_components():
        if each.__module__ == "cltrain_bikes":
            each.unregister()


def rate(hours):
    return np.exp(1 + 1.5 * np.cos(hours * 2 * np.pi / 24))


def rentals():
    random = np.random.default_rng(0)
    hours, winds = random.uniform(0, 24, 600).round(2), random.uniform(0, 9, 600).round(1)
    rows = [
        {
            "hour": hour,
            "wind": wind,
            "bikes": random.poisson(rate(hour)),
            "day": ["work", "rest"][int(wind > 4)],
        }
        for hour, wind in zip(hours, winds, strict=True)
    ]
    write_table("rentals.csv", rows)


def test_it_uses_only_public_names():
    assert set(re.findall(r"^(?:from|import) (cltrain\S*)", CODE, re.MULTILINE)) == {
        "cltrain",
        "cltrain.engine",
    }
    assert set(re.findall(r"cltrain\.(\w+)", CODE)) <= {"engine", *cltrain.__all__}


@pytest.mark.usefixtures("installed")
def test_the_task_and_the_feature_go_through_fit_predict_the_report_and_export(cli):
    rentals()
    metrics = cli.json("fit", "bikes.yaml", "data.source.ignore=day", "--out", "run")["metrics"]
    assert list(metrics) == ["loss", "mae", "val_loss", "val_mae"] and "warning" not in cli.err
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "Zero counts" in page and "observed" in page and "always expects the mean count" in page

    Path("rentals.csv").unlink()  # What the feature learned is in the checkpoint.
    hours = np.array([0, 24, 6, 12, np.nan], np.float32)
    write_table("new.csv", [{"hour": hour, "wind": 4} for hour in hours])
    rows = cli.rows("predict", "run", "new.csv")
    assert list(rows[0]) == ["input", "prediction", "chance_of_none", "note"]
    expected = np.array([row["prediction"] for row in rows], float)
    np.testing.assert_allclose(expected, rate(np.nan_to_num(hours, nan=12)), rtol=0.3)
    assert expected[0] == pytest.approx(expected[1], abs=1e-3)

    session = onnxruntime.InferenceSession(cli.json("export", "run")["file"])
    [found] = session.run(["output"], {"hour": hours, "wind": np.full(5, 4, np.float32)})
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-3)


@pytest.mark.usefixtures("installed")
def test_the_task_serves_one_of_several_targets(cli):
    rentals()
    heads = (f"dense: {{units: $outputs, input: shared, target: {name}}}" for name in ("bikes", "day"))
    overrides = [
        f"model=[dense: {{units: 8, name: shared}}, {', '.join(heads)}]",
        "data.source.target=[bikes, day]",
        "data.task=null",
        "outputs={bikes: {task: counts}}",
        "train.epochs=1",
    ]
    assert "val_bikes_mae" in cli.json("fit", "bikes.yaml", *overrides, "--out", "run")["metrics"]
    assert "Zero counts" in Path("run/report.html").read_text(encoding="utf-8")
    header = cli("predict", "run", "rentals.csv").out.splitlines()[0]
    assert header == "input,bikes,bikes_chance_of_none,day,day_probability,note"


@pytest.mark.usefixtures("installed")
def test_init_takes_them_by_name(cli):
    rentals()
    cli("init", "rentals.csv", "--target", "bikes", "--task", "counts", "--set", "columns.hour=cyclic")
    assert cli.json("check", "rentals.yaml")["data"]["table"]["columns"][0]["shape"] == [2]
    assert "counts, of 1 number" in cli.err


@pytest.mark.usefixtures("installed")
def test_a_feature_whose_export_differs_from_its_encoding_is_refused(cli, monkeypatch):
    rentals()
    cli("fit", "bikes.yaml", "train.epochs=1")
    monkeypatch.setattr("cltrain_bikes.Cyclic.encode", lambda self, values: np.ones((len(values), 2)))
    assert "failed the check" in cli("export", status=1).err


@pytest.mark.usefixtures("installed")
def test_the_source_trains_and_its_model_takes_arrays(cli):
    cli("fit", "bikes.yaml", "data.source={rings: 300}", "data.task=null", "--out", "run")
    assert cli.json("eval", "run")["metrics"]["accuracy"] == 1
    np.save("points.npy", [[0, 1], [-2, 0]])
    assert [row["prediction"] for row in cli.rows("predict", "run", "points.npy")] == ["inner", "outer"]
