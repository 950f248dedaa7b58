"""The next steps of a series, with intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from cltrain.data.arrays import Chunk
from cltrain.data.description import Forecasting, Target
from cltrain.data.rows import chunks_of
from cltrain.data.samples import Arrays, Samples
from cltrain.engine import Tensor, concat, is_finite, maximum, where
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import ShapeError
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.losses.regression import Quantile
from cltrain.nn.metrics.regression import R2, Coverage, Mae, Mse, Rmse
from cltrain.tasks.base import Baseline, Columns, Proposal
from cltrain.tasks.forecast.report import Backtest
from cltrain.tasks.regression.quantiles import QuantileRegression
from cltrain.tasks.regression.units import Units
from cltrain.tasks.sections import Section


class Forecast(QuantileRegression):
    """Forecasts the next `horizon` steps of the source `series`: the median, and an 80% interval around it.

    The `quantile` loss sets other intervals. Without that loss there are none.
    """

    known_as = ("forecasting", "time_series")
    lists = "steps"
    evaluates_baseline = True

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return target.forecast is not None

    @property
    def _about(self) -> Forecasting:
        if self.target.forecast is None:
            raise self.error(
                "a forecast needs the source series with a 'horizon'. 'init --horizon N' writes one."
            )
        return self.target.forecast

    @property
    def quantiles(self) -> tuple[float, ...]:
        has_intervals = not self.losses or any(isinstance(loss, Quantile) for loss in self.losses)
        return super().quantiles if has_intervals else (0.5,)

    @property
    def width(self) -> int:
        return self._about.horizon * super().width

    def default_metrics(self) -> list[Metric]:
        return [Mae(), Rmse(), Mse(), *[Coverage()] * (len(self.quantiles) > 1)]

    def unfit_reason(self, component: Loss | Metric) -> str | None:
        if isinstance(component, R2) or (isinstance(component, Loss) and component.takes_logits):
            return "it does not judge forecasts. Remove it."
        return super().unfit_reason(component)

    def fit(self, output: Tensor) -> Self:
        """The network works in the units of its window's first channels, and its output may be flat."""
        about, target = self._about, self.target
        shape = (about.horizon, self.width // about.horizon)
        if self.shape not in (shape, (self.width,)):
            self.expect_shape(
                shape, "a row for each step", "End the model with 'forecaster: $outputs' or 'dense: $outputs'"
            )
        if self.final_activation:
            raise ShapeError(f"a forecast cannot end in {self.final_activation}. Remove it.")
        offset = (np.array(about.offset) - (target.shift or 0.0)) / target.unit
        units = Units(*(tuple(np.resize(x, shape[1])) for x in (offset, np.array(about.scale) / target.unit)))
        return self.model_copy(update={"shape": shape, "units": units})

    def prepare(self, batch: Batch) -> Batch:
        """A step without a value counts in no loss or metric."""
        is_known = is_finite(batch.target)
        return replace(
            batch,
            target=where(is_known, batch.target, 0.0),
            weight=batch.weighted(is_known.astype("float32")),
        )

    def for_loss(self, batch: Batch, loss: Loss) -> Batch:
        batch = super().for_loss(replace(batch, output=batch.output.reshape(-1, *self.shape)), loss)
        return (
            replace(batch, weight=batch.weight[:, :, None])
            if isinstance(loss, Quantile) and batch.weight is not None
            else batch
        )

    def predict(self, output: Tensor) -> Tensor:
        sorted_ = super().predict(output.reshape(-1, *self.shape))
        median = concat([sorted_[..., self._median]] * len(self.quantiles), -1)
        wider = median + (sorted_ - median) * self._about.widening
        return maximum(wider, self._floors) if any(self._about.never_negative) else wider

    @property
    def _floors(self) -> Array:
        zero = (0 - np.array(self.target.shift or 0.0)) / self.target.unit
        return np.tile(np.where(self._about.never_negative, zero, -np.inf), len(self.quantiles))

    def table(self, chunk: Chunk[Arrays], predictions: Array) -> Columns:
        """A row for each step of each series."""
        assert chunk.cells is not None
        keys: dict[str, Sequence[Any]] = {name: chunk.cells.column(name) for name in chunk.cells.names}
        for name in self._about.time_columns:
            keys[name] = [*map(int, keys[name])] if all(map(str.isdecimal, keys[name])) else keys[name]
        return keys | dict(self.columns(predictions.reshape(-1, self.shape[-1])))

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        season, scores = self._about.season, self._seasonal_naive(inputs)
        name = f"repeats the last {season:,} steps (the seasonal naive forecast)"
        output = (scores - self.units.offset) / self.units.scale
        return Baseline(name if season > 1 else "repeats the last value", scores, output)

    def beats(self, scores: Mapping[str, float], baseline: Mapping[str, float], samples: int) -> bool:
        """Overlapping forecasts count as many as the steps that they cover."""
        return super().beats(scores, baseline, samples + self._about.horizon - 1)

    def _history(self, windows: Array) -> Array:
        count = self.target.outputs
        return windows[..., :count] * np.array(self.units.scale[:count]) + self.units.offset[:count]

    def _seasonal_naive(self, inputs: Arrays) -> Array:
        """Its intervals are those of normal errors, as large as in the window, that add up by season."""
        (horizon, _), season, parts = self.shape, self._about.season, []
        steps, deviates = np.arange(horizon), np.array([NormalDist().inv_cdf(q) for q in self.quantiles])
        widths = np.sqrt(steps // season + 1)[:, None, None] * deviates[:, None]
        for past in map(self._history, chunks_of(*inputs.values())):
            errors = (
                past[:, season:] - past[:, :-season]
                if past.shape[1] > season
                else past - past.mean(1)[:, None]
            )
            spread = np.sqrt((errors**2).mean(1))[:, None, None]
            forecast = past[:, steps % season - season, None] + spread * widths
            parts.append(
                np.maximum(forecast.reshape(len(past), *self.shape), self._floors).astype(np.float32)
            )
        return np.concatenate(parts)

    def sections(self, scores: Array, targets: Array, samples: Samples[Array]) -> list[Section]:
        def raw(values: Array) -> Array:
            return self.target.from_stored(values.reshape(*values.shape[:2], -1, self.target.outputs))

        [windows], middle = samples.inputs.values(), self._median.start // self.target.outputs
        backtest = Backtest(
            self.target.columns,
            self.quantiles,
            getattr(windows, "starts", np.arange(len(scores))),
            raw(scores),
            raw(self._seasonal_naive(samples.inputs))[:, :, middle],
            self.target.from_stored(targets),
            lambda row: self.target.from_stored(self._history(windows[row])),
        )
        return backtest.sections(middle)

    def propose(self) -> Proposal:
        return Proposal("each step's median and 80% interval")
