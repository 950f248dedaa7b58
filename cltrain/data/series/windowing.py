"""The windows of a timeline. All that fills a gap comes from earlier steps of the same series."""

from dataclasses import dataclass

import numpy as np

from cltrain.data.series.timeline import Timeline
from cltrain.data.windows import windows
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_MOST_VALUES = 2**28


@dataclass(frozen=True)
class Grid:
    """Every step of every series, with `window` steps of padding before each and `horizon` steps after it.

    A forecast's *origin* is the place of its first step.
    """

    timeline: Timeline
    firsts: Array
    """For each series, the place of its first step."""
    ends: Array
    """And the place after its last target."""
    times: Array
    given: Array
    """The timeline's values, with NaN where it has none."""
    steps: Array
    """Raw, as `SeriesLayout` describes them."""

    @property
    def is_observed(self) -> Array:
        return np.asarray(~np.isnan(self.given[:, : len(self.timeline.layout.targets)]).all(1))

    def history(self, origins: Array) -> Array:
        length = self.timeline.layout.window
        return windows(self.steps, origins - length, length)

    def future(self, origins: Array) -> Array:
        layout = self.timeline.layout
        return windows(self.given[:, : len(layout.targets)].copy(), origins, layout.horizon)

    def origins(self, since: float | None = None) -> Array:
        """Those with some value on either side. A series that is long enough gives only whole windows.

        A backtest, which starts `since` a time, also takes only whole horizons where it has any.
        """
        layout, places = self.timeline.layout, np.arange(len(self.times))
        series = np.searchsorted(self.firsts - layout.window, places, "right") - 1
        firsts, ends = self.firsts[series], self.ends[series]
        lead = np.clip((ends - firsts) // 2, 1, layout.window)
        origins = places[(places >= firsts + lead) & (places < ends)]
        seen = np.append(0, self.is_observed.cumsum())
        has_both = (seen[origins + layout.horizon] > seen[origins]) & (
            seen[origins] > seen[origins - layout.window]
        )
        origins = origins[has_both]
        if since is None:
            return origins
        origins = origins[self.times[origins] >= since]
        is_whole = origins + layout.horizon <= ends[origins]
        return origins[is_whole | ~np.isin(series[origins], series[origins[is_whole]])]


def on_grid(timeline: Timeline, most_values: int | None = None) -> Grid:
    layout, step, count = timeline.layout, timeline.steps(), len(timeline.layout.targets)
    opens = np.flatnonzero(timeline.opens)
    observed = np.maximum.reduceat(np.where(timeline.has_target, step + 1, 0), opens)
    if layout.gaps_are_zero:  # A series then goes on for as long as any other.
        last = np.maximum.reduceat(np.where(timeline.has_target, timeline.times, -np.inf), opens)
        observed += layout.clock.between(last, np.full(len(last), last.max())).round().astype(int)
    sizes = layout.window + np.maximum(observed + layout.horizon, np.maximum.reduceat(step + 1, opens))
    if sizes.sum() * (timeline.values.shape[1] + 3) > (most_values := most_values or _MOST_VALUES):
        raise InputError(
            f"{timeline.cells.path}: with their gaps and padding the series have {sizes.sum():,} steps, "
            f"and so over {most_values:,} values. Correct any mistyped time, or use fewer series "
            "or columns, or longer steps."
        )
    starts = sizes.cumsum() - sizes
    firsts, every = starts + layout.window, np.arange(sizes.sum())
    places = firsts[timeline.opens.cumsum() - 1] + step

    latest = np.zeros(len(every), int)
    latest[starts], latest[places] = opens, np.arange(len(places))
    latest = np.maximum.accumulate(latest)
    times = layout.clock.after(timeline.times[latest], every - places[latest])

    given = np.full((len(every), timeline.values.shape[1]), np.nan)
    given[places] = timeline.values
    if layout.gaps_are_zero:
        inside = (every >= firsts.repeat(sizes)) & (every < (firsts + observed).repeat(sizes))
        given[inside, :count] = np.nan_to_num(given[inside, :count])
    filled = given.copy()
    filled[starts] = filled[firsts]
    filled = _filled_forward(filled, starts)
    ahead = np.roll(np.column_stack([filled[:, layout.known_places], times]), -layout.horizon, 0)
    steps = np.column_stack([filled, times, ahead, np.isnan(given[:, :count]).any(1)])
    return Grid(timeline, firsts, firsts + observed, times, given, steps)


def until(timeline: Timeline, end: float | None) -> Timeline:
    """What was there before this time."""
    return timeline if end is None else timeline.take(timeline.times < end)


def whole_sequences(timeline: Timeline) -> Array:
    """A window for each series, with its last steps. A shorter one is padded in front."""
    length, opens = timeline.layout.window, np.flatnonzero(timeline.opens)
    series = timeline.opens.cumsum() - 1
    left = np.append(opens[1:], len(series))[series] - np.arange(len(series))
    steps = np.full((len(opens) * length, timeline.values.shape[1] + 3), np.nan)
    steps[:, -1] = 1
    kept = _filled_forward(timeline.values, opens)[left <= length]
    steps[((series + 1) * length - left)[left <= length]] = np.pad(kept, ((0, 0), (0, 3)))
    return windows(steps, np.arange(len(opens)) * length, length)


def _filled_forward(values: Array, starts: Array) -> Array:
    """Each gap takes the value before it, but not from before one of the `starts`."""
    stands = ~np.isnan(values)
    stands[starts] = True
    return np.take_along_axis(values, np.maximum.accumulate(stands * np.arange(len(values))[:, None]), 0)
