import re
from xml.etree import ElementTree

import numpy as np
import pytest

from cltrain.report.charts import Scale, chart, histogram
from cltrain.report.page import number, percent
from cltrain.tasks.sections import Histogram, Plot, Series

NAN, INF = float("nan"), float("inf")


def line(y, **options):
    return chart(Plot("loss", "epoch", [Series("a", range(len(y)), y)], "line", **options))


def drawn(figure, style, name):
    return ElementTree.fromstring(figure).findall(f".//g[@class='{style} c0']/{name}")


def curve(figure):
    return " ".join(each.get("d") for each in drawn(figure, "curve", "path"))


def test_numbers():
    values = (0.0, 0.91234, 0.012345, 1e-5, 2.5, 65432.1, NAN)
    assert [*map(number, values)] == ["0.0000", "0.9123", "0.01235", "1.000e-05", "2.500", "65,432", "NaN"]
    assert (percent(0.99999), percent(1)) == ("99.9%", "100.0%")


@pytest.mark.parametrize(
    ("values", "log", "labels"),
    [
        ([0.31, 0.69], False, "0.3 0.4 0.5 0.6 0.7"),
        ([1, 3], False, "1 2 3"),
        ([1], False, "1"),
        ([0, 400_000], False, "0 100,000 200,000 300,000 400,000"),
        ([-5, -1], True, "1e-05 0.0001 0.001 0.01 0.1"),
    ],
)
def test_ticks_are_round_and_lie_at_their_values(values, log, labels):
    scale = Scale(np.array(values, float), log)
    assert [*scale.labels.values()] == labels.split()
    read = [float(each.replace(",", "")) for each in labels.split()]
    np.testing.assert_allclose([*scale.labels], np.log10(read) if log else read)


def test_any_range_fits_its_axis():
    random = np.random.default_rng(0)
    for _ in range(300):
        centre, spread = 10 ** random.uniform(-40, 38, 2)
        values = centre * random.choice([-1, 0, 1]) + spread * random.normal(size=3)
        scale = Scale(values)
        assert all(0 <= scale.project(value, 0, 100) <= 100 for value in [*values, *scale.labels])
        assert len(set(scale.labels.values())) == len(scale.labels) > 0


def test_points_lie_where_the_ticks_say():
    figure = chart(Plot("y", "x", [Series("", [1, 2, 5], [40, 10, 0])]))
    tree, places = ElementTree.fromstring(figure), {}
    for side, key in (("bottom", "x"), ("left", "y")):
        ticks = tree.findall(f".//g[@class='axis {side}']/g/text")
        places[key] = {each.text: each.get(key) for each in ticks}
    expected = [(places["x"][x], places["y"][y]) for x, y in (("1", "40"), ("2", "10"), ("5", "0"))]
    assert [(each.get("cx"), each.get("cy")) for each in drawn(figure, "points", "circle")] == expected


@pytest.mark.parametrize("y", [[], [0.0], [NAN, NAN], [1, INF, 2], [3e38, -3e38], [1e9, 1e9 + 1], [1e-40, 0]])
def test_any_values_give_finite_coordinates(y):
    y = np.array(y, float)
    lines = [line(y, log=log, mark=(1, "m")) for log in (None, "x", "y")]
    for figure in (*lines, chart(Plot("t", "x", [Series("", y, y)], slope=1)), histogram(Histogram("x", y))):
        values = [value for node in ElementTree.fromstring(figure).iter() for value in node.attrib.values()]
        assert not re.search("nan|inf", " ".join(values))


def test_a_value_that_is_not_finite_leaves_a_gap_and_is_counted():
    figure = line([1, 2, NAN, 2, 1])
    assert (curve(figure).count("M"), curve(figure).count("L")) == (2, 2)
    assert "1 not finite" in figure
    assert len(drawn(line([1, NAN] + [2] * 100), "dots", "circle")) == 1


def test_a_long_curve_stays_small_and_keeps_its_spike():
    y = np.zeros(100_000)
    y[54_321] = 1
    figure = line(y)
    assert len(figure) < 12_000
    assert len(set(re.findall(r"[ML] \S+ (\S+)", curve(figure)))) == 2
