"""Forecasts and labelled sequences, from `init` to `predict`."""

from calendar import month_name
from pathlib import Path

import numpy as np
import pytest

import cltrain
from tests.series.tables import SALES, configure, days, sales, write
from tests.serve.servers import serving


def with_future(rows, last_known):
    return [
        row | {"sales": "", "heat": "", "weather": ""} if row["day"] > last_known else row for row in rows
    ]


@pytest.mark.slow
def test_init_fit_predict_eval_and_report(cli):
    rows, last = sales(205), days(200)[-1]
    write(with_future(rows, last))
    cli("init", "sales.csv", "--target", "sales", "--horizon", 5)
    config = Path("sales.yaml").read_text(encoding="utf-8")
    assert all(
        line in config for line in ("time: day", "id: store", "known: promo", "season: 7", "task: forecast")
    )
    result = cli.json("fit", "sales.yaml", "train.epochs=12", "--out", "run")
    assert not result["warnings"]
    assert result["best"]["val_mae"] < 0.4 * result["baseline"]["metrics"]["val_mae"]

    found, true = cli.rows("predict", "run", "sales.csv"), [row for row in rows if row["day"] > last]
    assert list(found[0]) == ["store", "day", "sales", "sales_p10", "sales_p90"]
    assert [(x["store"], x["day"]) for x in found] == [(x["store"], x["day"]) for x in true]
    for row, actual in zip(found, true, strict=True):
        assert float(row["sales_p10"]) < float(row["sales"]) < float(row["sales_p90"])
        assert float(row["sales"]) == pytest.approx(actual["sales"], rel=0.15)

    # A backtest of the new rows gives the errors of that forecast, and of the week before.
    scores = cli.json("eval", "run", "--data", write(rows, "later.csv"))
    errors = [abs(float(row["sales"]) - actual["sales"]) for row, actual in zip(found, true, strict=True)]
    naive = [abs(row["sales"] - rows[i - 7]["sales"]) for i, row in enumerate(rows) if row["day"] > last]
    assert scores["metrics"]["mae"] == pytest.approx(np.mean(errors), rel=1e-3)
    assert scores["baseline"]["metrics"]["mae"] == pytest.approx(np.mean(naive), rel=1e-3)
    assert cli.json("eval", "run")["metrics"]["mae"] == pytest.approx(result["best"]["val_mae"], rel=1e-4)
    assert all(
        x in Path("run/report.html").read_text(encoding="utf-8")
        for x in ("Backtest", "seasonal naive", "p90")
    )

    cli("predict", "run", write(rows[:200], "past.csv"), status=2)
    assert "needs 'promo' for the 5 steps" in cli.err
    cli("export", "run")
    columns = {name: [row[name] for row in with_future(rows, last)] for name in rows[0]}
    forecasts = cltrain.load("run", device="numpy").predict(columns)
    np.testing.assert_allclose(forecasts[..., 1].ravel(), [float(row["sales"]) for row in found], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "overrides", "columns"),
    [
        ("[flatten, dense: $outputs]", ["loss=mse"], "sales heat"),
        (
            "[forecaster: {units: $outputs, layers: [gru: 3]}]",
            ["loss={quantile: [0.25, 0.5]}"],
            "sales sales_p25 heat heat_p25",
        ),
    ],
)
def test_other_models_and_losses_with_two_targets_and_gaps(cli, model, overrides, columns):
    write([row | {"heat": ""} if i % 9 == 4 else row for i, row in enumerate(sales(60))])
    config = configure("time: day, id: store, target: [sales, heat], horizon: 3", model)
    assert np.isfinite([*cli.json("fit", config, *overrides, "--out", "run")["best"].values()]).all()
    assert list(cli.rows("predict", "run", "sales.csv")[0]) == ["store", "day", *columns.split()]


def test_resuming_and_streaming_give_the_same_bits(cli):
    write(sales(60))
    config = configure()
    whole = cli.json("fit", config, "train.epochs=2", "data.stream=true", "--out", "whole")
    cli("fit", config, "--out", "run")
    assert (
        cli.json("fit", config, "train.epochs=2", "--out", "run", "--resume")["metrics"] == whole["metrics"]
    )


def test_a_server_gives_the_rows_of_predict(cli):
    rows = with_future(sales(65), days(60)[-1])
    write(rows)
    cli("fit", configure(), "--out", "run")
    with serving(Path("run")) as client:
        answer = client.post("/predict", json={"rows": rows})
    expected = cli.json("predict", "run", "sales.csv")["predictions"]
    for found, row in zip(answer.json()["predictions"], expected, strict=True):
        assert found == {k: pytest.approx(x, rel=1e-5) if type(x) is float else x for k, x in row.items()}


@pytest.mark.parametrize(
    ("time", "following"),
    [
        (lambda n: {"period": f"Q{n % 4 + 1} {2010 + n // 4}"}, {"period": "2020-Q1"}),
        (lambda n: {"period": f"2021-W{n + 13:02}"}, {"period": "2022-W01"}),
        (lambda n: {"Month": month_name[n % 12 + 1], "Year": 2010 + n // 12}, {"Year": "2013", "Month": "5"}),
        (lambda n: {"year": 1980 + n}, {"year": "2020"}),
    ],
)
def test_other_ways_to_write_the_time_with_the_latest_row_first(cli, time, following):
    write([time(n) | {"sales": 100 + n} for n in range(40)][::-1])
    cli("init", "sales.csv", "--target", "sales", "--horizon", 1)
    cli("fit", "sales.yaml", "train.epochs=1", "--out", "run")
    [row] = cli.rows("predict", "run", "sales.csv")
    assert {name: row[name] for name in list(row)[:-3]} == following
    assert 120 < float(row["sales"]) < 145


def test_a_history_that_is_short_or_at_another_frequency(cli):
    rows = sales(60, ["one"])
    write(rows)
    cli("fit", configure(SALES.replace(", known: promo", "")), "--out", "run")
    assert len(cli.rows("predict", "run", write(rows[:4], "short.csv"))) == 5
    assert "looks back 14 steps, and the history of store 'one' has 4" in cli.err
    cli("predict", "run", write([row | {"weather": "hail", "heat": ""} for row in rows], "odd.csv"))
    assert "'weather' is unlike" in cli.err
    assert "'heat' is unlike" in cli.err
    assert "explain ranks the columns of a table" in cli("explain", "run", status=2).err
    cli("predict", "run", write(rows[::7], "weeks.csv"), status=2)
    assert "learned from a step every day, and this file has a step every week" in cli.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("time: day, id: store, target: sales, horizon: 90", "too few to forecast 90"),
        ("time: weather, target: sales, horizon: 2, ignore: day", "expected dates or numbers"),
        ("time: day, target: sales", "expected 'horizon', to forecast, or 'id'"),
        (
            "time: day, id: store, target: weather",
            "expected one 'weather' for the whole sequence of store 'north'",
        ),
        (f"{SALES}, ignore: promo", "'promo' is also under 'known'"),
    ],
)
def test_mistakes_are_named(cli, options, message):
    write(sales(60))
    assert message in " ".join(cli("check", configure(options), status=2).err.split())


def test_sequences_of_unequal_lengths_are_classified(cli):
    random, rows = np.random.default_rng(0), []
    for walk in range(60):
        steps = np.linspace(-1, 1, random.integers(6, 14)) * (-1) ** walk  # Only the order tells them apart.
        kind = ["up", "down"][walk % 2]
        rows += [
            {"walk": f"w{walk}", "t": t, "x": x + random.normal(0, 0.05), "kind": kind}
            for t, x in enumerate(steps)
        ]
    write([rows[i] for i in random.permutation(len(rows))], "walks.csv")
    cli("init", "walks.csv", "--target", "kind", "--set", "id=walk")
    cli("fit", "walks.yaml", "train.epochs=12", "--out", "run")
    assert cli.json("eval", "run", "--data", "walks.csv")["metrics"]["accuracy"] > 0.95
    found = cli.rows(
        "predict", "run", write([{k: row[k] for k in ("walk", "t", "x")} for row in rows], "new.csv")
    )
    assert [row["walk"] for row in found] == [f"w{walk}" for walk in range(60)]
    assert [row["prediction"] for row in found[:4]] == ["up", "down"] * 2
