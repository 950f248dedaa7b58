"""The same table in each kind of file that pandas and spreadsheets write."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet

import cltrain
from cltrain.cli import main
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.reader import read_table
from cltrain.data.tables.values import ValueReader, infer_type
from cltrain.errors import InputError

CLEAN = """\
city,zip,area,ratio,sold,price
Zürich,01234,65.5,1.234,2024-01-31,1200
São Paulo,98765,,0.1,2024-02-01,35000
Zürich,00501,120.25,2.125,2023-12-24,980
Le Mans,01234,7,3.5,2024-02-29,4100
"""


def frame():
    return pandas.read_csv(io.StringIO(CLEAN), dtype={"zip": str}, parse_dates=["sold"])


def write_xls(table, path):
    sheet = (book := xlwt.Workbook()).add_sheet("table")
    for row, cells in enumerate([[*table], *table.to_numpy().tolist()]):
        for column, cell in enumerate(cells):
            style = xlwt.easyxf(num_format_str="yyyy-mm-dd" if hasattr(cell, "year") else "General")
            if cell == cell:
                sheet.write(row, column, cell, style)
    book.save(path)


WRITERS = {
    "t.parquet": lambda x, path: x.to_parquet(path),
    "narrow.parquet": lambda x, path: x.astype({"ratio": "f4", "city": "category"}).to_parquet(path),
    "filtered.parquet": lambda x, path: x.set_axis([7, 3, 9, 4]).to_parquet(path),
    "zoned.parquet": lambda x, path: x.assign(
        sold=x.sold.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ).to_parquet(path),
    "t.jsonl": lambda x, path: x.to_json(path, orient="records", lines=True, date_format="iso"),
    "t.jsonl.gz": lambda x, path: x.to_json(path, orient="records", lines=True, date_format="iso"),
    "t.csv.gz": lambda x, path: x.to_csv(path, index=False),
    "excel.csv.gz": lambda x, path: x.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-16"),
    "t.ods": lambda x, path: x.to_excel(path, index=False),
    "t.xls": write_xls,
    "text.xls": lambda x, path: x.to_csv(path, index=False, sep="\t"),
}


def values(path):
    cells, reader = read_table(path), ValueReader()
    return {name: reader.read(cells, name, infer_type(cells, name)) for name in cells.names}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_values_of_the_csv_file(tmp_path, name):
    (tmp_path / "clean.csv").write_text(CLEAN, "utf-8")
    WRITERS[name](frame(), tmp_path / name)
    found, right = values(tmp_path / name), values(tmp_path / "clean.csv")
    assert list(found) == list(right) and right["ratio"][0] == 1.234
    np.testing.assert_equal(found, right)


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.csv.gz", "t.ods", "t.xls"])
def test_init_fit_and_predict_take_it(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    draw = np.random.default_rng(0)
    table = pandas.DataFrame({"x": draw.normal(size=30).round(3), "y": draw.choice(["a", "b"], 30)})
    WRITERS[name](table, Path(name))
    table.to_csv("same.csv", index=False)
    assert main(["init", name, "--target", "y"]) == 0
    model = cltrain.load(cltrain.fit("t.yaml", ["device=numpy", "train.epochs=1"]), device="numpy")
    np.testing.assert_array_equal(model.predict(Path(name)), model.predict(Path("same.csv")))


def test_json_keys_may_be_absent_nested_or_lists(tmp_path):
    lines = [{"a": 1, "home": None}, {}, {"home": {"zip": "01"}, "tags": ["x", "é"], "a": True}]
    (path := tmp_path / "t.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)), "utf-8")
    cells = read_table(path)
    assert cells.lines.tolist() == [1, 3, 5]
    assert {name: cells.column(name) for name in cells.names} == {
        "a": ["1", "", "True"],
        "home.zip": ["", "", "01"],
        "tags": ["", "", '["x", "é"]'],
    }


def test_parquet_structs_are_columns_and_bytes_are_left_out(tmp_path, caplog):
    parquet.write_table(
        pa.table({"photo": [{"bytes": b"\0", "path": "a.jpg"}], "n": [2**60 + 1]}), tmp_path / "t"
    )
    cells = read_table(tmp_path / "t")
    assert (cells.names, cells.packed) == (("photo.path", "n"), ("a.jpg", str(2**60 + 1)))
    assert "'photo.bytes' holds bytes" in caplog.text


def repeated_ods(path):
    frame().to_excel(buffer := io.BytesIO(), engine="odf")
    with zipfile.ZipFile(buffer) as given, zipfile.ZipFile(path, "w") as archive:
        for name in given.namelist():
            row = b'<table:table-row table:number-rows-repeated="900000">'
            archive.writestr(name, given.read(name).replace(b"<table:table-row>", row, 1))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", b'{"a": 1}\n{"a": 2,}\n', "t.jsonl:2: expected an object .* not valid JSON"),
        ("t.jsonl", b'[{"a": 1}]', "t.jsonl:1: expected an object"),
        ("t.jsonl", b"[" * 100_000, "t.jsonl:1: expected an object"),
        ("t.jsonl", b"\n", "found no rows"),
        ("t.parquet", b"PAR1\x15 and so on", "expected a Parquet file"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-12], "the archive is damaged"),
        (
            "t.csv.gz",
            lambda path: path.write_bytes(gzip.compress(b"a" * 2**20) * 70),
            "The limit is 200 times",
        ),
        ("t.tar.gz", gzip.compress(b"a,b"), "Unpack it"),
        ("t.ods", repeated_ods, "its sheets span over 2,000,000 cells"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_named_with_its_cause(tmp_path, name, content, message):
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def test_an_option_that_a_format_cannot_use_is_refused(tmp_path):
    frame().to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="is Parquet, which has no use for it"):
        read_table(tmp_path / "t.parquet", TableLayout(delimiter=";"))
