"""The frequency of a series: how to count its steps, and which times follow."""

import re
from collections.abc import Iterator
from typing import Literal

import numpy as np

from cltrain.data.description import Record
from cltrain.data.tables.dates import DAY
from cltrain.engine.graph.dtypes import Array

_UNITS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
_JITTER = 0.3  # Of a step.
_FEW = 0.05


class Clock(Record):
    """Dates are seconds since 1970."""

    unit: Literal["number", "second", "weekday", "month", "month_end"] = "number"
    step: float = 1
    """In units."""
    weekdays: str = "1111111"
    """From Monday on, the days that the unit `weekday` counts."""

    def between(self, earlier: Array, later: Array) -> Array:
        """In steps, unrounded."""
        if self.unit == "weekday":
            return np.busday_count(_days(earlier), _days(later), self.weekdays) * 1.0
        if self.unit in ("month", "month_end"):
            return (_months(later) - _months(earlier)).astype(int) / self.step
        return (later - earlier) / self.step

    def after(self, times: Array, steps: Array) -> Array:
        if self.unit in ("number", "second"):
            return times + steps * self.step
        if self.unit == "weekday":
            days = np.busday_offset(_days(times), steps, "backward", self.weekdays)
        else:
            months = _months(times) + steps * int(self.step)
            days = (months + 1).astype("M8[D]") - 1
            if self.unit == "month":
                days = np.minimum(days, months + (_days(times) - _months(times)))
        return days.astype(int) * DAY + times % DAY

    def misfits(self, earlier: Array, later: Array) -> Array:
        """Whether these times are no whole number of steps apart."""
        steps = self.between(earlier, later)
        return (abs(steps - steps.round()) > _JITTER) | (steps < 0.5)

    @property
    def seconds(self) -> float:
        """Of a usual step; 0 if times are plain numbers."""
        return self.step * {"number": 0, "second": 1, "weekday": DAY}.get(self.unit, 30.44 * DAY)

    def seasons(self) -> list[int]:
        """The steps after which such a series usually repeats, the likeliest first."""
        if self.unit == "weekday":
            return [self.weekdays.count("1")]
        cycles = (DAY, 3600, 60) if self.seconds < DAY else (7 * DAY, 365.25 * DAY)
        steps = [cycle / self.seconds for cycle in cycles if self.seconds]
        return [round(x) for x in steps if x > 1.5 and abs(x / round(x) - 1) < 0.01]

    def summary(self) -> str:
        if self.unit == "number":
            return f"a step of {self.step:g}"
        if self.unit == "weekday":
            return f"a step on {self.weekdays.count('1')} days of the week"
        sizes = _UNITS if self.unit == "second" else {"year": 12, "month": 1}
        name = next((name for name, size in sizes.items() if self.step % size == 0), "second")
        count = self.step / sizes[name]
        return f"a step every {name}" if count == 1 else f"a step every {count:g} {name}s"

    def written(self, times: Array, example: str) -> list[str]:
        """Dates as in ISO 8601, with the precision of an `example` from the file."""
        if self.unit == "number":
            return [f"{time:.15g}" for time in times]
        shown = re.search(r"(T| )\d\d?:\d\d(:\d\d)?", example)
        if re.fullmatch(r"\d{4}[-/]\d\d", example):
            unit = "M"
        elif self.seconds < DAY or (times % DAY).any():
            unit = "ms" if self.seconds < 1 else "s" if (shown and shown[2]) or (times % 60).any() else "m"
        else:
            unit = "D" if not shown else "s" if shown[2] else "m"
        texts = np.datetime_as_string((times * 1000).round().astype("M8[ms]"), unit).tolist()  # type: ignore[call-overload]
        zone = "+00:00" * bool(self.seconds < DAY and ZONE.search(example))
        return [text.replace("T", shown[1] if shown else " ") + zone for text in texts]


ZONE = re.compile(r"(?<=:\d\d)(?:[.,]\d+)? *(Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$")


def find_clock(earlier: Array, later: Array, are_dates: bool) -> Clock:
    """From pairs of successive times. Where no clock fits them all, the likeliest."""
    clocks = list(_candidates(earlier, later, are_dates))
    return next((each for each in clocks if not each.misfits(earlier, later).any()), clocks[0])


def _candidates(earlier: Array, later: Array, are_dates: bool) -> Iterator[Clock]:
    gaps = np.sort(later - earlier)
    # Where many steps are missing, the usual gap is a multiple of the step.
    middle = (len(gaps) - 1) // 2
    for gap in gaps[[middle, min(2 + int(_FEW * len(gaps)), middle)]].tolist():
        if not are_dates:
            yield Clock(step=float(f"{gap:.9g}"))
            continue
        times = np.append(earlier, later)
        if gap >= 28 * DAY and not (gaps % (7 * DAY) == 0).all():
            at_end = (_months(times) != _months(times + DAY)).all()
            yield Clock(unit="month_end" if at_end else "month", step=round(gap / (30.44 * DAY)))
        # A logger's times wander, and a day has 23 hours when the clocks change.
        near = (round(gap / size) * size for size in _UNITS.values())
        step = next((each for each in near if abs(each - gap) <= 0.05 * gap), round(gap, 6))
        seen = np.bincount((_days(times).astype(int) + 3) % 7, minlength=7) > 0
        if step == DAY and not seen.all() and len(np.unique(times)) > 2 * seen.sum():
            yield Clock(unit="weekday", weekdays="".join(str(int(x)) for x in seen))
        yield Clock(unit="second", step=step)


def _days(times: Array) -> Array:
    return (times // DAY).astype(int).astype("M8[D]")


def _months(times: Array) -> Array:
    return _days(times).astype("M8[M]")
