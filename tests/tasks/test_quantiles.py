"""Prediction intervals, from the config to the predictions."""

from pathlib import Path

import numpy as np
import pytest

CONFIG = """\
data:
  source:
    table: {path: rows.csv, target: [y, z]}
  batch_size: 100
model: [dense: $outputs]
loss: quantile
optimizer: {adam: 0.05}
scheduler: linear
train: {epochs: 15}
"""


@pytest.fixture
def table(cli):
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    rows = np.stack([x, 100 + 3 * x + noise, -x + 0.1 * noise], 1)
    np.savetxt("rows.csv", rows, "%.4f", ",", header="x,y,z", comments="")
    Path("q.yaml").write_text(CONFIG)
    return rows


def test_intervals_have_the_width_of_the_noise_and_metrics_see_the_median(cli, table):
    result = cli.json("fit", "q.yaml", "--out", "run")
    assert result["best"]["val_loss"] < result["baseline"]["metrics"]["val_loss"] * 1.2
    assert "found below it" in Path("run/report.html").read_text(encoding="utf-8")
    rows = cli.rows("predict", "run", "rows.csv")
    assert list(rows[0]) == ["input", "y", "y_p10", "y_p90", "z", "z_p10", "z_p90", "note"]
    low, median, high = (
        np.array([[float(row[name + mark]) for name in "yz"] for row in rows])
        for mark in ("_p10", "", "_p90")
    )
    assert (high - low).mean(0) == pytest.approx([2.563, 0.2563], rel=0.2)
    metrics, true = cli.json("eval", "run", "--data", "rows.csv")["metrics"], table[:, 1:]
    assert metrics["coverage"] == pytest.approx(((low <= true) & (true <= high)).mean(), abs=2e-3)
    assert metrics["mae"] == pytest.approx(abs(median - true).mean(), rel=1e-3)
    cli("export", "run")


def test_the_quantiles_of_an_untrained_model_do_not_cross(cli, table):
    cli("fit", "q.yaml", "train.max_steps=1", "--out", "run")
    rows = cli.rows("predict", "run", "rows.csv")
    assert all(float(row["y_p10"]) <= float(row["y"]) <= float(row["y_p90"]) for row in rows)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loss={quantile: [0.1, 0.9]}"], "expected 0.5 among them"),
        (["loss=mse", "metrics=[coverage]"], "it needs prediction intervals"),
        (["loss=mse", "data.task=quantile_regression"], "trains with the loss 'quantile'"),
    ],
)
def test_mistakes(cli, table, overrides, message):
    assert message in cli("check", "q.yaml", *overrides, status=2).err
