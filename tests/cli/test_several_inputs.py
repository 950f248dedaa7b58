"""A table with photos, text and numbers, and two targets of different kinds, through every command."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import cltrain
from cltrain.cli import main
from tests.photos import save
from tests.sales import write_table
from tests.training.runs import assert_same_run

WORDS = {"yes": ["lovely", "bright", "spotless"], "no": ["damp", "noisy", "cramped"]}
FILLER = ["the", "flat", "has", "a", "room", "with", "view", "near", "park", "and", "street"]


def listings(folder, count, seed):
    """The red square and the area each explain half of the price. One word tells whether it was sold."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        side, area, sold = random.integers(2, 8), random.uniform(30, 150), random.choice(["yes", "no"])
        pixels, (top, left) = (
            random.integers(60, size=(8, 8, 3), dtype=np.uint8),
            random.integers(9 - side, size=2),
        )
        pixels[top : top + side, left : left + side, 0] = 230
        words = [*random.choice(FILLER, random.integers(4, 24))]
        words.insert(random.integers(len(words)), random.choice(WORDS[sold]))
        rows.append(
            {
                "photo": save(folder / f"photos/{seed}-{number}.png", pixels).relative_to(folder).as_posix(),
                "area": round(area, 1),
                "town": f"t{random.integers(20)}",
                "description": " ".join(words),
                "price": "" if number % 10 == 3 else round(1000 * area + 20_000 * side),
                "sold": "" if number % 10 == 7 else sold,
            }
        )
    return rows


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A folder with `init`'s config, the run that it gave, and rows that the run has not seen."""
    folder = tmp_path_factory.mktemp("shop")
    table = write_table(folder / "listings.csv", listings(folder, 300, 0))
    write_table(folder / "new.csv", listings(folder, 60, 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cltrain.data.row_file.cache_root", lambda: folder / ".cache")
        patch.chdir(folder)
        assert main(["init", table.name, "--target", "price", "--target", "sold"]) == 0
        assert main(["fit", "listings.yaml", "--out", "run", "--device", "numpy"]) == 0
    return folder


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_check_shows_each_input_and_output(cli, shop):
    found = cli.json("check", shop / "listings.yaml")
    assert [each["name"] for each in found["data"]["table"]["columns"]] == [
        "photo",
        "area",
        "town",
        "description",
    ]
    assert {name: x["task"] for name, x in found["outputs"].items()} == {
        "price": "regression",
        "sold": "classification",
    }
    assert sum(found["samples"].values()) == 300
    assert sum(count for each in found["classes"]["sold"].values() for count in each.values()) == 270


def test_both_targets_are_learned_and_scored_on_the_rows_that_have_them(cli, shop, sklearn):
    rows, predicted = read(shop / "new.csv"), cli.rows("predict", shop / "run", shop / "new.csv")
    assert cli.out.startswith("input,price,sold,sold_probability,note\n")
    pairs = {
        name: np.array([(row[name], x[name]) for row, x in zip(rows, predicted, strict=True) if row[name]]).T
        for name in ("price", "sold")
    }
    r2, accuracy = sklearn.metrics.r2_score(*pairs["price"].astype(float)), np.equal(*pairs["sold"]).mean()
    assert r2 > 0.85 and accuracy > 0.95
    found = cli.json("eval", shop / "run", "--data", shop / "new.csv")
    assert found["samples"] == 60
    assert found["metrics"]["price_r2"] == pytest.approx(r2, abs=1e-4)
    assert found["metrics"]["sold_accuracy"] == pytest.approx(accuracy)
    assert sum(each["support"] for each in found["classes"]["sold"].values()) == 54


def test_eval_repeats_the_figures_of_the_best_epoch(cli, shop):
    best = min(read(shop / "run/metrics.csv"), key=lambda row: float(row["val_loss"]))
    found = cli.json("eval", shop / "run")["metrics"]
    assert {"loss", "price_rmse", "sold_accuracy"} <= set(found)
    assert found == pytest.approx({name: float(best[f"val_{name}"]) for name in found}, rel=1e-4)


def test_a_prediction_does_not_depend_on_its_batch(shop):
    model, rows = cltrain.load(shop / "run", device="numpy"), read(shop / "new.csv")
    together, row = model.predict(shop / "new.csv"), min(rows, key=lambda row: len(row["description"]))
    alone = model.predict(row | {"photo": str(shop / row["photo"])})
    for name in ("price", "sold"):
        np.testing.assert_allclose(alone[name][0], together[name][rows.index(row)], rtol=1e-5)


def test_resuming_is_exact(cli, shop):
    short = ("fit", shop / "listings.yaml", "train.epochs=2", "scheduler=constant")
    cli(*short, "--out", "unbroken")
    cli(*short, "train.max_steps=3", "--out", "run")
    cli(*short, "train.max_steps=null", "--out", "run", "--resume")
    assert "after step 3" in cli.err
    assert_same_run(Path("run"), Path("unbroken"))


def test_the_report_covers_both_targets(cli, shop):
    cli("report", shop / "run", "-o", "again.html", "--device", "numpy")
    for page in (shop / "run/report.html", Path("again.html")):
        text = page.read_text(encoding="utf-8")
        for words in ("price_rmse", "sold_accuracy", "Residuals", "Confusion matrix", "<img", "flat has"):
            assert words in text


def test_onnxruntime_matches_predict(cli, shop):
    rows, expected = read(shop / "new.csv"), cli.rows("predict", shop / "run", shop / "new.csv")
    session = onnxruntime.InferenceSession(cli.json("export", shop / "run", "-o", "model.onnx")["file"])
    inputs = {
        "photo": np.array([Image.open(shop / row["photo"]) for row in rows], np.float32),
        "area": np.array([row["area"] for row in rows], np.float32),
        **{name: np.array([row[name] for row in rows], object) for name in ("town", "description")},
    }
    assert [each.name for each in session.get_inputs()] == list(inputs)
    price, sold, probabilities = session.run(["price", "sold", "sold_probabilities"], inputs)
    np.testing.assert_allclose(price[:, 0], [float(row["price"]) for row in expected], rtol=1e-4)
    np.testing.assert_allclose(
        probabilities.max(1), [float(row["sold_probability"]) for row in expected], atol=1e-4
    )
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])["sold"]
    assert [classes[number] for number in sold.argmax(1)] == [row["sold"] for row in expected]
    logits = cltrain.load(shop / "run", device="numpy").predict(shop / "new.csv")["sold"]
    np.testing.assert_allclose(sold, logits, atol=1e-4)
