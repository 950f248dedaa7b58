"""From a spreadsheet to predictions and to ONNX, as a user types it."""

import contextlib
import csv
import io
import json
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import cltrain
from cltrain.cli import main
from cltrain.data.tables import reader
from cltrain.errors import InputError
from tests.sales import reviews, sales, write_table


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("tables")):
        write_table("sales.csv", [{"id": n} | row for n, row in enumerate(sales(600))])
        write_table("reviews.tsv", reviews(), header=False, delimiter="\t")
        for name, data in (("sales", "sales.csv --target price"), ("reviews", "reviews.tsv")):
            assert main(f"init {data}".split()) == 0
            assert main(f"fit {name}.yaml device=numpy train.epochs=12 --out {name}".split()) == 0
        return Path.cwd()


@pytest.fixture
def run(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def command(line, status=0):
        capsys.readouterr()
        on_numpy = ["--device", "numpy"] if line.startswith(("predict", "eval")) else []
        assert main(shlex.split(line) + on_numpy) == status, capsys.readouterr().err
        return capsys.readouterr()

    return command


def predicted(run, line, column="price"):
    return [row[column] for row in csv.DictReader(io.StringIO(run(f"predict {line}").out))]


def test_init_and_check_show_the_types(run):
    printed = run("init sales.csv --target price -o again.yaml").out
    assert "'id' differs in nearly every row, and looks like an id, so it is ignored" in printed
    for text in (printed, run("check again.yaml").out):
        assert "country  category, 3 values (DE, NA, true)" in text and "sold     date" in text
    assert "--target" in run("init sales.csv -o other.yaml", 2).err
    assert "looks like an id" in run("check sales.yaml data.source.ignore=[]").err


def test_init_takes_the_option_that_settles_an_ambiguity(run):
    Path("doubt.csv").write_text("a;y\n" + "".join(f"{n}.250;{n * n % 7}\n" for n in range(1, 30)))
    assert "--set" in run("init doubt.csv --target y", 2).err
    run("init doubt.csv --target y --set decimal=point")
    run("check doubt.yaml")


def test_predictions_and_errors_are_in_the_targets_units(run):
    rows = sales(50, seed=1)
    write_table("new.csv", rows)
    errors = np.array(predicted(run, "sales new.csv"), float) - [row["price"] for row in rows]
    rmse = json.loads(run("eval sales --data new.csv --json").out)["metrics"]["rmse"]
    assert rmse == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-3)
    assert rmse < 5000  # The shop, an embedded category, alone accounts for 15,000.


def test_columns_are_matched_by_name_in_any_form_of_file(run, monkeypatch):
    rows = sales(150, seed=2)
    write_table("a.csv", rows)
    wanted = np.array(predicted(run, "sales a.csv"), float)
    resaved = [
        {"SOLD": ".".join(row["sold"].split("-")[::-1]), "note": "x", "shop": row["shop"]}
        | {"country": row["country"].upper(), " area ": str(row["area"]).replace(".", ",")}
        for row in rows
    ]
    write_table("b.csv", resaved, delimiter=";")
    monkeypatch.setattr(reader, "CHUNK_CELLS", 1)
    np.testing.assert_allclose(np.array(predicted(run, "sales b.csv"), float), wanted, rtol=1e-6)
    assert predicted(run, "sales b.csv", "input")[::149] == ["b.csv:2", "b.csv:151"]
    model = cltrain.load("sales", device="numpy")
    for given in (Path("b.csv"), {name: [row[name] for row in rows] for name in rows[0]}):
        np.testing.assert_allclose(model.predict(given)[:, 0], wanted, rtol=1e-6)
    with pytest.raises(InputError, match="a dict of the columns"):
        model.predict(np.zeros((2, 4)))


def test_a_missing_column_is_named_and_an_unseen_category_works(run):
    Path("c.csv").write_text("area,shop\n50,00001\n")
    assert "needs the columns 'country', 'sold'" in run("predict sales c.csv", 2).err
    Path("c.csv").write_text("area,shop,country,sold\n,77777,Mars,\n")
    printed = run("predict sales c.csv")
    assert "country 'Mars' is unseen in training" in printed.out
    assert 50_000 < float(printed.out.split(",")[-2]) < 200_000


def test_eval_keeps_the_fitted_preprocessing_when_the_data_changes(run):
    before, original = run("eval sales --json").out, Path("sales.csv").read_bytes()
    try:
        write_table("sales.csv", [{"id": n} | row | {"area": 5000} for n, row in enumerate(sales(600))])
        after = run("eval sales --json")
    finally:
        Path("sales.csv").write_bytes(original)
    assert "has changed since training" in after.err
    assert json.loads(after.out)["metrics"]["rmse"] > 3 * json.loads(before)["metrics"]["rmse"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "it was, really, great\nso, very, awful\n"),
        ("both.tsv", "bad\tit was great\nbad\tso awful\n"),
        ("named.csv", "column2\nit was, great\nso, awful\n"),
        ("alone.csv", '"it was, great"\nso awful\n'),
    ],
)
def test_texts_are_predicted_from_lines_or_tables(run, name, content):
    Path(name).write_text(content)
    assert predicted(run, f"reviews {name}", "prediction") == ["good", "bad"]


def test_classes_of_new_data_are_matched_by_name(run):
    Path("d.tsv").write_text("good\tit was great\ngood\tso lovely\n")
    assert json.loads(run("eval reviews --data d.tsv --json").out)["metrics"]["accuracy"] == 1
    Path("d.tsv").write_text("good\tit was great\nmeh\tso lovely\n")
    assert "d.tsv:2: the model has no class 'meh'" in run("eval reviews --data d.tsv", 2).err


def test_a_label_like_a_formula_stays_text(run):
    write_table("odd.csv", [{"x": n % 2 + n / 100, "y": ["=1+1", "[red]"][n % 2]} for n in range(40)])
    assert "=1+1, [red]" in run("init odd.csv --target y").out
    run("fit odd.yaml device=numpy --out odd")
    assert predicted(run, "odd odd.csv", "prediction")[:2] == ["'=1+1", "[red]"]


@pytest.mark.parametrize("count", [1, 7, 1500])
def test_onnx_takes_a_tables_columns(run, count):
    rows = sales(count, seed=3)
    days = np.datetime64("1999-12-25") + np.arange(count) * 53 - 20 * count
    given = {name: [row[name] for row in rows] for name in ("area", "country", "shop")}
    given["area"][0], given["country"][0], given["shop"][0] = "", "Mars", "new"
    given["sold"] = [*map(str, days[:-1]), ""]
    inputs = {name: np.array(given[name], object) for name in ("country", "shop")}
    inputs["area"] = np.array([area or np.nan for area in given["area"]], np.float32)
    inputs["sold"] = np.append(days[:-1].astype(int) * 86400.0, np.nan)
    model = cltrain.load("sales", device="numpy")
    [output] = onnxruntime.InferenceSession(model.export()).run(None, inputs)
    np.testing.assert_allclose(output, model.predict(given), rtol=1e-4, atol=1)


@pytest.mark.parametrize(
    "texts",
    [[""], ["great"], ["GREAT, iPhone gReAt!", "", "über 退屈 £12 🙂\tbroken", "so " * 40, "a\\b]c^d-e"]],
)
def test_onnx_takes_texts(run, texts):
    model = cltrain.load("reviews", device="numpy")
    [output] = onnxruntime.InferenceSession(model.export()).run(
        ["output"], {"column2": np.array(texts, object)}
    )
    np.testing.assert_allclose(output, model.predict(texts), rtol=1e-4, atol=1e-5)


def test_embedded_ids_survive_mixed_precision(run, device_choice):
    write_table("many.csv", [{"c": f"c{n % 600}", "y": n % 2} for n in range(3000)])
    Path("many.yaml").write_text("data: {source: {table: {path: many.csv, target: y}}}\nmodel: [dense: 2]")
    line = f"fit many.yaml device={device_choice} amp=bf16 optimizer.lr=0.05 train.epochs=3 --json"
    assert json.loads(run(line).out)["metrics"]["val_accuracy"] > 0.98


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "metric", "bounds"),
    [
        ("california-housing.csv --target median_house_value", "rmse", (30_000, 55_000)),
        ("penguins.csv --target species", "accuracy", (0.95, 1)),
        ("sms-spam.tsv", "accuracy", (0.975, 1)),
    ],
)
def test_proposals_train_well_on_real_data(run, shared, device_choice, data, metric, bounds):
    bundled = Path(cltrain.__file__).parent / "data/sources/bundled"
    home, name = bundled if "penguins" in data else shared / "data", data.split(".")[0]
    run(f"init {shlex.quote(str(home))}/{data}")
    scores = []
    for seed in range(3):
        result = json.loads(run(f"fit {name}.yaml seed={seed} device={device_choice} --json").out)
        best = cltrain.load(result["run"], device=device_choice).evaluate()[metric]
        scores.append((best, result["metrics"][f"val_{metric}"]))
    assert all(bounds[0] <= mean <= bounds[1] for mean in np.mean(scores, axis=0)), scores
