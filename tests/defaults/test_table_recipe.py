"""What `init` proposes for a plain table, by its size, the machine and the target's drift."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cltrain.data.features import Number
from cltrain.data.schema import Schema
from cltrain.engine import grad
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.nn import Batch, Loss
from cltrain.nn.layers.tabular import member_mean
from cltrain.scaffold import table_recipe
from cltrain.scaffold.trends import find_trend
from tests.nn.objectives import classes, objective_of


def on(monkeypatch, kind):
    monkeypatch.setattr(table_recipe, "list_devices", lambda: [SimpleNamespace(kind=kind)])
    monkeypatch.setattr(table_recipe, "thread_count", lambda: 2)


def test_a_small_table_gets_folds_that_keep_its_groups(user, monkeypatch):
    on(monkeypatch, "cpu")
    user.write(patient=np.repeat(np.arange(20), 3), **user.noise(60, 2), y=user.random.normal(size=60))
    assert user.init()["data"]["validation"] == {"folds": 5, "group": "patient"}
    assert "no mistakes" in user("check c.yaml")


def test_more_rows_get_a_cheaper_recipe_and_a_gpu_a_dearer_one(monkeypatch):
    schema = Schema({f"x{n}": Number().fitted(np.arange(9.0)) for n in range(10)}, {})
    on(monkeypatch, "cpu")
    small, large, huge = (table_recipe.choose_recipe(schema, rows, 1, True) for rows in (500, 50_000, 10**7))
    assert small.folds and not large.folds and huge.members < large.members and huge.epochs < large.epochs
    on(monkeypatch, "gpu")
    assert table_recipe.choose_recipe(schema, 50_000, 1, True).folds


@pytest.mark.parametrize(
    ("trend", "level"),
    [
        ("none", lambda days: 5 * np.sin(days * 2 * np.pi / 365.25)),
        ("extend", lambda days: days / 100),
        ("hold", lambda days: 5 * (days > 300)),
    ],
)
def test_drift_is_told_from_seasons(trend, level):
    random = np.random.default_rng(0)
    days = random.permutation(1500)
    assert find_trend(days * 86_400.0, (level(days) + random.normal(size=1500))[:, None]) == trend


def test_fit_says_how_far_the_scores_of_a_drifting_target_hold(user):
    weeks = np.datetime64("2020-01-01") + 7 * np.arange(151)
    user.write(week=weeks.astype(str), y=np.arange(151) + user.random.normal(size=151))
    data = user.init()["data"]
    assert data["source"]["table"]["columns"] == {"week": {"date": {"trend": "extend"}}}
    assert data["validation"] == {"share": 0.2, "time": "week", "refit": True}
    [warning] = user.fit("train.epochs=2")["warnings"]
    assert "hold for about 210 days" in warning and warning in user.err
    assert "hold for about 210 days" in Path("run/report.html").read_text(encoding="utf-8")


def test_a_drift_of_less_than_a_year_gives_no_score_to_rely_on(user):
    days = np.datetime64("2020-01-01") + np.arange(200)
    user.write(day=days.astype(str), y=np.sin(np.arange(200) / 120))
    user.init()
    assert "Do not rely on these scores" in user.fit("train.epochs=2")["warnings"][0]
    user.write("new.csv", day=["2020-07-18", "2020-07-22"])
    assert [bool(row["note"]) for row in user.rows("predict run new.csv")] == [False, True]


def test_a_value_that_fills_most_rows_leaves_the_others_their_bins():
    values = np.append(np.zeros(9000), np.arange(1.0, 1001))
    assert len(Number().fitted(values).quantiles) > 120
    assert Number().fitted(np.arange(100.0) % 2).quantiles == ()


def test_each_member_of_an_ensemble_has_a_loss_of_its_own(torch):
    x, labels = np.random.default_rng(0).normal(size=(4, 3, 5)).astype("f4"), np.array([0, 4, 2, 2], "i4")
    members, objective = placeholder("x", x.shape), objective_of(classes(5), [Loss.parse("cross_entropy")])
    loss = objective.loss({"output": [Batch(member_mean(members), placeholder("y", (4,), "int32"))]})
    found = evaluate({"loss": loss, "gradient": grad(loss, [members])[0]}, {"x": x, "y": labels})
    held = torch.tensor(x, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(
        held.flatten(0, 1), torch.tensor(labels).long().repeat_interleave(3)
    )
    expected.backward()
    assert found["loss"] == pytest.approx(expected.item()) and np.allclose(
        found["gradient"], held.grad, atol=1e-6
    )
