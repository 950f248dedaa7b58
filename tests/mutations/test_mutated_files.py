import csv
import io
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest

import cltrain
from cltrain.errors import InputError
from cltrain.formats.hdf5 import read_hdf5
from cltrain.inference.loading import load_model
from tests.mutations.rounds import ODD, check_each, command, damaged, slots
from tests.tiny import write_tiny

HEADER = ["size", "town", "day", "kind"]
ROWS = [
    [f"{n * 1.25:.2f}", ["Oslo", "Bern", "NA"][n % 3], f"2024-03-{n + 1:02}", "ab"[n % 2]] for n in range(24)
]
CELLS = [
    *("", " ", "?", "nan", "inf", "-1e999", "1e39", "3e38", "9" * 400, "1,5", "0x10", "١٢", "=1+1", "[/b]"),
    *("0000-00-00", "9999-12-31", "2024-02-30", "1.2.3", '"', "a\nb", "\0", "kind", "x" * 200_000),
]
MODEL = "model: [dense: $outputs]\ntrain: {epochs: 1}\ndevice: numpy\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(source, about=""):
    Path("a.yaml").write_text(f"data: {{source: {source}}}\n{MODEL}")
    shutil.rmtree("run", ignore_errors=True)
    status, _, told = command("fit", "a.yaml", "--out", "run", about=about)
    assert status != 1 or "The targets reach" in told, f"{about} {told}"
    return status


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def with_an_odd_cell(rng, first_row=0):
    rows = [list(row) for row in (HEADER, *ROWS)]
    row, column, cell = rng.randrange(first_row, len(rows)), rng.randrange(len(HEADER)), rng.choice(CELLS)
    rows[row][column] = cell
    return rows, row, f"{HEADER[column]}[{row}]={cell[:20]!r}"


def test_a_checkpoint_is_refused_by_name_or_is_unchanged(tmp_path):
    sound = cltrain.fit(write_tiny(tmp_path), ["train.epochs=1"], out="run").run / "last.h5"
    content, (_, entries), path = sound.read_bytes(), read_hdf5(sound), Path("hurt.h5")
    weights = load_model(sound, "numpy").checkpoint.weights

    def is_refused_or_unchanged(hurt):
        path.write_bytes(hurt)
        try:
            # Predicting reads no optimizer state, so only the whole read sees damage there.
            np.testing.assert_equal(load_model(path, "numpy").checkpoint.weights, weights)
            np.testing.assert_equal(read_hdf5(path)[1], entries)
        except InputError as error:
            assert str(error).startswith("hurt.h5: ")

    def in_the_heap(rng):
        """The one part that has no checksum."""
        at = content.index(b"GCOL") + rng.randrange(64)
        is_refused_or_unchanged(
            content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
        )

    check_each(60, lambda rng: is_refused_or_unchanged(damaged(content, rng)))
    check_each(30, in_the_heap)


@pytest.mark.parametrize("target", ["kind", "size"])
def test_a_checkpoint_with_edited_facts_predicts_or_is_refused(target):
    """As by a script: no checksum tells of it."""

    def trial(rng):
        with h5py.File(shutil.copy("run/best.h5", "edited.h5"), "r+") as file:
            facts = json.loads(file["data"][()])
            node, key = rng.choice(list(slots(facts)))
            node[key] = rng.choice(ODD)
            del file["data"]
            file["data"] = json.dumps(facts)
        command("predict", "edited.h5", "t.csv", "--device", "numpy", about=f"{key}={node[key]!r}")

    Path("t.csv").write_bytes(as_csv([HEADER, *ROWS]))
    assert fit(f"{{table: {{path: t.csv, target: {target}}}}}") == 0
    check_each(20, trial)


def test_a_table_trains_or_is_refused():
    def trial(rng):
        rows, _, about = with_an_odd_cell(rng)
        is_cell = rng.random() < 0.5
        Path("t.csv").write_bytes(as_csv(rows) if is_cell else damaged(as_csv([HEADER, *ROWS]), rng))
        fit(f"{{table: {{path: t.csv, target: {rng.choice(['kind', 'size'])}}}}}", about * is_cell)

    check_each(40, trial)


def test_an_odd_cell_changes_no_other_row_s_prediction():
    def predict(rows, about=""):
        Path("t.csv").write_bytes(as_csv(rows))
        status, out, _ = command("predict", "run", "t.csv", "--device", "numpy", about=about)
        return None if status else [row["probability"] for row in csv.DictReader(io.StringIO(out))]

    def trial(rng):
        rows, row, about = with_an_odd_cell(rng, first_row=1)
        if (found := predict(rows, about)) is not None:
            assert 0 <= float(found.pop(row - 1)) <= 1, about
            assert found == expected[: row - 1] + expected[row:], about

    Path("t.csv").write_bytes(as_csv([HEADER, *ROWS]))
    assert fit("{table: {path: t.csv, target: kind}}") == 0
    expected = predict([HEADER, *ROWS])
    check_each(30, trial)


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.xlsx"])
def test_a_damaged_data_file_trains_or_is_refused(name):
    arrays = {"x": np.arange(48, dtype="u1").reshape(24, 2), "y": np.array([row[-1] for row in ROWS], "S")}
    np.savez("a.npz", **arrays)
    with h5py.File("a.h5", "w") as file:
        file.update(arrays)
    book = openpyxl.Workbook()
    for row in (HEADER, *ROWS):
        book.active.append(row)
    book.save("a.xlsx")
    content = Path(name).read_bytes()
    source = "{table: {path: a.xlsx, target: kind}}" if name == "a.xlsx" else f"{{arrays: {name}}}"

    def trial(rng):
        Path(name).write_bytes(damaged(content, rng))
        fit(source)

    assert fit(source) == 0
    check_each(15, trial)
