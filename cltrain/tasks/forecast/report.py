"""A rolling backtest: the forecasts beside what happened, and how the error grows along the horizon."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.tasks import sections as s

_MOST_CHARTED, _MOST_STEPS, _NAIVE = 3, 300, "seasonal naive"


@dataclass(frozen=True)
class Backtest:
    """Arrays are in the targets' units, with the axes (forecasts, steps, targets)."""

    columns: Sequence[str]
    quantiles: Sequence[float]
    origins: Array
    """Rising. Those of two series are further apart than a window."""
    forecasts: Array
    """With an axis of quantiles before the targets."""
    naive: Array
    true: Array
    history: Callable[[int], Array]

    def sections(self, median: int) -> list[s.Section]:
        true, horizon = np.ma.masked_invalid(self.true), self.true.shape[1]
        errors = {"model": abs(self.forecasts[:, :, median] - true), _NAIVE: abs(self.naive - true)}
        parts: list[s.Part] = [
            f"Each of the {len(true):,} forecasts saw only the steps before it. The plots show the latest, "
            f"made every {horizon:,} steps from step 0 on."
        ]
        parts += [self._plot(column, median) for column in range(len(self.columns))[:_MOST_CHARTED]]
        ahead = np.arange(1, horizon + 1)
        by_step = [s.Series(name, ahead, np.ma.filled(x.mean((0, 2)), np.nan)) for name, x in errors.items()]
        parts.append(s.Plot("mean absolute error", "steps ahead", by_step, "line"))
        header, rows = ["target", "mae", f"mae of the {_NAIVE}"], list[list[s.Cell]]()
        inside = (self.forecasts[:, :, 0] <= true) & (true <= self.forecasts[:, :, -1])
        for column, name in enumerate(self.columns):
            rows.append(
                [name, *(float(np.ma.filled(x[..., column].mean(), np.nan)) for x in errors.values())]
            )
            rows[-1] += [s.Share(float(np.ma.filled(inside[..., column].mean(), 0)))] * (
                len(self.quantiles) > 1
            )
        header += [f"inside the {self.quantiles[-1] - self.quantiles[0]:.0%} interval"] * (
            len(self.quantiles) > 1
        )
        return [s.Section("Backtest", [*parts, s.Table(header, rows)])]

    def _plot(self, column: int, median: int) -> s.Plot:
        """Forecasts of the last series that follow each other, after the history of the first of them."""
        horizon, rows = self.true.shape[1], [len(self.origins) - 1]
        while (len(rows) + 1) * horizon <= _MOST_STEPS and len(rows) < max(6, 60 // horizon):
            row = int(np.searchsorted(self.origins, self.origins[rows[0]] - horizon, "right")) - 1
            if row < 0 or self.origins[rows[0]] - self.origins[row] > horizon + len(self.history(row)) // 2:
                break
            rows.insert(0, row)
        steps = ((self.origins[rows] - self.origins[rows[0]])[:, None] + np.arange(horizon)).ravel()
        history, true = (
            self.history(rows[0])[-max(len(steps) // 2, 2 * horizon) :, column],
            self.true[rows, :, column].ravel(),
        )
        known = ~np.isnan(true)
        lines = [
            s.Series(
                "true", np.append(np.arange(-len(history), 0), steps[known]), np.append(history, true[known])
            )
        ]
        for place in dict.fromkeys([median, 0, len(self.quantiles) - 1]):
            label = "forecast" if place == median else f"p{100 * self.quantiles[place]:g}"
            lines.append(s.Series(label, steps, self.forecasts[rows, :, place, column].ravel()))
        lines.append(s.Series(_NAIVE, steps, self.naive[rows, :, column].ravel()))
        return s.Plot(self.columns[column], "step", lines, "line")
