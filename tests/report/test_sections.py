"""Sections as a plug-in's task would give them, on samples with several inputs."""

from pathlib import Path

import numpy as np
import pytest

from cltrain.report.page import write_page
from cltrain.report.render import Samples, render
from cltrain.tasks import sections as s
from tests.report.kinds import Page

TEXT = '"><script>$x$&lt;'


def page_of(parts, pictures=("front", "back"), columns=("note",)):
    def look_up(rows):
        photos = {name: np.zeros((len(rows), 8, 8, 3), np.uint8) for name in pictures}
        return Samples(
            [f"row {x}" for x in rows], photos, {x: [f"{x} {row}" for row in rows] for x in columns}
        )

    write_page(Path("a.html"), render(TEXT, TEXT, [TEXT], [s.Section("Mine", parts)], look_up))
    return Page("a.html")


@pytest.mark.parametrize("columns", [(), (TEXT,)])
@pytest.mark.parametrize(
    ("part", "times"),
    [
        (TEXT, 1),
        (s.Table([TEXT], [[TEXT], [s.Marked(TEXT)]], folded=TEXT), 4),
        (s.ConfusionMatrix([TEXT], np.array([[1]])), 2),
        (s.Plot(TEXT, TEXT, [s.Series(TEXT, [1], [1])], "line"), 4),
        (s.Histogram(TEXT, np.ones(3)), 1),
        (s.Examples([s.Example(0, {TEXT: TEXT}, {TEXT: s.Mask(np.zeros((8, 8), int), [TEXT])})]), 4),
    ],
)
def test_text_stays_text(part, times, columns):
    page = page_of([part], columns=columns)
    assert page.texts["mine"].count(TEXT) == times + 2 * len(columns) * isinstance(part, s.Examples)
    assert "script" not in [name for _, name, _ in page.elements]


def test_a_table_has_a_thumbnail_for_each_photo_column():
    page = page_of([s.Examples([s.Example(row, {"error": row / 2}) for row in range(40, 0, -1)])])
    header, first, *others = page.rows["mine"]
    assert (header, first) == (
        ["error", "front", "back", "note", "sample"],
        ["20.00", "", "", "note 40", "row 40"],
    )
    assert (len(others), len(page.pictures("mine"))) == (14, 30)


def test_photos_alone_stand_side_by_side_with_their_neighbours():
    page = page_of([s.Examples([s.Example(3, {}, neighbours={7: "near"})]), s.Examples([])], columns=())
    assert "".join(page.texts["mine"].split()) == "Minefrontbacknearnearrow3"
    assert len(page.pictures("mine")) == 4


def test_an_unknown_part_is_named():
    with pytest.raises(TypeError, match="found dict"):
        page_of([{}])
