"""Series that a trained model is given: histories to go on from, or sequences to label."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cltrain.data.arrays import Chunk
from cltrain.data.features import Number
from cltrain.data.features.window import Window
from cltrain.data.samples import Arrays, Samples
from cltrain.data.schema import INPUT, Schema
from cltrain.data.series.layout import SeriesLayout
from cltrain.data.series.periods import written
from cltrain.data.series.timeline import Timeline, read_timeline
from cltrain.data.series.windowing import Grid, on_grid, whole_sequences
from cltrain.data.sources.new_tables import NewTable
from cltrain.data.tables.cells import GAPS, Cells
from cltrain.data.tables.layout import TableLayout
from cltrain.data.targets.tables import known_targets
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.nn.building.tree import OUTPUT

_log = logging.getLogger(__name__)
_MOST_VALUES = 1 << 22


def layout_of(schema: Schema) -> SeriesLayout:
    feature = schema.features.get(INPUT)
    if not isinstance(feature, Window):
        raise InputError("the model did not learn from the source series. Start a new run.")
    return feature.layout


class NewSeries(NewTable):
    def __init__(self, schema: Schema, layout: TableLayout, declared: frozenset[str]):
        self.layout, self._model = (own := layout_of(schema)), schema
        self.needed = [*own.ids, *own.time, *own.targets, *own.columns]
        super().__init__(replace(schema, features=dict.fromkeys(self.needed, Number())), layout, declared)

    def chunks(self, path: Path, labelled: bool = False) -> Iterator[Cells]:
        """One, since the rows of a series may lie anywhere in the file."""
        yield Cells.joined(list(super().chunks(path, labelled)))

    def encode(self, cells: Cells) -> Iterator[Chunk[Arrays]]:
        """A sample for each series. A forecast's `cells` name its steps, `horizon` rows a sample."""
        layout, timeline = self.layout, self._timeline(cells)
        opens = np.flatnonzero(timeline.opens)
        ids = {name: timeline.texts(name, opens) for name in layout.ids}
        names = [", ".join(each) for each in zip(*ids.values(), strict=True)] or [str(cells.path)]
        if layout.forecast:
            grid = on_grid(timeline, self._dialect.most_values)
            self._check(grid)
            times = grid.times[grid.ends[:, None] + np.arange(layout.horizon)].ravel()
            example = timeline.texts(layout.time[0], [-1])[0] if layout.time else ""
            columns = {name: np.repeat(each, layout.horizon).tolist() for name, each in ids.items()}
            keys = Cells.of(cells.path, columns | written(layout.time, layout.clock, times, example))
            raw, each = grid.history(grid.ends), layout.horizon
        else:
            raw, keys, each = whole_sequences(timeline), cells.take(timeline.rows[opens]), 1
        inputs, size = self._model.encode({INPUT: raw})[INPUT], math.ceil(_MOST_VALUES / raw[0].size)
        for start in range(0, len(names), size):
            part = keys if size >= len(names) else keys.take(slice(start * each, (start + size) * each))
            yield Chunk(names[start : start + size], {INPUT: inputs[start : start + size]}, cells=part)

    def samples(self, path: Path) -> Samples[Array]:
        """A backtest covers what follows the training file, or else all that it can."""
        [cells], target = self.chunks(path, labelled=True), self._model.targets[OUTPUT]
        timeline, names = self._timeline(cells), target.table_columns
        if not self.layout.forecast:
            return labelled_sequences(timeline, names, lambda x: known_targets(x, names, self.reader, target))
        grid, is_new = on_grid(timeline), timeline.has_target & (timeline.times > self.layout.end)
        goes_on = is_new.any() and timeline.times.min() <= self.layout.end and self.layout.time
        if goes_on:
            _log.info("The backtest starts where the training file ends. Earlier rows are its history.")
        if not len(origins := grid.origins(timeline.times[is_new].min() if goes_on else -np.inf)):
            raise InputError(f"{path}: no series has a history and then values to compare a forecast with.")
        return Samples({INPUT: grid.history(origins)}, {OUTPUT: grid.future(origins)})

    def _timeline(self, cells: Cells) -> Timeline:
        timeline = read_timeline(cells, self.layout, self.reader)
        feature = self._model.features[INPUT]
        assert isinstance(feature, Window)
        for name, oddity in feature.oddities(timeline.values[:, len(self.layout.targets) :]):
            _log.warning("%s: the column '%s' is unlike that of training: %s.", cells.path, name, oddity)
        if not self.layout.forecast:
            return timeline
        timeline = timeline.without_repeats().from_first_target()
        steps = np.diff(timeline.steps())[~timeline.opens[1:]]
        if len(steps) >= 5 and steps.min() > 1 and not self.layout.gaps_are_zero and self._may_refuse:
            raise InputError(
                f"{cells.path}: the model learned from {self.layout.clock.summary()}, and this file has "
                f"{timeline.find_clock().summary()}. Resample it. If the rest are gaps, add --as-is."
            )
        return timeline

    def _check(self, grid: Grid) -> None:
        layout, timeline = self.layout, grid.timeline
        opens, future = np.flatnonzero(timeline.opens), grid.ends[:, None] + np.arange(layout.horizon)
        for name, place in zip(layout.known, layout.known_places, strict=True):
            if len(lacking := np.argwhere(np.isnan(grid.given[future, place]))):
                series, step = lacking[0]
                raise InputError(
                    f"{timeline.cells.path}: the model needs '{name}' for the {layout.horizon:,} steps "
                    f"ahead, and step {step + 1:,}{timeline.of_series(opens[series])} lacks it. After the "
                    f"history, add a row for each, with its time and '{name}', and with the target empty."
                )
        if len(short := np.flatnonzero(grid.ends - grid.firsts < layout.window)):
            _log.warning(
                "%s: the model looks back %s steps, and the history%s has %s%s. Its first value stands in "
                "for the rest, so the forecast is less sure than its interval says.",
                *(timeline.cells.path, f"{layout.window:,}", timeline.of_series(opens[short[0]])),
                *(
                    f"{(grid.ends - grid.firsts)[short[0]]:,}",
                    f" ({len(short):,} are short)" * (len(short) > 1),
                ),
            )


def labelled_sequences(
    timeline: Timeline, names: Sequence[str], read: Callable[[Cells], tuple[Array, Array]]
) -> Samples[Array]:
    """`read` gives the rows that have a target, and their targets, of a table with a row for each sequence.

    A label may stand in every row of its sequence, or in only some.
    """
    series, opens = timeline.opens.cumsum() - 1, np.flatnonzero(timeline.opens)
    every = np.arange(len(series))
    labels = np.array([timeline.texts(name, every) for name in names], object).T
    given = np.array([any(text.lower() not in GAPS for text in row) for row in labels])
    chosen = np.maximum(np.maximum.reduceat(every * given, opens), opens)
    if len(others := np.flatnonzero(given & (labels != labels[chosen[series]]).any(1))):
        place = others[0]
        raise timeline.error(
            place,
            f"expected one '{names[0]}' for the whole sequence{timeline.of_series(place)}, found "
            f"'{labels[place, 0][:40]}' and '{labels[chosen[series[place]], 0][:40]}'. To forecast it, "
            "give the source a 'horizon'.",
        )
    rows, targets = read(timeline.cells.take(timeline.rows[chosen]))
    return replace(Samples({INPUT: whole_sequences(timeline)}, {}).take(rows), targets={OUTPUT: targets})
