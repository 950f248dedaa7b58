"""The linear baseline, row weights and `explain`, on a table whose answers are known."""

from pathlib import Path

import numpy as np
import pytest

from cltrain.experiment.config import load_experiment
from cltrain.tasks.linear import logistic
from cltrain.training.plan import plan_run

CONFIG = """\
data:
  source:
    table: {path: t.csv, target: y}
  batch_size: 50
  validation: 0.5
model: [dense: $outputs]
optimizer: {adam: 0.1}
scheduler: linear
train: {epochs: 12}
"""


def write(path="t.csv", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    Path("c.yaml").write_text(CONFIG)


@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_regression_matches_scikit_learn(classes):
    from sklearn.linear_model import LogisticRegression

    random = np.random.default_rng(classes)
    x = random.normal(size=(300, 6))
    labels = (x[:, :classes] * 4 + random.gumbel(size=(300, classes))).argmax(1)
    shares, link = (labels[:, None], "sigmoid") if classes == 2 else (np.eye(4)[labels], "softmax")
    found = logistic(np.column_stack([x, np.ones(300)]), shares, link)
    assert pytest.approx(LogisticRegression(tol=1e-8).fit(x, labels).coef_, abs=0.03) == found[:-1].T


def test_with_folds_the_baselines_are_out_of_fold(cli):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    *x, y = np.random.default_rng(0).normal(size=(21, 60)).round(4)
    write(**{f"x{n}": each for n, each in enumerate(x)}, y=y)
    result = cli.json("fit", "c.yaml", "data.validation={folds: 3}", "train.epochs=1")
    data = plan_run(load_experiment(Path("c.yaml"), ["data.validation={folds: 3}"])).dataset
    folds = data.division.folds
    linear = cross_val_predict(Ridge(), data.splits["train"].inputs["columns"], y, cv=PredefinedSplit(folds))
    constant = np.array([y[folds != each].mean() for each in folds])
    assert "linear" in result["baseline"]["name"]
    for name, predicted in {"baseline": linear, "constant": constant}.items():
        assert result[name]["metrics"]["val_mae"] == pytest.approx(abs(predicted - y).mean(), rel=1e-3)


def test_row_weights_decide_what_is_learned_and_measured(cli):
    x, is_heavy = np.random.default_rng(0).normal(size=400).round(4), np.arange(400) % 2
    y, weights = x + 10 * is_heavy, 1 + 8 * is_heavy
    write(x=x, w=weights, y=y)
    result = cli.json("fit", "c.yaml", "data.weight=w", "--out", "run")
    assert result["constant"]["metrics"]["val_rmse"] == pytest.approx(10**0.5, rel=0.15)
    assert result["baseline"]["metrics"]["val_rmse"] == pytest.approx(result["best"]["val_rmse"], rel=0.03)
    write("new.csv", x=x, y=y)
    errors = np.array([float(row["y"]) for row in cli.rows("predict", "run", "new.csv")]) - y
    assert (errors + y - x).mean() == pytest.approx(9, abs=0.5)
    for file, own in {"t.csv": weights, "new.csv": None}.items():
        found = cli.json("eval", "run", "--data", file)["metrics"]["mae"]
        assert found == pytest.approx(np.average(abs(errors), weights=own), rel=1e-4)


def test_auc_is_weighted(cli, sklearn):
    x, noise, weights = np.random.default_rng(0).random((3, 100)).round(4)
    write(x=x, w=weights, y=(y := (x > noise).astype(int)))
    cli("fit", "c.yaml", "data.weight=w", "--out", "run")
    found = cli.json("eval", "run", "--data", "t.csv")["metrics"]["auc"]
    assert found == pytest.approx(sklearn.metrics.roc_auc_score(y, x, sample_weight=weights), rel=1e-5)


@pytest.mark.parametrize(
    ("cell", "column", "message"),
    [
        ("-1", "w", "t.csv:21: expected a weight of 0 or more in 'w', found '-1'"),
        ("", "w", "found an empty cell"),
        ("1", "y", "'y' is a target"),
        ("1", "weight", "weight"),
    ],
)
def test_bad_weights_are_refused(cli, cell, column, message):
    write(x=np.arange(20) % 7 / 2, w=[1.5] * 19 + [cell], y=np.arange(20) / 3)
    assert message in " ".join(cli("check", "c.yaml", f"data.weight={column}", status=2).err.split())


@pytest.mark.parametrize("stream", ["false", "true"])
def test_explain_gives_the_rise_in_loss_of_each_column(cli, stream):
    random = np.random.default_rng(0)
    strong, idle = random.normal(size=(2, 400)).round(4)
    colours, towns = random.integers(2, size=400), random.integers(20, size=400)
    y = 2 * strong + 2 * colours + 3 * (towns % 2)
    write(
        colour=np.array(["red", "blue"])[colours],
        idle=idle,
        town=[f"town {chr(97 + n)}" for n in towns],
        strong=strong,
        y=y,
    )
    cli("fit", "c.yaml", f"data.stream={stream}", "--out", "run")
    found = cli.json("explain", "run", "--device", "numpy")["importance"]
    # Shuffling a term adds twice its variance to the squared error, which the loss standardises.
    expected = {"strong": 8, "town": 4.5, "colour": 2, "idle": 0}
    assert list(found) == list(expected)
    assert np.array([*found.values()]) * y.var() == pytest.approx([*expected.values()], rel=0.25, abs=0.05)
    assert "Importance of the columns" in Path("run/report.html").read_text(encoding="utf-8")
