"""One small table, saved in the ways that people save it."""

import datetime
import re

import numpy as np
import openpyxl
import pytest

from cltrain.data.tables import reader
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.reader import read_table, table_chunks
from cltrain.data.tables.values import ValueReader, infer_type
from cltrain.errors import InputError

CLEAN = """\
city,country,zip,area,sold,price
Zürich,NA,01234,65.5,2024-01-31,1200
São Paulo,DE,98765,,2024-02-01,35000
Zürich,US,00501,120.25,2023-12-24,980
Le Mans,NA,01234,7,2024-02-29,4100
"""
RIGHT = {
    "city": ["Zürich", "São Paulo", "Zürich", "Le Mans"],
    "country": ["NA", "DE", "US", "NA"],
    "zip": ["01234", "98765", "00501", "01234"],
    "area": [65.5, None, 120.25, 7],
    "sold": [1706659200, 1706745600, 1703376000, 1709164800],
    "price": [1200, 35000, 980, 4100],
}
HEAD, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def dated(form, text=CLEAN):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", form, text)


VARIANTS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cp1252": SEMICOLONS.encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "semicolons": SEMICOLONS,
    "german": dated(r"\3.\2.\1", SEMICOLONS.replace("1200", "1.200").replace("35000", "35.000 €")),
    "american": dated(r"\2/\3/\1", CLEAN.replace("1200", '"$1,200"').replace("35000", '"35,000.00"')),
    "wide digits": CLEAN.replace("65.5", "\uff16\uff15\uff0e\uff15"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales;;;;;\nExported;2024-03-01;;;;\n;;;;;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "padded cells": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "question mark": CLEAN.replace(",,", ",?,"),
    "kept zeros": CLEAN.replace("01234", '="01234"'),
    "units": f"{HEAD}\n,,,m²,-,$\n{BODY}",
    "total and note": CLEAN + "Total,,,192.75,,41280\n\nSource: the land registry\n",
    "header again": CLEAN.replace("Le Mans", f"{HEAD}\nLe Mans"),
}


@pytest.fixture
def read(tmp_path):
    def columns(content, **options):
        path = tmp_path / "t.csv"
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        layout = TableLayout.parse(options)
        cells, values = read_table(path, layout), ValueReader(layout.decimal, layout.date_order)
        typed = {name: values.read(cells, name, infer_type(cells, name)).tolist() for name in cells.names}
        return {name: [None if each != each else each for each in column] for name, column in typed.items()}

    return columns


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_values(read, variant):
    assert read(VARIANTS[variant]) == RIGHT


@pytest.mark.parametrize("variant", ["cp1252", "title", "units", "total and note", "header again"])
def test_what_is_guessed_or_passed_over_is_told(read, caplog, variant):
    read(CLEAN)
    assert not caplog.text
    read(VARIANTS[variant])
    assert "t.csv" in caplog.text


def test_a_workbook_gives_the_clean_values(read, tmp_path, caplog):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("sales")
    for row in (["Sales"], [], [f" {name} " for name in RIGHT]):
        sheet.append(row)
    for city, country, code, area, sold, price in zip(*RIGHT.values(), strict=True):
        day = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=sold)
        sheet.append([city, country, int(code), area, day, price])
        sheet.cell(sheet.max_row, 3).number_format = "00000"
    other = book.create_sheet("rates")
    for row in (["a", "b"], [1.234, "1,5"], [2.345, "2,5"]):
        other.append(row)
    book.save(tmp_path / "t.csv")
    assert read(None) == RIGHT
    assert "the sheet 'sales' is read, and not 'rates'" in caplog.text
    assert read(None, sheet="rates") == {"a": [1.234, 2.345], "b": [1.5, 2.5]}
    with pytest.raises(InputError, match="Did you mean 'rates'"):
        read(None, sheet="rate")
    with pytest.raises(InputError, match="a workbook, which has no use for it"):
        read(None, delimiter=";")


@pytest.mark.parametrize(
    ("content", "message", "option", "right"),
    [
        ("a;b\nx;1.234\ny;2.500\n", r":2: '1.234' in 'b' may mean 1.234 or 1234", {"decimal": "comma"}, 1234),
        ('a,b\nx,"1,234"\ny,7\n', r":2: '1,234' in 'b' may mean 1234 or 1.234", {"decimal": "point"}, 1234),
        ("a,b\nx,02/01/1970\ny,03/04/1970\n", r":2: the order of day", {"date_order": "dmy"}, 86400),
        (
            "a,b\nx,ア\n".encode() + "y,ア\n".encode("shift_jis"),
            r":3: expected text",
            {"encoding": "cp437"},
            None,
        ),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, content, message, option, right):
    with pytest.raises(InputError, match=f"{message}.*'{next(iter(option))}'"):
        read(content)
    assert read(content, **option)["b"][0] == right or right is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("35000", "35O00"), r"t.csv:3: expected a number in the column 'price', found '35O00'"),
        (CLEAN.replace("35000", "inf"), r"t.csv:3: expected a number"),
        (CLEAN.replace("2024-02-01", "2024-02-30"), r"t.csv:3: expected a date"),
        (CLEAN.replace("1200", "$1200").replace("980", "€980"), r"t.csv:4: expected one unit"),
        (CLEAN.replace("65.5", "65,5"), r"t.csv:2: expected 6 cells, found 7"),
        (CLEAN.replace(",120.25", ""), r"t.csv:4: expected 6 cells, found 5"),
        (CLEAN[:-20], r"t.csv:5: expected 6 cells"),
        (CLEAN.replace("zip", "city"), r"2 columns are named 'city'"),
        (HEAD, "only the header"),
        ("\n\n", "an empty file"),
        (b"\xd0\xcf\x11\xe0 and so on", "expected a workbook"),
        (b"PK\x03\x04 cut short", "cannot be read"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_lone_quote_swallows_no_rows(read, delimiter):
    texts = ['"Hello there', "fine", 'a 5" disk', '"so" he said', "bye"]
    content = "".join(f"{label}{delimiter}{text}\n" for label, text in zip("aabab", texts, strict=True))
    assert read(content)["column2"] == texts


def test_two_lone_quotes_that_could_enclose_rows(read, caplog):
    content = 'k\tv\na\t"one\nb\ttwo\nc\tthree"\n'
    assert read(content)["v"] == ['"one', "two", 'three"']
    assert read(content, quotes=True)["v"] == ["one\nb\ttwo\nc\tthree"]
    read(content.replace("\t", ","))
    assert "'quotes' to false" in caplog.text


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_quoted_cell_holds_lines_quotes_and_delimiters(read, delimiter):
    content = 'k,v\na,"one\n\n""two"""\nb,"x,y"\n'.replace(",", delimiter)
    assert read(content)["v"] == ['one\n\n"two"', f"x{delimiter}y"]


def test_a_file_without_a_header_loses_no_row(read):
    assert read("1.5,2,a\n3,4,b\n5,6,a\n") == {
        "column1": [1.5, 3, 5],
        "column2": [2, 4, 6],
        "column3": [*"aba"],
    }
    assert list(read("0,1,2\n3.5,4,1\n5,6,0\n")) == ["0", "1", "2"]
    assert read("a,b\nx,y\n", header=False)["column1"] == ["a", "x"]
    assert read("a,b\nc,d\nx,y\n", header=2) == {"c": ["x"], "d": ["y"]}


def test_one_stray_zero_does_not_make_codes_of_numbers(read):
    assert read("a,b\nx,5\ny,012\nz,3400\nw,77\n")["b"] == [5, 12, 3400, 77]


@pytest.mark.parametrize(
    "cell",
    [
        "1970-01-13 13:00",
        "1970-01-13T14:00:00+01:00",
        "1/13/70 1:00 PM",
        "13 Jan 1970 13:00",
        "Jan 13th, 1970 13:00",
    ],
)
def test_dates_with_times(read, cell):
    assert read(f"a;b\nx;{cell}\n")["b"] == [12 * 86400 + 13 * 3600]


def test_chunks_are_bounded_and_know_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_CELLS", 200)
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{n},x\n\n" for n in range(450)))
    chunks = list(table_chunks(tmp_path / "t.csv"))
    assert list(map(len, chunks)) == [100, 100, 100, 100, 50]
    assert np.concatenate([chunk.lines for chunk in chunks]).tolist() == list(range(2, 902, 2))


def test_every_message_of_the_sms_collection_is_read(shared):
    cells = read_table(shared / "data/sms-spam.tsv")
    assert len(cells) == 5574 and set(cells.column("1")) == {"ham", "spam"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("word", ["Logroño", "5°C", "½", "€", "Ærø"])
@pytest.mark.parametrize("rows", [0, 3000])
def test_one_accent_is_read_in_a_file_of_any_length(read, encoding, word, rows):
    assert read(("a,b\n" + "x,1\n" * rows + f"{word},2\n").encode(encoding))["a"][-1] == word


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["a", "ab"])
def test_the_sample_does_not_end_inside_a_character(read, encoding, name):
    assert read((f"{name},c\n" + "😀😀😀😀😀😀,12\n" * 300).encode(encoding))[name] == ["😀" * 6] * 300


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_a_file_in_two_encodings_is_refused(read, encodings):
    with pytest.raises(InputError, match=r"t.csv:3: expected text"):
        read(b"a,b\n" + b"".join("Zürich,1\n".encode(each) for each in encodings))


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-16"])
def test_the_training_files_encoding_yields_to_unicode(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("a,b\nМосква,1\n", encoding)  # noqa: RUF001
    cells = read_table(tmp_path / "t.csv", TableLayout(encoding="cp1251"), lenient=True)
    assert cells.column("a") == ["Москва"]


def test_a_workbook_keeps_its_errors_margins_and_hidden_sheets(read, tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["secret"])
    book.active.sheet_state = "hidden"
    book.active = sheet = book.create_sheet("shown")
    for row in ([], [None, "a", "b"], [None, "#N/A", 1], [None, "x", "#DIV/0!"], [None, True, 2]):
        sheet.append(row)
    sheet["XFD900"].number_format = "0.0"
    book.save(tmp_path / "t.csv")
    assert read(None) == {"column1": ["", "", ""], "a": ["#N/A", "x", "TRUE"], "b": [1, None, 2]}
    assert read_table(tmp_path / "t.csv").lines.tolist() == [3, 4, 5]
    assert not caplog.text


def test_taken_rows_keep_their_lines(tmp_path):
    cells = Cells.of(tmp_path, {"a": [" x", "", "z\0z"], "b": ["1", "2", "3"]})
    assert cells.take([2, 0]).column("a") == ["z z", "x"]
    assert cells.take(np.array([False, True, True])).lines.tolist() == [1, 2]
    assert cells.take([]).column("b") == []
