"""What the columns of a table of series mean. A checkpoint stores it."""

from typing import Literal

from pydantic import PositiveInt

from cltrain.data.description import Forecasting, Record
from cltrain.data.series.clock import Clock

EMPTY = 0
"""The code of a category's empty cell."""


class SeriesLayout(Record):
    """A raw step holds the targets, the other columns and its time; then the known columns and the time of
    the step that lies `horizon` ahead; and last 1 if it lacks a target or is padding."""

    time: tuple[str, ...] = ()
    has_dates: bool = False
    ids: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """Those that are forecast. A label is not among them."""
    columns: dict[str, Literal["number", "category"]] = {}  # noqa: RUF012
    known: tuple[str, ...] = ()
    window: PositiveInt = 1
    forecast: Forecasting | None = None
    clock: Clock = Clock()
    gaps_are_zero: bool = False
    cuts: tuple[float | None, float | None] = (None, None)
    """The first times of the validation and the test split."""
    end: float = 0
    """The last time at which the training file had a target."""

    @property
    def horizon(self) -> int:
        return self.forecast.horizon if self.forecast else 0

    @property
    def known_places(self) -> list[int]:
        return [len(self.targets) + list(self.columns).index(name) for name in self.known]
