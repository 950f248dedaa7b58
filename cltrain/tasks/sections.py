"""What a task says about its outputs in the report, as plain data. Every string is shown as text."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cltrain.engine.graph.dtypes import Array


@dataclass(frozen=True)
class Share:
    value: float
    bar: bool = False


@dataclass(frozen=True)
class Marked:
    value: str | float
    tone: Literal["plain", "good", "bad"] = "plain"


Cell = str | int | float | Share | Marked | None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    folded: str = ""  # If set, the table is hidden behind these words.


@dataclass(frozen=True)
class ConfusionMatrix:
    classes: Sequence[str]
    counts: Array  # (true, predicted). One more column counts the predictions of any other class.
    as_shares: bool = False


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float] | Array
    y: Sequence[float] | Array


@dataclass(frozen=True)
class Plot:
    title: str  # It names the y axis.
    x_label: str
    series: Sequence[Series]
    kind: Literal["scatter", "line"] = "scatter"
    log: Literal["x", "y"] | None = None
    slope: float | None = None  # Of a guide through the origin.
    mark: tuple[float, str] | None = None  # The x and the label of an upright guide.


@dataclass(frozen=True)
class Histogram:
    x_label: str
    values: Array


@dataclass(frozen=True)
class Picture:
    values: Array  # (height, width), with or without a last axis of channels.
    scale: tuple[float, float]  # The values of black and of white.


@dataclass(frozen=True)
class Mask:
    labels: Array  # Each pixel's place in `classes`, or -1 if it is ignored.
    classes: Sequence[str]


@dataclass(frozen=True)
class Boxes:
    corners: Array  # Each box's left, top, right and bottom, as shares of the picture.
    labels: Array  # Each box's place in `classes`.
    classes: Sequence[str]
    scores: Array | None = None  # With them, each box is captioned.


@dataclass(frozen=True)
class Example:
    row: int  # In the outputs that the task was given.
    facts: Mapping[str, Cell]
    pictures: Mapping[str, Picture | Mask | Boxes] = field(default_factory=dict)  # Shown beside the input.
    neighbours: Mapping[int, Cell] = field(default_factory=dict)  # Rows with labels, the nearest first.


@dataclass(frozen=True)
class Examples:
    items: Sequence[Example]  # The page shows as many as fit, from the first. All have the same keys.


Part = str | Table | ConfusionMatrix | Plot | Histogram | Examples  # A string is a note.


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]
    narrow: bool = False  # Whether it may stand beside another section.


def worst_rows(costs: Array, among: Array | None = None, most: int = 24) -> Array:
    """The costliest first. A cost that is NaN is the highest."""
    order = np.argsort(-np.nan_to_num(costs.astype(np.float64), nan=np.inf), kind="stable")
    return (order if among is None else order[among[order]])[:most]


def worst_and_typical(costs: Array, most: int = 6) -> dict[str, Array]:
    """A few rows from the top, and others from around the median, under their headings."""
    highest, start = worst_rows(costs, most=most), max(0, (len(costs) - most) // 2)
    middle = np.setdiff1d(np.argsort(costs, kind="stable")[start : start + most], highest)
    return {"These are the worst:": highest} | ({"These are typical:": middle} if len(middle) else {})


def is_picture(shape: Sequence[int]) -> bool:
    return len(shape) == 3 or (len(shape) == 2 and min(shape) >= 8)


def picture_scale(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if values.dtype == np.uint8 or not finite.size:
        return 0, 255
    low, high = float(finite.min()), float(finite.max())
    return (0, 1) if low >= 0 and 0.5 < high <= 1 else (low, high)


def class_colours(count: int) -> Array:
    """Hues a golden angle apart, so that neighbours differ whatever the count."""
    colours = [colorsys.hsv_to_rgb((0.6 + place * 0.382) % 1, 0.85, 1) for place in range(count)]
    return np.rint(np.array(colours) * 255).astype(np.uint8)
