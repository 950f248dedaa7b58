"""Whether a target drifts over time, and what a model should then make of later dates."""

from typing import Literal

import numpy as np

from cltrain.engine.graph.dtypes import Array

Trend = Literal["hold", "extend", "none"]
_YEAR = 365.25 * 86_400
_ORIGINS, _HORIZON, _RECENT, _CLEAR_GAIN, _FEWEST = (0.5, 0.65, 0.8), 0.2, 0.2, 0.9, 20


def find_trend(seconds: Array, values: Array) -> Trend:
    """By backtests of three plain forecasts: the mean so far, the recent mean, and a straight line.

    `values` has a row of numbers for each time.
    """
    order = np.argsort(seconds, kind="stable")[: np.count_nonzero(~np.isnan(seconds))]
    if len(order) < _FEWEST:
        return "hold"
    years, values = (seconds[order] - seconds[order[0]]) / _YEAR, values[order].astype(np.float64)
    if years[-1] > 1.9:  # The month is an input of its own, so a yearly cycle is no drift.
        angles = 2 * np.pi * years
        terms = np.stack([np.sin(angles), np.cos(angles), years, np.ones_like(years)], 1)
        values = values - terms[:, :2] @ np.linalg.lstsq(terms, values, rcond=None)[0][:2]
    line, errors = np.stack([years, np.ones_like(years)], 1), np.zeros(3)
    for origin in _ORIGINS:
        recent, now, end = (int(len(order) * (origin + each)) for each in (-_RECENT, 0, _HORIZON))
        slope = np.linalg.lstsq(line[:now], values[:now], rcond=None)[0]
        forecasts = values[:now].mean(0), values[recent:now].mean(0), line[now:end] @ slope
        errors += [np.square(values[now:end] - each).mean() for each in forecasts]
    if errors[2] < _CLEAR_GAIN**2 * errors[:2].min():
        return "extend"
    return "hold" if errors[1] < _CLEAR_GAIN * errors[0] else "none"
