import re
from xml.etree import ElementTree

import numpy as np
import pytest

from cltrain.report.axes import Axis
from cltrain.report.charts import Series, histogram, line_chart, scatter
from cltrain.report.markup import Html, number, percent, tag

NAN, INF = float("nan"), float("inf")


def curve(chart):
    return ElementTree.fromstring(chart).find(".//path[@class='curve']").get("d")


def test_only_finished_markup_is_not_escaped():
    made = tag("p", "<b>", [Html("<i></i>"), None, ("&",)], title='"><', class_="x", id=None)
    assert made == '<p title="&quot;&gt;&lt;" class="x">&lt;b&gt;<i></i>&amp;</p>'


def test_numbers():
    values = (0, 0.91234, 0.012345, 1e-5, 2.5, 65432.1, NAN)
    assert [*map(number, values)] == ["0.0000", "0.9123", "0.01235", "1.000e-05", "2.500", "65,432", "NaN"]
    assert (percent(0.99999), percent(1)) == ("99.9%", "100.0%")


@pytest.mark.parametrize(
    ("values", "options", "labels"),
    [
        ([0.31, 0.72], {}, "0.3 0.4 0.5 0.6 0.7"),
        ([1, 3], {"whole": True}, "1 2 3"),
        ([1], {"whole": True}, "1"),
        ([0, 500_000], {}, "0 100k 200k 300k 400k 500k"),
        ([1e-5, 0, 0.1], {"log": True}, "1e-5 0.0001 0.001 0.01 0.1"),
    ],
)
def test_ticks_are_round_and_lie_at_their_values(values, options, labels):
    axis = Axis(values, 200, 0, **options)
    places, found = zip(*axis.ticks(), strict=True)
    assert found == tuple(labels.split())
    np.testing.assert_allclose(places, axis([float(each.replace("k", "e3")) for each in found]))


@pytest.mark.parametrize("y", [[], [0.0], [NAN, NAN], [1, INF, 2], [3e38, -3e38], [1e9, 1e9 + 1], [1e-40, 0]])
def test_any_values_give_finite_coordinates(y):
    x, y = np.arange(len(y), dtype=float), np.array(y, float)
    lines = [line_chart("t", [Series("a", x, y)], "x", log, log, (1, "m")) for log in (False, True)]
    for chart in (*lines, scatter("t", y, y, "x", True), histogram("t", y, "x")):
        drawn = [value for node in ElementTree.fromstring(chart).iter() for value in node.attrib.values()]
        assert not re.search("nan|inf", " ".join(drawn))


def test_a_value_that_is_not_finite_leaves_a_gap_and_is_counted():
    chart = line_chart("loss", [Series("a", range(5), [1, 2, NAN, 2, 1])], "epoch")
    assert (curve(chart).count("M"), curve(chart).count("L")) == (2, 2)
    assert "1 not finite" in chart


def test_a_long_curve_stays_small_and_keeps_its_spike():
    y = np.zeros(100_000)
    y[54_321] = 1
    chart = line_chart("loss", [Series("a", range(len(y)), y)], "epoch")
    assert len(chart) < 12_000
    assert len(set(re.findall(r" ([\d.]+)", curve(chart)))) == 2
