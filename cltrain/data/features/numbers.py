"""Columns of numbers and of dates."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np

from cltrain.data.features.base import CellType, Feature, export_one_hot, one_hot
from cltrain.data.tables.numbers import find_sentinels
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import Input
from cltrain.nn.layers.tabular import MOST_BINS
from cltrain.spec.options import Fitted

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

_FLOAT32_ERROR = 1e-5  # In standard deviations: above it, an exported model takes the column as float64.
_OUTLIER = 10  # Times the range of the middle 90%.
_REACH = 3.0  # In standard deviations: the most that a value counts beyond the usual range.
_MOST_RANKED = 200_000
_CYCLES = {"month": 12, "weekday": 7, "hour": 24}
_DAY, _DAYS_FROM_MARCH_OF_YEAR_0, _DAYS_IN_400_YEARS = 86_400, 719_468, 146_097


class Number(Feature):
    """A number, standardised. A missing value takes the median, and a second value marks it.

    A code for missing values, such as -9999, counts as one. Values far beyond the others are drawn in.
    """

    cell_type: ClassVar[CellType | None] = "number"
    known_as: ClassVar[tuple[str, ...]] = ("numeric", "float", "int", "integer")

    fill: Fitted[float] = 0.0
    mean: Fitted[float] = 0.0
    scale: Fitted[float] = 1.0
    """One over the standard deviation; 0 for a constant, of which a model can have learned nothing."""
    marks_gaps: Fitted[bool] = False
    sentinels: Fitted[tuple[float, ...]] = ()
    usual: Fitted[tuple[float, float] | None] = None
    """The range without outliers. Beyond it, the standardised value levels off."""
    extremes: Fitted[tuple[float, float] | None] = None
    typical: Fitted[float] = 0.0
    """The median size of the values that are not 0; or 0 if they count up or down, as a year does."""
    quantiles: Fitted[tuple[float, ...]] = ()
    """Distinct and standardised, for the layer `piecewise_linear`. None for fewer than three values."""

    def fit(self, values: Array) -> Self:
        sentinels = find_sentinels(values) if self.cell_type == "number" else ()
        gaps = np.isnan(values) | np.isin(values, sentinels)
        known = values[~gaps] if not gaps.all() else np.zeros(1)
        fill = float(np.median(known))
        # In a column that is mostly one value, the others show what is usual.
        low, high = np.quantile(known[known != fill] if (known != fill).sum() >= 10 else known, [0.05, 0.95])
        low, high = min(low, fill), max(high, fill)
        core = known[abs(known - known.clip(low, high)) <= _OUTLIER * (high - low)] if low < high else known
        whole = np.where(gaps, fill, values).clip(core.min(), core.max())
        counts = abs(np.sign(np.diff(known)).sum()) > 0.9 * np.count_nonzero(np.diff(known))
        learned = {
            "fill": fill,
            "mean": float(whole.mean()),
            "scale": float(1 / whole.std()) if whole.min() < whole.max() else 0.0,
            "marks_gaps": bool(gaps.any()),
            "sentinels": sentinels,
            "usual": (float(core.min()), float(core.max())),
            "extremes": (float(known.min()), float(known.max())),
            "typical": float(np.median(abs(known[known != 0]))) if known.any() and not counts else 0.0,
        }
        fitted = self.model_copy(update=learned)
        some = core[:: 1 + len(core) // _MOST_RANKED]
        edges = _quantiles((some - fitted.mean) * fitted.scale) if self.cell_type == "number" else ()
        return fitted.model_copy(update={"quantiles": edges})

    def as_input(self) -> Input:
        return Input(self.shape, quantiles={0: self.quantiles} if self.quantiles else {})

    def encode(self, values: Array) -> Array:
        gaps = np.isnan(values) | np.isin(values, self.sentinels)
        whole = np.where(gaps, self.fill, values)
        inside = whole.clip(*self.usual) if self.usual else whole
        scaled, beyond = (inside - self.mean) * self.scale, (whole - inside) * self._scale_beyond
        scaled += beyond / (1 + abs(beyond) / _REACH)
        return np.stack([scaled, gaps] if self.marks_gaps else [scaled], axis=1)

    @property
    def _scale_beyond(self) -> float:
        return self.scale

    def remarks(self, values: Array) -> dict[int, str]:
        low, high = self._extremes
        values = np.where(np.isin(values, self.sentinels), np.nan, values)
        far = np.flatnonzero((abs(values - values.clip(low, high)) > high - low) & (self.scale > 0))
        gaps = [] if self.marks_gaps else np.flatnonzero(np.isnan(values)).tolist()
        found = {
            row: f"{values[row]:g} is far outside the training range, {low:g} to {high:g}"
            for row in far.tolist()
        }
        return found | dict.fromkeys(gaps, "is missing")

    def misfit(self, values: Array) -> str | None:
        low, high = self._extremes
        given = values[~np.isnan(values) & (values != 0) & ~np.isin(values, self.sentinels)]
        if (
            not (self.typical if self.extremes else self.mean)
            or not self.scale
            or len(given) < len(values) / 4
        ):
            return None
        sizes = abs(given) / (self.typical or abs(self.mean))
        is_outside = (given != given.clip(low, high)).mean() > 0.9 and not 1 / 1.5 < np.median(sizes) < 1.5
        if is_outside or (self.typical and sizes.max() < 1 / 20 and len(np.unique(given)) >= 5):
            found = f"{given.min():g} to {given.max():g}"
            return (
                f"its values, {found}, seem to be in another unit than those of training, {low:g} to {high:g}"
            )
        return None

    @property
    def _extremes(self) -> tuple[float, float]:
        """A checkpoint of format 1 has only the mean and the deviation."""
        return self.extremes or (self.mean - 4 / (self.scale or 1), self.mean + 4 / (self.scale or 1))

    def summary(self) -> str:
        codes = f" ({' and '.join(f'{each:g}' for each in self.sentinels)} too)" * bool(self.sentinels)
        return f"number, missing values{codes} filled with {self.fill:g}" if self.marks_gaps else "number"

    @property
    def onnx_type(self) -> str:
        return "float32" if abs(self.mean) * self.scale * 2.0**-24 < _FLOAT32_ERROR else "float64"

    def export(self, writer: Writer, values: str) -> str:
        x = writer.cast(writer.op("Unsqueeze", values, writer.integers([1])), "float64")
        gaps = writer.op("IsNaN", x)
        for code in self.sentinels:  # In float32, as the column may have come.
            is_code = writer.op("Equal", writer.cast(x, "float32"), writer.constant(np.float32(code)))
            gaps = writer.op("Or", gaps, is_code)
        inside = whole = writer.op("Where", gaps, writer.constant(self.fill), x)
        if self.usual:
            inside = writer.op(
                "Min", writer.op("Max", whole, writer.constant(self.usual[0])), writer.constant(self.usual[1])
            )
        scaled = writer.op(
            "Mul", writer.op("Sub", inside, writer.constant(self.mean)), writer.constant(self.scale)
        )
        if self.usual and self._scale_beyond:
            beyond = writer.op("Mul", writer.op("Sub", whole, inside), writer.constant(self._scale_beyond))
            damping = writer.op("Div", writer.op("Abs", beyond), writer.constant(_REACH))
            scaled = writer.op(
                "Add", scaled, writer.op("Div", beyond, writer.op("Add", damping, writer.constant(1.0)))
            )
        scaled = writer.cast(scaled, "float32")
        return (
            writer.op("Concat", scaled, writer.cast(gaps, "float32"), axis=1) if self.marks_gaps else scaled
        )

    def examples(self, rows: int, generator: np.random.Generator) -> Array:
        return np.append([np.nan, *self.sentinels], generator.normal(self.mean, 2 / (self.scale or 1), rows))[
            :rows
        ]


class Date(Number):
    """A date or a time: the elapsed time, standardised, and its month, weekday and hour, one-hot."""

    cell_type = "date"
    known_as = ("datetime", "timestamp")

    trend: Literal["hold", "extend", "none"] = "hold"
    """With `hold`, the elapsed time stops at the ends of the training range. With `extend`, it goes on for
    as long again. With `none`, it is left out."""
    cycles: Fitted[tuple[Literal["month", "weekday", "hour"], ...]] = ("month", "weekday")
    """Those that the training rows vary in and go all the way round, so that no later value is new."""

    def fit(self, values: Array) -> Self:
        known = values[~np.isnan(values)]
        days, places = np.ptp(known) / _DAY if len(known) else 0, _places_in_cycles(known)
        needed = {"month": 334, "weekday": 13, "hour": 1}
        cycles = tuple(name for name in _CYCLES if days >= needed[name] and np.ptp(places[name]))
        fitted = super().fit(values)
        first, last = fitted.usual or (0, 0)
        changes: dict[str, dict[str, object]] = {
            "none": {"scale": 0.0},
            "extend": {"usual": (2 * first - last, 2 * last - first)},
            "hold": {},
        }
        return fitted.model_copy(update={"cycles": cycles, **changes[self.trend]})

    def encode(self, values: Array) -> Array:
        known, places = ~np.isnan(values), _places_in_cycles(np.nan_to_num(values))
        calendar = (one_hot(places[name], _CYCLES[name]) * known[:, None] for name in self.cycles)
        return np.hstack([super().encode(values), *calendar])

    @property
    def _scale_beyond(self) -> float:
        return 0.0

    def remarks(self, values: Array) -> dict[int, str]:
        first, last = self._extremes
        # A fifth of the rows validates, and then trains in a refit. Other seasons may be unlike those seen.
        reach = 0.5 if "month" in self.cycles else 0.26
        late = np.flatnonzero((values > last + reach * (last - first)) & (self.scale > 0)).tolist()
        gaps = {row: text for row, text in super().remarks(values).items() if np.isnan(values[row])}
        return dict.fromkeys(late, "is later than the model's scores hold for") | gaps

    def misfit(self, values: Array) -> None:
        return None

    def summary(self) -> str:
        return f"date: {', '.join([*['elapsed time'] * (self.trend != 'none'), *self.cycles]) or 'unused'}"

    @property
    def onnx_type(self) -> str:
        return "float64"

    def export(self, writer: Writer, values: str) -> str:
        def by(operator: str, value: str, number: int) -> str:
            return writer.op(operator, value, writer.integers(number))

        x = writer.op("Unsqueeze", values, writer.integers([1]))
        gaps = writer.op("IsNaN", x)
        seconds = writer.op("Where", gaps, writer.constant(0.0), x)
        days = writer.cast(
            writer.op("Floor", writer.op("Div", seconds, writer.constant(float(_DAY)))), "int64"
        )
        # In years that start in March the leap day comes last, and five months take 153 days.
        in_era = by("Mod", by("Add", days, _DAYS_FROM_MARCH_OF_YEAR_0), _DAYS_IN_400_YEARS)
        in_century = by("Div", by("Mod", by("Add", by("Mul", in_era, 4), 3), _DAYS_IN_400_YEARS), 4)
        in_year = by("Div", by("Mod", by("Add", by("Mul", in_century, 4), 3), 4 * 365 + 1), 4)
        month = by("Mod", by("Add", by("Div", by("Add", by("Mul", in_year, 5), 2), 153), 2), 12)
        hours = writer.cast(writer.op("Floor", writer.op("Div", seconds, writer.constant(3600.0))), "int64")
        places = {"month": month, "weekday": by("Mod", by("Add", days, 3), 7), "hour": by("Mod", hours, 24)}
        calendar = [
            export_one_hot(
                writer, writer.op("Where", gaps, writer.integers(-1), places[name]), 0, _CYCLES[name]
            )
            for name in self.cycles
        ]
        return writer.op("Concat", super().export(writer, values), *calendar, axis=1)


def _quantiles(values: Array) -> tuple[float, ...]:
    """A common value counts as one bin at most, so that it leaves the others theirs."""
    distinct, counts = np.unique(values.round(5), return_counts=True)
    if len(distinct) > MOST_BINS + 1:
        weights = counts.astype(np.float64)
        for _ in range(8):
            weights = np.minimum(weights, weights.sum() / MOST_BINS)
        totals = np.cumsum(weights)
        distinct = np.unique(distinct[np.searchsorted(totals, np.linspace(0, totals[-1], MOST_BINS + 1))])
    return tuple(distinct.tolist()) if len(distinct) > 2 else ()


def _places_in_cycles(seconds: Array) -> dict[str, Array]:
    days = np.floor(seconds / _DAY).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return {"month": months % 12, "weekday": (days + 3) % 7, "hour": np.floor(seconds / 3600) % 24}
