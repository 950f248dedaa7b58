"""Predictions for new files as people save them, and the files that they may replace."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest
from pyarrow import parquet

import cltrain

ZIPS = [f"0{1040 + 7 * n}" for n in range(6)]


@pytest.fixture
def table(user):
    """Two classes, from a code with a leading zero, a percentage and a weight."""
    draw = user.random
    zips, rate, kilos = draw.choice(ZIPS, 200), draw.integers(10, 90, 200), draw.uniform(50, 90, 200).round(1)
    y = np.where(rate + 30 * (zips == ZIPS[0]) + draw.normal(0, 9, 200) > 55, "yes", "no")
    columns = {
        "id": [f"r{n}" for n in range(200)],
        "zip": zips,
        "rate": [f"{x}%" for x in rate],
        "kilos": kilos,
    }
    user.write(**columns, y=y)
    user.init()
    user.fit("train.epochs=3")
    return columns


def predicted(user, options="", **columns):
    user.write("new.csv", **columns)
    return user.rows(f"predict run new.csv {options}")


def test_new_columns_follow_the_old_ones(user, table):
    rows = predicted(user, "--probabilities --keep Kilos", **table)
    assert list(rows[0]) == ["input", "prediction", "probability", "p_no", "p_yes", "id", "kilos", "note"]
    assert [row["id"] for row in rows] == table["id"] and not any(row["note"] for row in rows)
    assert all(row[f"p_{row['prediction']}"] == row["probability"] for row in rows)
    strict = predicted(user, "--threshold 0.8", **table)
    assert [x["prediction"] == "yes" for x in strict] == [float(x["p_yes"]) >= 0.8 for x in rows]
    assert strict != rows and "no column 'colour'" in user("predict run new.csv --keep colour", 2)


def test_what_a_spreadsheet_or_a_data_frame_does_to_cells_changes_nothing(user, table):
    clean = predicted(user, **table)
    resaved = table | {"zip": [int(x) for x in table["zip"]], "rate": [x.rstrip("%") for x in table["rate"]]}
    assert predicted(user, **resaved) == clean
    model = cltrain.load("run", device="numpy")
    for frame in (
        pandas.read_csv("new.csv"),
        pandas.read_csv("t.csv"),
        pandas.read_csv("t.csv").convert_dtypes(),
    ):
        assert np.array_equal(model.predict(frame), model.predict(Path("t.csv")))


@pytest.mark.parametrize(
    ("name", "change", "why"),
    [
        ("kilos", lambda x: x * 2.2, "unit"),
        ("kilos", lambda x: x / 1000, "unit"),
        ("zip", "Z{}".format, "seen"),
    ],
)
def test_a_column_that_is_wholly_odd_is_refused_but_a_few_rows_get_notes(user, table, name, change, why):
    odd = table | {name: [change(x) for x in table[name]]}
    user.write("new.csv", **odd)
    said = user("predict run new.csv -o out.csv", 2)
    assert f"'{name}'" in said and why in said and not Path("out.csv").exists()
    assert len(user.rows("predict run new.csv --as-is")) == 200
    assert any(name in row["note"] for row in predicted(user, **{k: x[:10] for k, x in odd.items()}))


def test_every_row_gets_a_prediction_and_odd_ones_a_note(user, table):
    columns = {name: [*values] for name, values in table.items()}
    columns["kilos"][3], columns["kilos"][5], columns["kilos"][6], columns["zip"][9] = (
        "7O",
        "heavy",
        9e5,
        "99999",
    )
    for values in columns.values():
        values[20] = ""
    rows = predicted(user, **columns)
    assert len(rows) == 200 and [n for n, row in enumerate(rows) if row["note"]] == [3, 5, 6, 9, 20]
    assert "'7O'" in rows[3]["note"] and "far outside" in rows[6]["note"] and "unseen" in rows[9]["note"]
    user("predict run new.csv -o odd.npy")
    assert "5 of the rows" in user.err
    user("predict run t.csv -o clean.npy")
    assert np.allclose(np.load("odd.npy")[21:], np.load("clean.npy")[21:], atol=1e-6)


def test_excel_and_parquet_hold_the_same_rows_and_text_stays_text(user, table):
    rows = predicted(user, **table | {"id": ["=1+1", "007", "a\x1bb", *table["id"][3:]]})
    assert "\x1b" not in user.out
    user("predict run new.csv -o out.xlsx")
    user("predict run new.csv -o out.parquet")
    sheet, frame = openpyxl.load_workbook("out.xlsx").active, parquet.read_table("out.parquet").to_pydict()
    assert [cell.value for cell in sheet[1]] == list(frame) == list(rows[0])
    assert [(x.value, x.data_type) for x in sheet["D"][1:3]] == [("=1+1", "s"), ("007", "s")]
    for found in (frame["probability"], [cell.value for cell in sheet["C"][1:]]):
        assert found == pytest.approx([float(row["probability"]) for row in rows], abs=1e-6)


@pytest.mark.parametrize("name", ["probability", "input", "note"])
def test_a_targets_name_never_collides_with_ours(user, name):
    table = user.noise(60, 2)
    user.write(**table, **{name: 1e-8 * (5 + table["x0"] + user.random.normal(size=60))})
    user.init(f"--target {name}")
    user.fit("train.epochs=2")
    row = user.rows(f"predict run t.csv --keep {name}")[0]
    assert 1e-8 < float(row[name]) < 1e-7 and len(row) == 4 and next(iter(row.values())) == "t.csv:2"


@pytest.mark.parametrize(
    "line",
    [
        "predict run new.csv -o t.csv",
        "predict run new.csv -o new.csv",
        "predict run new.csv -o link.csv",
        "predict run new.csv -o run/metrics.csv",
        "export run -o run/last.h5",
        "export run -o t.csv",
        "export run -o new.npy",
        "export run -o a.h5 --format onnx",
    ],
)
def test_no_output_replaces_what_cannot_be_made_again(user, table, line):
    user.write("new.csv", **table)
    Path("link.csv").symlink_to("t.csv")
    before = {each: each.read_bytes() for each in Path().rglob("*.*") if each.is_file()}
    user(line, 2)
    assert before == {each: each.read_bytes() for each in Path().rglob("*.*") if each.is_file()}


def test_an_export_replaces_an_earlier_one_but_not_the_training_arrays(user):
    np.savez("t.npz", x=user.random.normal(size=(40, 3)), y=np.arange(40) % 2)
    user.init("", "t.npz")
    user.fit("train.epochs=1")
    for _ in range(2):
        user("export run -o weights.npz")
    assert "trained from" in user("export run -o t.npz", 2) and "x" in np.load("t.npz")


def test_true_and_false_match_1_and_0(user):
    a, b = user.random.random((2, 60)) > 0.5
    user.write(a=a, b=b * 1, y=a + 2 * b + user.random.normal(size=60))
    user.init()
    user.fit("train.epochs=1")
    assert predicted(user, a=a * 1, b=b) == predicted(user, a=a, b=b * 1)
