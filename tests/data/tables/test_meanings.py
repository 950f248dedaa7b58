"""What a person reads in a spreadsheet: merged cells, grouped headers, totals, times, and words for gaps."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from cltrain.data.tables import reader
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.numbers import find_sentinels
from cltrain.data.tables.reader import read_table
from cltrain.data.tables.values import ValueReader, infer_type
from cltrain.errors import InputError

NAMES = ["region", "size", "units", "sales"]
REGIONS = ["North", "South", "East", "West"]
ROWS = [[REGIONS[n // 30], 1.5 + n % 7, 1 + n * 7 % 50, 100.25 + n * 37 % 800] for n in range(120)]
GROUPS = [ROWS[start : start + 30] for start in range(0, 120, 30)]
AMOUNTS = [f"{n}.5" for n in range(100)]


@pytest.fixture
def save(tmp_path):
    def path(rows, merged=None):
        if merged is None:
            (tmp_path / "t").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
            return tmp_path / "t"
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell if cell != "" else None for cell in row])
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "t")
        return tmp_path / "t"

    return path


def rows_of(cells):
    return [list(row) for row in zip(*map(cells.column, cells.names), strict=True)]


def as_text(rows):
    return [list(map(str, row)) for row in rows]


def typed(column, kind=None, values=None):
    cells = Cells.of(Path("t"), {"a": column})
    kind = kind or infer_type(cells, "a")
    return kind, (values or ValueReader()).read(cells, "a", kind)


def test_a_merged_value_holds_for_its_rows_but_a_title_and_a_note_stay_so(save):
    merged = ["A1:D2", *(f"A{row}:A{row + 29}" for row in (4, 34, 64, 94)), "A124:D124"]
    cells = read_table(save([["Sales"], [], NAMES, *ROWS, ["Source: us"]], merged))
    assert list(cells.names) == NAMES and rows_of(cells) == as_text(ROWS)


def test_a_merge_that_only_widens_a_column_does_not_copy_it(save):
    rows = [[row[0], "", *row[1:]] for row in (NAMES, *ROWS)]
    cells = read_table(save(rows, [f"A{row}:B{row}" for row in range(1, 122)]))
    assert cells.names == ("region", "column2", *NAMES[1:]) and rows_of(cells) == as_text(rows[1:])


def test_a_value_merged_across_columns_holds_for_each(save):
    cells = read_table(save([NAMES, *ROWS, ["West", 7, "", 5]], ["B122:C122"]))
    assert rows_of(cells)[-1] == ["West", "7", "7", "5"]


@pytest.mark.parametrize("chunk_cells", [1, 1 << 17])
def test_groups_that_are_named_once_hold_for_their_rows(save, monkeypatch, chunk_cells):
    monkeypatch.setattr(reader, "CHUNK_CELLS", chunk_cells)
    rows = [["" if at % 30 else row[0], *row[1:]] for at, row in enumerate(ROWS)]
    assert rows_of(read_table(save([NAMES, *rows, total("Total", ROWS)]))) == as_text(ROWS)


@pytest.mark.parametrize(
    "values",
    [["red", "blue"] * 6, range(12)]
    + [[form.format(n) for n in range(12)] for form in ("photos/a{}.jpg", "a{} rang to say it was late")],
)
def test_true_gaps_in_the_first_column_stay(save, values):
    rows = [["" if at % 10 else values[at // 10], *row[1:]] for at, row in enumerate(ROWS)]
    assert rows_of(read_table(save([NAMES, *rows]))) == as_text(rows)


def test_training_passes_over_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], sheet = "Sales", "Exported today", book.create_sheet("Data")
    for row in (NAMES, *ROWS):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    cells = read_table(tmp_path / "t.xlsx")
    assert rows_of(cells) == as_text(ROWS) and cells.guessed == {"sheet": "Data"}
    assert read_table(tmp_path / "t.xlsx", lenient=True).names == ("Sales",)


def test_names_may_be_merged_with_the_row_of_units(save):
    cells = read_table(save([NAMES, ["", "m", "", "$"], *ROWS], ["A1:A2", "C1:C2"]))
    assert list(cells.names) == NAMES and rows_of(cells) == as_text(ROWS)


@pytest.mark.parametrize("is_workbook", [False, True])
@pytest.mark.parametrize("title", [[], [["Report", "", "", ""]]])
@pytest.mark.parametrize(
    ("header", "merged", "names"),
    [
        (["region,Item,,sales", ",size,units,"], "A{0}:A{1} B{0}:C{0} D{0}:D{1}", ",".join(NAMES)),
        (["region,Sales,,", ",2022,2023,2024"], "A{0}:A{1} B{0}:D{0}", "region,2022,2023,2024"),
        ([",2023,,2024", "region,Q1,Q2,Q1"], "B{0}:C{0}", "region,2023 Q1,2023 Q2,2024 Q1"),
        (["Place,,Sold,", "region,size,units,sales"], "A{0}:B{0} C{0}:D{0}", ",".join(NAMES)),
    ],
)
def test_a_header_of_two_rows(save, is_workbook, title, header, merged, names):
    merged = merged.format(len(title) + 1, len(title) + 2).split() if is_workbook else None
    path = save([*title, *(row.split(",") for row in header), *ROWS], merged)
    cells = read_table(path)
    again = read_table(path, TableLayout.parse(dict(cells.guessed)), cells.names[-1:])
    assert ",".join(cells.names) == ",".join(again.names) == names
    assert rows_of(cells) == rows_of(again) == as_text(ROWS)


def test_a_model_that_knows_a_column_by_number_still_finds_it(save):
    path = save([["region", "Item", "", ""], ["", *NAMES[1:]], *ROWS])
    assert read_table(path, expected=["column1", "size"]).names == ("column1", *NAMES[1:])


def total(label, rows):
    return [label, "", sum(row[2] for row in rows), sum(row[3] for row in rows)]


@pytest.mark.parametrize("chunk_cells", [1, 1 << 17])
@pytest.mark.parametrize("label", ["Subtotal", "{} Total", "Total for the {}", "", None])
@pytest.mark.parametrize("last", ["Grand Total", "", "All"])
def test_totals_are_skipped_and_named(save, monkeypatch, caplog, chunk_cells, label, last):
    monkeypatch.setattr(reader, "CHUNK_CELLS", chunk_cells)
    rows = ROWS
    if label is not None:
        rows = [row for group in GROUPS for row in (*group, total(label.format(group[0][0]), group))]
    assert rows_of(read_table(save([NAMES, *rows, total(last, ROWS)]))) == as_text(ROWS)
    assert ("122" if label is None else "line 32, 63, 94") in caplog.text


def test_a_subtotal_that_does_not_add_up_is_skipped_too(save):
    assert len(read_table(save([NAMES, *ROWS[:9], ["Subtotal", "", "", ""], *ROWS[9:]]))) == 120


def test_subtotal_may_be_a_class(save):
    rows = [[["item", "subtotal", "tax"][at % 3], *row[1:]] for at, row in enumerate(ROWS)]
    assert rows_of(read_table(save([NAMES, *rows]))) == as_text(rows)


def test_rows_that_only_look_like_totals_stay(save):
    rng = np.random.default_rng(0)
    for high in (3, 10, 1000) * 10:
        firms = [*rng.choice(["Total", "Shell", "Total Recall", ""], 59), "Shell"]
        rows = [["BP", 2000, 5, 5], *([firm, 2020, *rng.integers(1, high, 2)] for firm in firms)]
        assert len(read_table(save([NAMES, *rows]))) == 61


def test_excels_times_and_durations_are_seconds(save):
    seconds = [0, 60, 45_296, 86_399]
    starts = [(datetime.datetime.min + datetime.timedelta(seconds=each)).time() for each in seconds]
    lengths = [datetime.timedelta(seconds=3 * each) for each in seconds]
    cells = read_table(save([["start", "length"], *zip(starts, lengths, strict=True)], []))
    assert typed(cells.column("start"))[1].tolist() == seconds
    assert typed(cells.column("length"))[1].tolist() == [3 * each for each in seconds]


def test_times_and_durations_as_text_are_seconds():
    cells = ["9:30", "2:15 PM", "12:00:05 am", "41:10:05", "1:23.5", "-0:30", "2 days 01:00:00"]
    assert typed(cells)[1].tolist() == [34_200, 51_300, 5, 148_205, 83.5, -1800, 176_400]


@pytest.mark.parametrize("column", [["59:30", "58:01", "1:02:10"], ["12", "13", "12:30"]])
def test_times_in_doubt_are_refused(column):
    with pytest.raises(InputError, match="expected one unit"):
        typed(column)


def test_dates_without_separators():
    kind, seconds = typed(["19700102", "19700131", "197001021200", "19700102T000005"])
    assert kind == "date" and seconds.tolist() == [86_400, 30 * 86_400, 129_600, 86_405]
    assert typed([str(20230101 + n) for n in range(45)])[0] == "number"
    assert typed(["1999", "2005", "2020"])[0] == "number"


@pytest.mark.parametrize("word", ["unknown", "TBD", "ask Bob", "keine Angabe"])
@pytest.mark.parametrize("count", [2, 6, 40])
def test_words_among_numbers_are_gaps_that_are_named_once(caplog, word, count):
    values = ValueReader()
    for _ in range(2):
        kind, found = typed(AMOUNTS + [word] * count, values=values)
        assert kind == "number" and np.isnan(found).tolist() == [False] * 100 + [True] * count
        assert values.junk == {"a": list(range(100, 100 + count))}
    assert caplog.text.count(word) == 1


def test_a_word_beside_few_numbers_is_a_category_unless_it_means_a_gap():
    assert typed(["2", "3", "4", "more"] * 9)[0] == "category"
    assert typed(["2", "3", "4", "unknown"] * 9)[0] == "number"
    assert typed(["2024-01-31", "2024-02-01", "TBD"] * 9)[0] == "date"


@pytest.mark.parametrize("junk", ["oops", "35O00", "inf", "12:30", "5%"])
def test_junk_does_not_abort_predicting(junk):
    values = ValueReader(binding=False)
    assert np.flatnonzero(np.isnan(typed([*AMOUNTS, junk], "number", values)[1])).tolist() == [100]
    assert values.junk == {"a": [100]}


def test_predicting_refuses_a_whole_column_of_another_kind():
    assert np.isnan(typed(["red"], "number", ValueReader(binding=False))[1]).all()
    with pytest.raises(InputError, match="expected a number"):
        typed(["red"] * 20, "number", ValueReader(binding=False))


@pytest.mark.parametrize(
    ("usual", "extra", "sentinels"),
    [
        (range(100), [-9999] * 3, (-9999,)),
        (range(20_000, 200_000, 999), [-9999] * 5, (-9999,)),
        (range(-20, 40), [-999.9, 9999, 9998, np.nan] * 2, (-999.9, 9998, 9999)),
        (range(-500, 90_000, 99), [-9999] * 5, (-9999,)),
        (range(-98, -30), [-99] * 5, ()),
        (range(1, 6), [99] * 9, (99,)),
        (range(100), [1e20] * 2, (1e20,)),
        (range(18, 90), [99] * 9, ()),
        (range(100), [-9999], ()),
        (range(1000, 1010), [0] * 50, ()),
        ([0] * 9, [999] * 9, ()),
        ([], [], ()),
    ],
)
def test_sentinels(usual, extra, sentinels):
    assert find_sentinels(np.array([*usual, *extra], float)) == sentinels
