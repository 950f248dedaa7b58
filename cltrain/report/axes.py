"""From values to places along one side of a chart."""

import math
from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array


class Axis:
    """Spans the values that it can show, from `start` to `end` in the drawing."""

    def __init__(
        self,
        values: Sequence[float] | Array,
        start: float,
        end: float,
        log: bool = False,
        whole: bool = False,
    ):
        self.start, self.end, self._log, self._whole = start, end, log, whole
        scaled = self._scaled(values)
        scaled = scaled[np.isfinite(scaled)]
        low, high = (float(scaled.min()), float(scaled.max())) if scaled.size else (0.0, 1.0)
        flat = high - low <= 1e-6 * abs(high)
        margin = (0.5 if log or whole else abs(high) / 10 or 1) if flat else (high - low) * 0.04
        self._low, self._high = low - margin, high + margin

    def __call__(self, values: Sequence[float] | Array) -> Array:
        """Not finite for what cannot be shown."""
        return self.start + (self._scaled(values) - self._low) / (self._high - self._low) * (
            self.end - self.start
        )

    def _scaled(self, values: Sequence[float] | Array) -> Array:
        with np.errstate(all="ignore"):
            return (np.log10 if self._log else np.asarray)(np.asarray(values, np.float64))

    def ticks(self) -> list[tuple[float, str]]:
        """Places and labels."""
        if self._log and self._high - self._low >= 1:
            stride = math.ceil((self._high - self._low) / 6)
            factors = (1, 3) if self._high - self._low < 3 else (1,)
            powers = range(math.floor(self._low), math.ceil(self._high) + 1, stride)
            values = [factor * 10.0**power for power in powers for factor in factors]
        else:
            ends = (10**self._low, 10**self._high) if self._log else (self._low, self._high)
            values = _round_values(*ends, least_step=1 if self._whole else 0)
        first, last = sorted((self.start, self.end))
        placed = zip(self(values).tolist(), values, strict=True)
        return [(place, _label(value)) for place, value in placed if first <= place <= last]


def _round_values(low: float, high: float, least_step: float) -> list[float]:
    rough = max((high - low) / 6, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _label(value: float) -> str:
    if value and not 0.99e-4 <= abs(value) < 1e12:
        digits, power = f"{value:.6e}".split("e")
        return f"{float(digits):g}e{int(power)}"
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size and (size > 1e3 or abs(value) >= 1e4 or value % 1e3 == 0):
            return f"{value / size:.8g}{letter}"
    return f"{value:.8g}"
