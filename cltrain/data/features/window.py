"""A window of successive steps of a series."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from cltrain.data.features.base import CellType, Feature
from cltrain.data.features.categories import MOST_ONE_HOT
from cltrain.data.features.numbers import Number
from cltrain.data.series.layout import EMPTY, SeriesLayout
from cltrain.data.tables.dates import DAY
from cltrain.data.windows import Windows, by_step
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import Input
from cltrain.nn.layer import History
from cltrain.spec.options import Fitted

_CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
_FEWEST_TO_JUDGE = 20
_HARMONICS = np.array([1, 2])


class Window(Feature):
    """The input of the source `series`: (steps, channels), with the targets in the first channels.

    The other columns follow, then the known columns `horizon` steps ahead, the calendar, and a mark for gaps.
    """

    cell_type: ClassVar[CellType | None] = "number"
    joins_columns = False

    layout: Fitted[SeriesLayout] = SeriesLayout()
    numbers: Fitted[dict[str, dict[str, Any]]] = {}  # noqa: RUF012
    """By column, a stored `number` feature."""
    categories: Fitted[dict[str, tuple[float, ...]]] = {}  # noqa: RUF012
    """By column, the codes of its commonest values, which are one-hot."""
    cycles: Fitted[tuple[str, ...]] = ()
    """Those of the calendar that the training rows go through twice."""
    marks_gaps: Fitted[bool] = False

    def fit(self, values: Any) -> Self:
        if not isinstance(values, Windows):
            raise ValueError("windows come from the source series. Use that in place of table.")
        layout, steps, numbers, categories = self.layout, values.covered(), {}, {}
        real = steps if layout.forecast else steps[steps[:, -1] == 0]
        for (name, kind), column in zip(layout.columns.items(), real.T[len(layout.targets) :], strict=False):
            if kind == "number":
                numbers[name] = Number().fitted(column).to_stored()
            else:
                codes, counts = np.unique(column[~np.isnan(column)], return_counts=True)
                categories[name] = tuple(codes[np.argsort(-counts, kind="stable")[:MOST_ONE_HOT]].tolist())
        span, step = np.ptp(real[:, -2]), layout.clock.seconds
        cycles = tuple(name for name, length in _CYCLES.items() if 0 < 1.5 * step < length <= span / 2)
        learned = {"numbers": numbers, "categories": categories, "cycles": cycles}
        return self.model_copy(update=learned | {"marks_gaps": bool(steps[:, -1].any())})

    def inherit(self, earlier: Self) -> Self | None:
        own, theirs = self.layout, earlier.layout
        if own == theirs:
            return earlier
        is_alike = all(getattr(own, x) == getattr(theirs, x) for x in ("columns", "known", "window", "clock"))
        is_alike &= len(own.targets) == len(theirs.targets)
        return earlier.model_copy(update={"layout": own}) if is_alike else None

    def encode(self, values: Array) -> Array:
        return by_step(values, lambda x: self._encode(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1))

    def _encode(self, steps: Array) -> Array:
        layout, parts = self.layout, list[Array]()
        targets, columns, time, known, later, lacks = np.split(
            steps, np.cumsum([len(layout.targets), len(layout.columns), 1, len(layout.known), 1]), 1
        )
        if layout.forecast:
            parts.append(np.nan_to_num((targets - layout.forecast.offset) / layout.forecast.scale))
        parts += map(self._column, [*layout.columns, *layout.known], [*columns.T, *known.T])
        for name in self.cycles:
            angles = np.hstack([x % _CYCLES[name] * _HARMONICS for x in (time, later)]) * (
                2 * np.pi / _CYCLES[name]
            )
            parts += [np.sin(angles), np.cos(angles)]
        encoded = np.hstack([*parts, *[1 - lacks] * (not layout.forecast), *[lacks] * self._marks])
        # The padding of a sequence is all zeros, and no other step is.
        return (encoded if layout.forecast else encoded * (1 - lacks)).astype(np.float32)

    @property
    def _marks(self) -> bool:
        return self.marks_gaps and self.layout.forecast is not None

    @cached_property
    def _numbers(self) -> dict[str, Feature]:
        return {name: Feature.from_stored(stored) for name, stored in self.numbers.items()}

    def _column(self, name: str, values: Array) -> Array:
        if name in self.numbers:
            return self._numbers[name].encode(values)
        return values[:, None] == np.array(self.categories[name])

    def oddities(self, columns: Array) -> Iterator[tuple[str, str]]:
        """Of new rows, by column, why the model may misread it."""
        for name, values in zip(self.layout.columns, columns.T, strict=True):
            if name in self.categories:
                unseen = (~np.isin(values, [*self.categories[name], EMPTY])).sum()
                if unseen and len(self.categories[name]) < MOST_ONE_HOT:
                    yield name, f"{unseen:,} of its cells hold values that training did not"
            elif np.isnan(values).all():
                yield name, "it is empty"
            elif len(values) >= _FEWEST_TO_JUDGE and (reason := self._numbers[name].misfit(values)):
                yield name, reason

    def as_input(self) -> Input:
        if not (forecast := self.layout.forecast):
            return Input(self.shape)
        columns = sum(self._column(name, np.zeros(1)).shape[1] for name in self.layout.columns)
        return Input(
            self.shape, history=History(len(self.layout.targets), columns, forecast.horizon, forecast.season)
        )

    def summary(self) -> str:
        layout = self.layout
        names = [
            *layout.targets,
            *(name + " (known ahead)" * (name in layout.known) for name in layout.columns),
        ]
        names += [f"the time of the {name}" for name in self.cycles]
        return f"{layout.window:,} steps of {', '.join(names[:30])}{', ...' * bool(names[30:])}"
