"""The season, the window and the splits of a forecast, where the config leaves them open."""

import numpy as np

from cltrain.data.description import Forecasting
from cltrain.data.series.timeline import Timeline
from cltrain.engine.graph.dtypes import Array

LONGEST_WINDOW = 1024
_WIDENING = 1.3  # Over the root of how many horizons the training rows span.
_LONGEST_FOUND_SEASON, _MOST_STUDIED = 400, 2**16


def find_cuts(
    timeline: Timeline, validation: float, test: float, horizon: int
) -> tuple[float | None, float | None]:
    """The first times of the two splits, by shares of the rows. Each gets a horizon if that is spare."""
    times = np.sort(timeline.times[timeline.has_target])
    distinct, cuts = np.unique(times), list[float | None]()
    end = len(distinct)
    for share in (test, validation):
        if share:
            rows = np.searchsorted(times, distinct[end - 1], "right") - max(round(share * len(times)), 1)
            start = int(np.searchsorted(distinct, times[max(rows, 0)]))
            end = max(min(start, max(end - horizon, 2 * end // 3)), 1)
        cuts.append(float(distinct[min(end, len(distinct) - 1)]) if share else None)
    return cuts[1], cuts[0]


def usual_length(timeline: Timeline) -> int:
    """The steps of the series that a typical row belongs to."""
    opens = np.flatnonzero(timeline.opens)
    lengths = np.maximum.reduceat(timeline.steps() + 1, opens)
    return int(np.median(lengths.repeat(np.diff(opens, append=len(timeline.rows)))))


def find_season(train: Timeline, longest: int) -> int:
    """By the calendar. For times that are plain numbers, by the autocorrelation of the first target."""
    if train.layout.has_dates:
        return next((each for each in train.layout.clock.seasons() if each <= longest), 1)
    changes = (
        np.nan_to_num(np.diff(train.values[:_MOST_STUDIED, 0], prepend=np.nan)) * ~train.opens[:_MOST_STUDIED]
    )
    spectrum = abs(np.fft.rfft(changes - changes.mean(), 2 * len(changes))) ** 2
    likeness = np.fft.irfft(spectrum)[: min(longest, _LONGEST_FOUND_SEASON) + 1]
    if len(likeness) < 4 or not likeness[0]:
        return 1
    # A peak counts only after a trough, and the first of the high ones is no multiple of the season.
    likeness = np.where(np.minimum.accumulate(likeness) < 0, likeness / likeness[0], 0)
    is_peak = (likeness >= np.roll(likeness, -1)) & (
        likeness > max(0.8 * likeness.max(), 0.2, 4 / len(changes) ** 0.5)
    )
    return int(is_peak.argmax()) or 1


def choose_window(horizon: int, season: int, length: int) -> int:
    """Whole seasons: three and a half horizons and seven seasons, as far as the series' length allows."""
    wanted = min(max(3.5 * horizon, 7 * season, 48), max(LONGEST_WINDOW, horizon), 0.4 * length)
    return max(int(wanted) // season * season, season, min(2, length))


def measure(train: Timeline, horizon: int, season: int) -> Forecasting:
    targets: Array = np.ma.masked_invalid(train.values[:, : len(train.layout.targets)])
    mean, std = np.ma.filled(targets.mean(0), 0), np.ma.filled(targets.std(0), 0)
    # A small series among large ones would lose its digits to their mean.
    offset = np.where((abs(mean) > 3 * std) | (train.opens.sum() == 1), mean, 0)
    are_counts = (targets % 1 == 0).all(0) | ((targets == 0).mean(0) > 0.01) | train.layout.gaps_are_zero
    return Forecasting(
        horizon=horizon,
        season=season,
        offset=offset.tolist(),
        scale=np.where(std > 0, std, np.maximum(abs(mean), 1)).tolist(),
        never_negative=np.ma.filled(are_counts & (targets >= 0).all(0), False).tolist(),
        time_columns=train.layout.time or ("step",),
        widening=1 + _WIDENING * (horizon / len(np.unique(train.times))) ** 0.5,
    )
