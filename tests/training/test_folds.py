"""Cross-validation and refits."""

from pathlib import Path

import numpy as np
import pytest

from cltrain.checkpoint.format import read_checkpoint
from cltrain.data.splits import FOLD, deal_folds
from cltrain.experiment.config import load_experiment
from cltrain.training.plan import plan_run

ROWS = 60
CONFIG = """\
data:
  source:
    table: {path: t.csv, target: y, ignore: [who, when]}
  batch_size: 16
  validation: {folds: 3}
model: [dense: $outputs]
optimizer: {sgd: 0.1}
train: {epochs: 3}
"""
REFIT = "data.validation={folds: null, share: 0.25, time: when, refit: true}"


def write(x, y, path="t.csv"):
    rows = np.column_stack([np.arange(len(y)) // 4, np.arange(len(y)), x, y])
    np.savetxt(path, rows, "%.4f", ",", header="who,when,a,b,y", comments="")


@pytest.fixture
def table(cli):
    x = np.random.default_rng(0).normal(size=(ROWS, 3)).round(4)
    write(x[:, :2], x @ [2, -1, 0.5])
    Path("c.yaml").write_text(CONFIG)
    return x[:, :2], (x @ [2, -1, 0.5]).round(4)


def planned(*overrides):
    return plan_run(load_experiment(Path("c.yaml"), overrides))


def weights(run, fold=1, file="last.h5"):
    stored, own = read_checkpoint(Path(run, file)).weights, f"fold{fold}/" * (fold > 1)
    return stored[f"dense_1/{own}kernel"], stored[f"dense_1/{own}bias"]


def test_metrics_are_out_of_fold_and_predictions_are_the_average(cli, table):
    (x, y), best = table, cli.json("fit", "c.yaml", "--out", "run")["best"]
    folds, scaled = planned().dataset.division.folds, (x - x.mean(0)) / x.std(0)
    own = [weights("run", n, "best.h5") for n in (1, 2, 3)]
    each = np.array([(scaled @ kernel + bias)[:, 0] for kernel, bias in own]) * y.std() + y.mean()
    expected = np.sqrt(np.mean((each[folds, np.arange(ROWS)] - y) ** 2))
    assert best["val_rmse"] == pytest.approx(expected, rel=1e-4)
    assert cli.json("eval", "run")["metrics"]["rmse"] == pytest.approx(expected, rel=1e-4)
    predicted = [float(row["y"]) for row in cli.rows("predict", "run", "t.csv")]
    assert predicted == pytest.approx(each.mean(0), abs=1e-4)
    cli("export", "run")  # It compares the file with the model.

    order = np.random.default_rng(1).permutation(ROWS)
    write(np.vstack([x[order], x[:5] + 0.01]), np.append(y[order], y[:5]))
    assert cli.json("eval", "run")["metrics"]["rmse"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("overrides", [[], [REFIT], ["train.accumulate=2"], ["data.shuffle=false"]])
def test_a_copy_trains_on_all_rows_but_its_own_fold(table, overrides):
    plan = planned(*overrides)
    folds, copies = plan.dataset.division.folds, plan.dataset.holdout.copies
    taken = np.concatenate([plan.epochs.order(epoch) for epoch in range(20)]).reshape(-1, copies)
    for n in range(copies):
        own = np.flatnonzero(folds != n)
        assert set(taken[:, n]) == set(own[:32] if "data.shuffle=false" in overrides else own)
    assert np.array_equal(plan.dataset.splits["validation"].inputs[FOLD], folds[folds >= 0])


def test_a_held_out_row_changes_nothing_in_its_copy(cli, table):
    """Two targets of one fold change places, which leaves their mean and deviation as they were."""
    (x, y), model = table, "model=[dense: 4, batch_norm, dropout: 0.1, dense: $outputs]"
    cli("fit", "c.yaml", model, "--out", "before")
    pair = np.flatnonzero(planned().dataset.division.folds == 1)[:2]
    y[pair] = y[pair[::-1]]
    write(x, y)
    cli("fit", "c.yaml", model, "--out", "after")
    moved = [abs(weights("before", n)[0] - weights("after", n)[0]).max() for n in (1, 2, 3)]
    assert moved[1] < 1e-5 and min(moved[0], moved[2]) > 1e-3


@pytest.mark.parametrize(
    "change", ["seed=0", "loss=quantile", "model=[ensemble: 2, dense: 3, ensemble_head: $outputs]"]
)
def test_a_copy_that_has_learned_nothing_is_no_better_than_the_baseline(cli, table, change):
    """The mean of all rows would tell it on which side its own fold lies."""
    write(np.ones((ROWS, 2)), np.arange(ROWS) // 4 % 3 * 10.0 + np.arange(ROWS) / 7)
    overrides = "data.validation.group=who", "optimizer.lr=1e-9", "train.epochs=1", change
    folds, y = (
        planned(*overrides).dataset.division.folds,
        np.loadtxt("t.csv", delimiter=",", skiprows=1)[:, -1],
    )
    means = np.array([y[folds != n].mean() for n in range(3)])
    found = cli.json("fit", "c.yaml", *overrides)["best"]["val_rmse"]
    assert found == pytest.approx(np.sqrt(np.mean((means[folds] - y) ** 2)), rel=1e-4) != y.std()


def test_the_refit_is_the_model_that_a_plain_run_on_all_rows_gives(cli, table):
    common = "data.shuffle=false", "data.batch_size=15", "train.epochs=12"
    result = cli.json("fit", "c.yaml", REFIT, *common, "--out", "refit")
    cli("fit", "c.yaml", "data.validation=0", *common, "--out", "plain")
    refit, plain = (
        [float(x["y"]) for x in cli.rows("predict", f"{run}/last.h5", "t.csv")] for run in ("refit", "plain")
    )
    assert refit[:45] == pytest.approx(plain[:45], abs=0.04)  # Their scaling differs.
    evaluation = cli.json("eval", "refit")
    assert evaluation["samples"] == 15
    assert evaluation["metrics"]["rmse"] == pytest.approx(result["best"]["val_rmse"], rel=1e-5)
    assert read_checkpoint(Path("refit/best.h5")).schema.targets["output"].statistics.mean == pytest.approx(
        [table[1][:45].mean()], abs=1e-5
    )


def test_each_copy_gets_the_gradient_that_it_would_get_alone(cli, table):
    zeros, (x, y) = "model=[dense: {units: 1, kernel_initializer: zeros}]", table
    cli("fit", "c.yaml", zeros, "data.batch_size=40", "train.epochs=1", "--out", "run")
    own = planned().dataset.division.folds != 2
    x, y = ((x - x.mean(0)) / x.std(0))[own], ((y - y.mean()) / y.std())[own]
    assert weights("run", 3)[0][:, 0] == pytest.approx(0.1 * 2 * x.T @ (y - y.mean()) / 40, abs=1e-5)


@pytest.mark.parametrize("overrides", [[], [REFIT]])
def test_a_resumed_run_ends_with_the_same_bits(cli, table, overrides):
    cli("fit", "c.yaml", *overrides, "--out", "whole")
    cli("fit", "c.yaml", *overrides, "train.max_steps=3", "--out", "parts")
    cli("fit", "c.yaml", "train.max_steps=99", "--out", "parts", "--resume")
    assert np.array_equal(weights("whole", 2)[0], weights("parts", 2)[0])


def test_a_final_softmax_changes_no_loss(cli, table):
    write(table[0], table[1] > 0)
    losses = [
        cli.json("fit", "c.yaml", f"model=[ensemble: 2, ensemble_head: 2{end}]")["best"]["val_loss"]
        for end in ("", ", softmax")
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_groups_and_copies_stay_in_one_fold(table):
    x, y = table
    x[[10, 50]], y[[10, 50]] = x[[20, 21]], y[[20, 21]]
    write(x, y)
    folds = planned().dataset.division.folds
    assert folds[10] == folds[20] and folds[50] == folds[21]
    folds = planned("data.validation.group=who").dataset.division.folds
    assert not np.ptp(folds.reshape(-1, 4), axis=1).any() and folds[10] == folds[20] == folds[50]


@pytest.mark.parametrize("seed", range(5))
def test_folds_get_equal_shares_of_each_class(seed):
    strata = np.random.default_rng(seed).choice(3, 200, p=[0.7, 0.25, 0.05])
    folds = deal_folds(np.arange(200), strata, 5, seed)
    assert np.ptp(np.bincount(folds)) <= 1
    assert all(np.ptp(np.bincount(folds[strata == each], minlength=5)) <= 2 for each in range(3))


def test_rows_that_an_earlier_model_trained_on_are_in_no_fold(cli, table):
    cli("fit", "c.yaml", "data.validation=0.25", "--out", "earlier")
    assert len(planned("train.init_from=earlier").dataset.splits["validation"]) == 15


@pytest.mark.parametrize("overrides", [[], [REFIT]])
def test_training_on_from_a_run_with_folds_keeps_them(cli, table, overrides):
    cli("fit", "c.yaml", *overrides, "--out", "earlier")
    before, after = (planned(*overrides, *more) for more in ([], ["train.init_from=earlier", "seed=1"]))
    assert np.array_equal(after.dataset.division.folds, before.dataset.division.folds)
    assert np.array_equal(after.first_weights()["dense_1/fold2/kernel"], weights("earlier", 2, "best.h5")[0])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.validation.time=when", "folds would train on the future"),
        ("data.validation.share=0.2", "Remove 'share'"),
        (
            "data.validation={folds: 20, group: who}",
            "20 folds need as many values of 'who', and there are 15",
        ),
        ("optimizer={sgd: {groups: {dense_1/bias: {lr: 1}}}}", "Write its pattern as 'dense_1*/bias'"),
    ],
)
def test_mistakes(cli, table, override, message):
    assert message in " ".join(cli("check", "c.yaml", override, status=2).err.split())


def test_with_a_tolerance_the_last_epoch_near_the_best_is_kept(cli, table):
    result = cli.json(
        "fit", "c.yaml", "train.epochs=8", "optimizer.lr=0.4", "train.tolerance=0.2", "--out", "run"
    )
    losses = np.genfromtxt("run/metrics.csv", delimiter=",", names=True)["val_loss"]
    near = np.flatnonzero(losses <= 1.2 * losses.min())
    assert result["best_epoch"] == near[-1] + 1 and near[-1] != losses.argmin()
