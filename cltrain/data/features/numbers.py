"""Columns of numbers and of dates."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from cltrain.data.features.base import CellType, Feature, export_one_hot, one_hot
from cltrain.engine.graph.dtypes import Array
from cltrain.spec.options import Fitted

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

_FLOAT32_ERROR = 1e-5  # In standard deviations: above it, an exported model takes the column as float64.
_DAY, _DAYS_FROM_MARCH_OF_YEAR_0, _DAYS_IN_400_YEARS = 86_400, 719_468, 146_097


class Number(Feature):
    """A number, standardised. A missing value takes the median, and a second value marks it."""

    cell_type: ClassVar[CellType | None] = "number"
    known_as: ClassVar[tuple[str, ...]] = ("numeric", "float", "int", "integer")

    fill: Fitted[float] = 0.0
    mean: Fitted[float] = 0.0
    scale: Fitted[float] = 1.0
    """One over the standard deviation; 0 for a constant, of which a model can have learned nothing."""
    marks_gaps: Fitted[bool] = False

    def fit(self, values: Array) -> Self:
        gaps = np.isnan(values)
        fill = 0.0 if gaps.all() else float(np.median(values[~gaps]))
        whole = np.where(gaps, fill, values)
        scale = float(1 / whole.std()) if whole.min() < whole.max() else 0.0
        learned = {"fill": fill, "mean": float(whole.mean()), "scale": scale, "marks_gaps": bool(gaps.any())}
        return self.model_copy(update=learned)

    def encode(self, values: Array) -> Array:
        gaps = np.isnan(values)
        scaled = (np.where(gaps, self.fill, values) - self.mean) * self.scale
        return np.stack([scaled, gaps] if self.marks_gaps else [scaled], axis=1)

    def summary(self) -> str:
        return f"number, missing values filled with {self.fill:g}" if self.marks_gaps else "number"

    @property
    def onnx_type(self) -> str:
        return "float32" if abs(self.mean) * self.scale * 2.0**-24 < _FLOAT32_ERROR else "float64"

    def export(self, writer: Writer, values: str) -> str:
        x = writer.cast(writer.op("Unsqueeze", values, writer.integers([1])), "float64")
        gaps = writer.op("IsNaN", x)
        centred = writer.op(
            "Sub", writer.op("Where", gaps, writer.constant(self.fill), x), writer.constant(self.mean)
        )
        scaled = writer.cast(writer.op("Mul", centred, writer.constant(self.scale)), "float32")
        return (
            writer.op("Concat", scaled, writer.cast(gaps, "float32"), axis=1) if self.marks_gaps else scaled
        )

    def examples(self, rows: int, generator: np.random.Generator) -> Array:
        return np.append(generator.normal(self.mean, 1 / (self.scale or 1), rows - 1), np.nan)


class Date(Number):
    """A date or a time: the elapsed time, standardised, and its month and weekday, one-hot."""

    cell_type = "date"
    known_as = ("datetime", "timestamp")

    def encode(self, values: Array) -> Array:
        known = ~np.isnan(values)
        days = np.floor(np.where(known, values, 0) / _DAY).astype(np.int64)
        months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
        calendar = np.hstack([one_hot(months, 12), one_hot((days + 3) % 7, 7)]) * known[:, None]
        return np.hstack([super().encode(values), calendar])

    def summary(self) -> str:
        return "date: elapsed time, month and weekday"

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
        weekday = by("Mod", by("Add", days, 3), 7)
        calendar = [
            export_one_hot(writer, writer.op("Where", gaps, writer.integers(-1), code), 0, count)
            for code, count in ((month, 12), (weekday, 7))
        ]
        return writer.op("Concat", super().export(writer, values), *calendar, axis=1)
