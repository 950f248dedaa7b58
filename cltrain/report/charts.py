"""Plots as inline SVG, drawn by leather. The style sheet colours them, for light and dark schemes."""

import math
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import leather
import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.report.page import macros, number, shortened
from cltrain.tasks.sections import Histogram, Plot, Series

_RIGHT, _TOP, _HEIGHT, _LETTER_WIDTH = 346, 16, 168, 6.6
_MOST_VERTICES, _MOST_DOTS, _MOST_SCATTERED, _BINS = 600, 40, 1000, 31


class Scale(leather.Linear):
    """Spans finite values. It works in floats, since leather's decimals are slow and overflow at 1e28."""

    def __init__(self, values: Array, log: bool = False):
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
        whole = log or bool((np.rint(values) == values).all())
        if high - low <= 1e-6 * abs(high):
            margin = 0.5 if whole and abs(high) < 1e3 else abs(high) / 10
            low, high = low - margin, high + margin
        unit = 10.0 ** math.floor(math.log10(high - low))
        super().__init__(low / unit, high / unit)
        ticks = [float(f"{float(tick) * unit:.12g}") for tick in self.ticks()]
        self._low, self._high = ticks[0], ticks[-1]
        ticks = [tick for tick in ticks if whole and tick.is_integer()] or ticks
        self.labels = {tick: f"{10**tick:.3g}" if log else f"{tick:,.9g}" for tick in ticks}

    def project(self, value: float, start: float, end: float) -> float:
        return round(start + (end - start) * (value - self._low) / (self._high - self._low), 1)

    def axis(self, name: str | None = None, stride: int = 1) -> Any:
        return leather.Axis([*self.labels][::stride], lambda tick, *_: self.labels[tick], name)


def histogram(part: Histogram) -> str:
    values = part.values[np.isfinite(part.values)].astype(np.float64)
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    margin = max(abs(high) / 10, 1e-3) * (high - low <= 1e-9 * abs(high))
    counts, edges = np.histogram(values, _BINS, (low - margin, high + margin))
    corners = edges[:-1, None] + np.diff(edges)[:, None] * [0, 0, 0.9, 0.9]
    outline = Series("", corners.ravel(), np.outer(counts, [0, 1, 1, 0]).ravel())
    return chart(Plot("samples", part.x_label, [outline], "line"), "bars")


def chart(plot: Plot, line_style: str = "curve") -> str:
    tables = [np.array([each.x, each.y], np.float64).T for each in plot.series]
    gaps = sum(int((~np.isfinite(each[:, 1])).sum()) for each in tables)
    with np.errstate(all="ignore"):
        tables = [np.where([plot.log == "x", plot.log == "y"], np.log10(each), each) for each in tables]
    points, guide = np.concatenate([np.empty((0, 2)), *tables]), np.empty((0, 2))
    xs, ys = (each[np.isfinite(each)] for each in points.T)
    if plot.slope is not None and xs.size:
        guide = np.outer([xs.min(), xs.max()], [1, plot.slope])
    x, y = Scale(xs, plot.log == "x"), Scale(np.append(ys, guide[:, 1]), plot.log == "y")
    left = round(10 + _LETTER_WIDTH * max(4, *map(len, y.labels.values())))
    width, root = _RIGHT - left, Element("g", transform=f"translate({left} {_TOP})")
    crowded = sum(len(label) + 2 for label in x.labels.values()) * _LETTER_WIDTH / width
    root.append(x.axis(shortened(plot.x_label, 44), math.ceil(crowded)).to_svg(width, _HEIGHT, x, "bottom"))
    root.append(y.axis().to_svg(width, _HEIGHT, y, "left"))

    def draw(shape: Any, rows: Array, style: str) -> Element:
        cells = [row if math.isfinite(sum(row)) else (None, None) for row in rows.tolist()]
        shown = np.isfinite(rows).all(1).any()
        group = shape.to_svg(width, _HEIGHT, x, y, leather.Series(cells), None) if shown else Element("g")
        group.set("class", style)
        root.append(group)
        return group

    line, dots = leather.Line("currentColor"), leather.Dots("currentColor", 2)
    for place, (series, table) in enumerate(zip(plot.series, tables, strict=True)):
        colour = f"c{place % 10}" + " dashed" * (place > 9)
        finite = np.isfinite(table[:, 0]) & np.isfinite(table[:, 1])
        if plot.kind == "scatter":
            draw(dots, table[finite][_thinned(table[finite].T, _MOST_SCATTERED, 1)], f"points {colour}")
            continue
        vertices = _thinned([table[:, 1]], _MOST_VERTICES, _MOST_VERTICES // 2)
        draw(line, table[vertices], f"{line_style} {colour}")
        lone = ~np.append(finite[1:], False) & ~np.append(False, finite[:-1])
        rows = np.flatnonzero(finite & (lone | (len(table) <= _MOST_DOTS)))[:_MOST_VERTICES]
        for dot, row in zip(draw(dots, table[rows], f"dots {colour}"), rows, strict=True):
            tip = f"{series.label} {number(series.y[row])} at {series.x[row]:g}"
            SubElement(dot, "title").text = tip.strip()
    draw(line, guide, "guide")
    if plot.mark:
        at = x.project(math.log10(plot.mark[0]) if plot.log == "x" else plot.mark[0], 0, width)
        SubElement(root, "path", {"class": "guide", "d": f"M{at} 0V{_HEIGHT}"})
        SubElement(root, "text", x=f"{min(at, width - 20)}", y="-5").text = shortened(plot.mark[1], 12)
    return macros().chart(plot, tostring(root, "unicode"), gaps)


def _thinned(columns: Sequence[Array] | Array, most: int, stretches: int) -> Array:
    """Evenly spaced rows, and each stretch's extremes, so that no spike or outlier is lost."""
    rows = np.arange(len(columns[0]))
    if len(rows) <= most:
        return rows
    parts, picks = np.array_split(rows, stretches), (np.argmin, np.argmax)
    extremes = [part[pick(each[part])] for each in columns for part in parts for pick in picks]
    return np.union1d(np.linspace(0, rows[-1], max(2, most - len(extremes)), dtype=int), extremes)
