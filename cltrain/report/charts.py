"""Charts as inline SVG. Their colours are the page's, so they follow its light or dark scheme."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.report.axes import Axis
from cltrain.report.markup import Content, Html, number, tag

COLOURS = 10
_WIDTH, _HEIGHT, _TOP, _RIGHT, _BOTTOM = 360, 220, 14, 12, 36
_LETTER_WIDTH = 6.6
_MOST_VERTICES, _MOST_DOTS, _MOST_SCATTERED, _BINS = 600, 40, 1500, 31
Values = Sequence[float] | Array


@dataclass(frozen=True)
class Series:
    label: str
    x: Values
    y: Values
    """A value that is not finite leaves a gap."""
    colour: int = 0
    """Past the palette's end, lines are dashed."""


class _Frame:
    def __init__(self, x: Values, y: Values, log_x: bool = False, log_y: bool = False, whole_y: bool = False):
        self.y = Axis(y, _HEIGHT - _BOTTOM, _TOP, log_y, whole_y)
        left = 10 + _LETTER_WIDTH * max([4, *(len(label) for _, label in self.y.ticks())])
        self.x = Axis(x, left, _WIDTH - _RIGHT, log_x, whole=bool((np.rint(x) == x).all()))

    def figure(self, title: str, x_label: str, marks: Content, key: Content = None) -> Html:
        x, y = self.x, self.y
        columns = x.ticks()
        crowded = sum(len(label) + 2 for _, label in columns) * _LETTER_WIDTH > x.end - x.start
        drawing = tag(
            "svg",
            (
                (_line(x.start, at, x.end, at, "rule"), _text(label, x.start - 6, at + 4, "end"))
                for at, label in y.ticks()
            ),
            (_text(label, at, y.start + 15) for at, label in columns[:: 1 + crowded]),
            _text(x_label, (x.start + x.end) / 2, _HEIGHT - 4),
            _line(x.start, y.start, x.end, y.start, "axis"),
            marks,
            viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
            role="img",
            aria_label=f"{title} by {x_label}",
        )
        return tag("figure", tag("figcaption", tag("b", title), key), drawing, class_="card chart")


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> Html:
    return tag("path", d=f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}", class_=kind)


def _text(text: str, x: float, y: float, anchor: str = "middle") -> Html:
    return tag("text", text, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor)


def _stroke(colour: int) -> str:
    return f"c{colour % COLOURS}" + " dashed" * (colour >= COLOURS)


def _joined(series: Sequence[Series]) -> tuple[Array, Array]:
    return np.concatenate([each.x for each in series]), np.concatenate([each.y for each in series])


def swatch(colour: int, label: Content) -> Html:
    return tag("span", tag("i", class_=_stroke(colour)), label, class_="key")


def line_chart(
    title: str,
    series: Sequence[Series],
    x_label: str,
    log_x: bool = False,
    log_y: bool = False,
    mark: tuple[float, str] | None = None,
) -> Html:
    """`mark` is an x at which to draw a labelled upright line. Series with no label stay out of the key."""
    xs, ys = _joined(series)
    frame = _Frame(xs, ys, log_x, log_y)
    marks = [_curve(frame, each) for each in series]
    if mark and np.isfinite(at := frame.x([mark[0]])[0]):
        anchor = "end" if at > _WIDTH * 0.8 else "start" if at < _WIDTH * 0.25 else "middle"
        marks.insert(0, (_line(at, frame.y.start, at, _TOP, "guide"), _text(mark[1], at, _TOP - 4, anchor)))
    key = [swatch(each.colour, each.label) for each in series if each.label]
    if gaps := int((~np.isfinite(ys)).sum()):
        key.append(tag("span", f"{gaps:,} not finite", class_="key bad"))
    return frame.figure(title, x_label, marks, key)


def _curve(frame: _Frame, series: Series) -> Content:
    x, y = frame.x(series.x), frame.y(series.y)
    shown = np.isfinite(x) & np.isfinite(y)
    stretch = np.cumsum(~shown)
    rows = _outline(np.flatnonzero(shown), y)
    # Each stretch begins with a line of no length, which shows a lone point as a dot.
    path = "".join(
        f"L{x[row]:.1f} {y[row]:.1f}"
        if place and stretch[row] == stretch[rows[place - 1]]
        else f"M{x[row]:.1f} {y[row]:.1f}h0"
        for place, row in enumerate(rows)
    )
    dots = (
        tag(
            "circle",
            tag("title", f"{series.label} {number(series.y[row])} at {series.x[row]:g}".strip()),
            cx=f"{x[row]:.1f}",
            cy=f"{y[row]:.1f}",
            r=2.4,
        )
        for row in rows[: len(rows) * (len(rows) <= _MOST_DOTS)]
    )
    return tag("g", tag("path", d=path, class_="curve"), dots, class_=_stroke(series.colour))


def _outline(rows: Array, y: Array) -> list[int]:
    """Of a long curve, the ends and each stretch's extremes, so that no spike is lost."""
    if len(rows) <= _MOST_VERTICES:
        return list(rows.tolist())
    parts = np.array_split(rows, _MOST_VERTICES // 2)
    extremes = (int(part[pick(y[part])]) for part in parts for pick in (np.argmin, np.argmax))
    return sorted({int(rows[0]), int(rows[-1]), *extremes})


def scatter(title: str, x: Array, y: Array, x_label: str, diagonal: bool) -> Html:
    """With the line on which y is x, or else the one on which it is 0."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) > _MOST_SCATTERED:
        extremes = [rows[pick(each[rows])] for each in (x, y) for pick in (np.argmin, np.argmax)]
        rows = np.append(rows[:: -(-len(rows) // _MOST_SCATTERED)], extremes)
    x, y = x[rows], y[rows]
    ends = np.array([x.min(), x.max()] if len(rows) else [0.0, 1.0])
    guide = ends * diagonal
    frame = _Frame(np.append(x, ends), np.append(y, guide))
    (x1, x2), (y1, y2) = frame.x(ends), frame.y(guide)
    return frame.figure(title, x_label, (_points(frame, Series("", x, y)), _line(x1, y1, x2, y2, "guide")))


def clouds(title: str, series: Sequence[Series], x_label: str) -> Html:
    """Finite points, in their series' colours."""
    frame = _Frame(*_joined(series))
    key = (swatch(each.colour, each.label) for each in series)
    return frame.figure(title, x_label, [_points(frame, each) for each in series], key)


def _points(frame: _Frame, series: Series) -> Html:
    path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in zip(frame.x(series.x), frame.y(series.y), strict=True))
    return tag("path", d=path, class_=f"points {_stroke(series.colour)}")


def histogram(title: str, values: Array, x_label: str) -> Html:
    values = values[np.isfinite(values)].astype(np.float64)
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    margin = max(abs(high) / 10, 1e-3) * (high - low <= 1e-9 * abs(high))
    counts, edges = np.histogram(values, _BINS, (low - margin, high + margin))
    frame = _Frame(edges, np.append(counts, 0), whole_y=True)
    x, tops, floor = frame.x(edges), frame.y(counts), frame.y([0])[0]
    bars = "".join(
        f"M{x[i]:.1f} {floor:.1f}V{tops[i]:.1f}H{x[i + 1] - 1:.1f}V{floor:.1f}z"
        for i in np.flatnonzero(counts)
    )
    return frame.figure(title, x_label, tag("path", d=bars, class_="bars c0"))
