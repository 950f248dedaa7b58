"""The head of a forecast."""

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from cltrain.engine import Tensor, concat, constant, exp, log, moments, pad, relu, sqrt, tanh
from cltrain.errors import ShapeError
from cltrain.nn.layer import History, Layer, Layers, Scope, expect_axes

_TINY = 1e-8
_RECENT = 8
_PACE = {"seasons": 6.0, "trend": 6.0, "spread": 2.0, "kernel": 0.5, "effects": 0.3}
"""Factors on weights, which under Adam are factors on their learning rates. Few weights may learn faster."""


class Forecaster(Layer):
    """Forecasts the source `series`. Shape: (batch, window, channels) -> (batch, horizon, values).

    It standardises each target by its own window, maps that to the horizon linearly, and undoes the
    standardisation. It starts as an average of the last seasons. Intervals widen with the window's noise.
    """

    nested = ("layers",)
    known_as = ("dlinear", "nlinear", "rlinear", "revin", "forecast")

    units: PositiveInt
    """`$outputs`: the values of the whole forecast, over all steps, quantiles and targets."""
    hidden: NonNegativeInt = 32
    """The width of the layer that reads the other columns and the calendar at each step. With 0 none does."""
    layers: Layers | None = None
    """Further layers, such as `lstm`. They read the standardised window, and correct the forecast."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "window", "channels")
        if not (about := scope.history(x)):
            raise ShapeError(
                "expected the windows of the source series with a 'horizon'. Make it the first layer"
            )
        (batch, window, _), (targets, _, horizon, _) = x.shape, about
        quantiles, rest = divmod(self.units, horizon * targets)
        if rest or not quantiles:
            raise ShapeError(
                f"expected a multiple of {horizon * targets} units. Write 'forecaster: $outputs'"
            )
        mean, variance = moments(x[..., :targets], 1, keepdims=True)
        std = sqrt(variance) + _TINY
        past = (x[..., :targets] - mean) / std
        others = x[..., targets:] if x.shape[2] > targets else None

        spread = self._log_spread(scope, past, about)
        forecast, adjusted = scope.weight("bias", (horizon, targets), "zeros"), past
        if others is not None and self.hidden:
            # What the columns explain is taken out of the past, and added to the steps that they foretell.
            hidden = relu(_dense(scope, "hidden", others, self.hidden, "glorot_uniform"))
            effects = _dense(scope, "effects", hidden, 3 * targets) * _PACE["effects"]
            ahead = pad(effects[:, -horizon:, targets:], [(0, 0), (max(horizon - window, 0), 0), (0, 0)])
            adjusted = past - effects[..., :targets]
            forecast, spread = forecast + ahead[..., :targets], spread + tanh(ahead[..., targets:])
        forecast += (adjusted.mT @ _kernel(scope, window, about)).mT
        if others is not None and about.columns:
            leading = _dense(scope, "leading", others[..., : about.columns], targets, "glorot_uniform")
            forecast += (leading.mT @ _lags(scope, "leading_lags", window, horizon)).mT
        if self.layers:
            found = scope.run("layers", past if others is None else concat([past, others], 2))
            forecast += _dense(scope, "correction", found.reshape(batch, -1), horizon * targets).reshape(
                batch, horizon, targets
            )

        steps = np.linspace(-1, 1, quantiles)[:, None] * (quantiles > 1)
        offsets = scope.weight("quantiles", (quantiles, targets), "zeros") + steps
        y = forecast[:, :, None] + exp(spread)[:, :, None] * offsets
        return (y * std[:, None] + mean[:, None]).reshape(batch, horizon, -1)

    def _log_spread(self, scope: Scope, past: Tensor, about: History) -> Tensor:
        """Of each step's interval. It starts at the seasonal naive forecast's error within the window."""
        window, lag = past.shape[1], about.season if about.season < past.shape[1] else 1
        changes = [abs(past[:, n:] - past[:, :-n]) if n < window else abs(past) for n in (lag, 1)]
        noises = [log(each.mean(1, keepdims=True) + 0.02) for each in (*changes, changes[1][:, -_RECENT:])]
        weights = scope.weight("spread", (len(noises) + 2,), "zeros") * _PACE["spread"]
        growth = np.log(np.arange(1, about.horizon + 1) / about.horizon)[:, None]
        spread = noises[0] + weights[-1] + weights[-2] * growth + 0.3
        return sum((noise * weights[i] for i, noise in enumerate(noises)), spread)


def _dense(scope: Scope, name: str, x: Tensor, units: int, start: str = "zeros") -> Tensor:
    kernel = scope.weight(f"{name}_kernel", (x.shape[-1], units), start)
    return x @ kernel + scope.weight(f"{name}_bias", (units,), "zeros")


def _lags(scope: Scope, name: str, window: int, horizon: int) -> Tensor:
    """A weight from each step of the past to each of the future. Older steps learn more slowly."""
    return scope.weight(name, (window, horizon), "zeros") * np.arange(window, 0, -1)[:, None] ** -0.5


def _kernel(scope: Scope, window: int, about: History) -> Tensor:
    """The sum of three maps. Two have few weights and learn quickly, which is what a short series needs."""
    season, horizon = about.season, about.horizon
    # From each past season to each coming one, for all their steps alike.
    past, coming = window // season, -(-horizon // season)
    fading = 0.6 ** np.arange(past)[::-1, None]
    weights = _PACE["seasons"] * _lags(scope, "seasons", past, coming) + fading / fading.sum()
    seasons = (weights[:, None, :, None] * np.eye(season)[:, None]).reshape(past * season, -1)
    seasons = pad(seasons[:, :horizon], [(window - past * season, 0), (0, 0)])
    # From the recent level, and from its rise over a season, to curves that fade along the horizon.
    age, ahead = np.arange(window)[::-1, None], np.arange(horizon)
    levels = np.array([0, 0.7, 0.95]) ** age
    levels /= levels.sum(0)
    compared = levels * (age + season < window)
    recent = np.hstack([levels, compared - np.roll(compared, -season, 0)])
    curves = np.stack([np.ones(horizon), np.exp(-4 * ahead / horizon), (ahead + 1) / horizon])
    trend = scope.weight("trend", (6, 3), "zeros") * _PACE["trend"]
    trend = constant(recent.astype("f4")) @ trend @ constant(curves.astype("f4"))
    return _PACE["kernel"] * _lags(scope, "kernel", window, horizon) + seasons + trend
