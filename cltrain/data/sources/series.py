"""Time series in a table: windows to forecast from, or whole sequences with a label each."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from cltrain.data.description import Target
from cltrain.data.features import Feature
from cltrain.data.features.window import Window
from cltrain.data.samples import Samples
from cltrain.data.schema import INPUT, Dialect, Schema
from cltrain.data.series import defaults
from cltrain.data.series.layout import SeriesLayout
from cltrain.data.series.periods import as_one_column, calendar_columns
from cltrain.data.series.timeline import Timeline, read_timeline
from cltrain.data.series.windowing import on_grid, until
from cltrain.data.sources.base import RawData, Request
from cltrain.data.sources.new_series import NewSeries, labelled_sequences, layout_of
from cltrain.data.sources.table import TableFile
from cltrain.data.splits import Fraction
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.layout import Names
from cltrain.data.tables.values import ValueReader, infer_type
from cltrain.data.targets.arrays import UnfitTargets
from cltrain.data.targets.tables import table_targets
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import OUTPUT
from cltrain.spec.problems import ConfigError, Problem

_log = logging.getLogger(__name__)
Steps = Annotated[int, Field(ge=1, le=16_384)]


class Series(TableFile):
    """Time series in a table, a step a row. With `horizon` it forecasts the targets; without, it learns a
    label for each `id`. The other columns are inputs too."""

    known_as = ("time_series", "timeseries", "forecast", "sequences")
    hints: ClassVar = TableFile.hints | {
        "date": "time",
        "lookback": "window",
        "group": "id",
        "length": "window",
    }

    path: Path
    """A table's file, in any order of rows."""
    time: Annotated[Names, Field(max_length=5)] = ()
    """The column of dates or numbers that orders the rows, or a list such as [year, month, day]. Without it,
    each row is the next step."""
    id: Names = ()
    """For many series in one file, the column that tells them apart, or a list of columns."""
    horizon: Steps | None = None
    """How many steps to forecast."""
    window: Steps | None = None
    """How many steps the model sees. By default it follows the horizon, the season and the series' length."""
    known: Names = ()
    """Columns whose future is given, such as a price or a holiday."""
    ignore: Names = ()
    """Columns to leave out."""
    columns: dict[str, Literal["number", "category"]] = Field(default_factory=dict)
    """By name, the types of columns that would be misread."""
    season: Steps | None = None
    """The steps after which the series repeats. By default it follows the frequency."""
    gaps: Literal["unknown", "zero"] = "unknown"
    """What a missing row or target means. With `zero` it is 0, as on a day without sales."""
    test: Fraction = 0.0
    """The share of the rows, the latest, to keep as a test split. Validation comes before them."""

    @model_validator(mode="after")
    def _check_purpose(self) -> Self:
        if not self.horizon and not self.id:
            raise ValueError("expected 'horizon', to forecast, or 'id', to learn a label for each sequence.")
        for option in () if self.horizon else ("known", "season", "gaps", "test"):
            if getattr(self, option) != type(self).model_fields[option].default:
                raise ConfigError(
                    Problem("it is for forecasts. Add 'horizon', or remove it.", path=f".{option}")
                )
        if self.known and self.window and self.horizon and self.window < self.horizon:
            raise ValueError("with 'known', the window must be as long as the horizon at least. Raise it.")
        if self.window and self.season and self.window < self.season:
            raise ValueError("expected a window of one season at least. Raise 'window', or lower 'season'.")
        return self

    def named_columns(self) -> list[str]:
        return [*self.time, *self.id, *self.known, *self.ignore, *self.columns]

    def input_names(self) -> list[str]:
        return [INPUT]

    def features(self, cells: Cells, request: Request, names: Sequence[str]) -> dict[str, Feature]:
        return dict(self.from_cells(cells, request).schema.features)

    def from_cells(self, cells: Cells, request: Request) -> RawData:
        if request.target_is_input or list(request.outputs) != [OUTPUT]:
            raise UnfitTargets(
                "the source series has one head for all its targets. Remove 'target' from the model."
            )
        stored = layout_of(request.stored) if request.stored else None
        reader = ValueReader(
            self.decimal, self.date_order, declared=frozenset(map(cells.name_of, self.columns))
        )
        timeline = read_timeline(cells, self._roles(cells, stored), reader)
        if self.horizon:
            if request.outputs[OUTPUT] not in (None, "regression"):
                raise UnfitTargets("a forecast gives numbers. Remove the task, or the source's 'horizon'.")
            layout, target, splits = self._forecasts(timeline, self.horizon, request.validation, stored)
        else:
            layout, target, splits = self._sequences(timeline, request, reader)
        marks, orders = set(reader.marks.values()), set(reader.orders.values())
        dialect = Dialect(
            names=cells.names,
            has_header=cells.has_header,
            delimiter=cells.delimiter,
            decimal=marks.pop() if len(marks) == 1 else reader.decimal,
            date_order=orders.pop() if len(orders) == 1 else reader.date_order,
            ids=layout.ids,
        )
        feature = Window().model_copy(update={"layout": layout})
        return RawData(Schema({INPUT: feature}, {OUTPUT: target}, {}, dialect), splits)

    def _roles(self, cells: Cells, stored: SeriesLayout | None) -> SeriesLayout:
        given = {"time": self.time, "id": self.id, "target": self.target}
        given |= {"known": self.known, "ignore": self.ignore}
        named = {option: self.resolve(cells, names, option) for option, names in given.items()}
        roles: dict[str, str] = {}
        for option, name in ((option, name) for option, names in named.items() for name in names):
            if roles.setdefault(name, option) != option:
                raise self.error(f"'{name}' is also under '{roles[name]}'. Keep it in one place.", option)
        types: dict[str, Any] = dict(stored.columns if stored else {})
        types |= zip(self.resolve(cells, [*self.columns], "columns"), self.columns.values(), strict=True)
        inputs = [name for name in cells.names if roles.get(name, "known") == "known"]
        columns: dict[str, Any] = {name: types.get(name) or infer_type(cells, name) for name in inputs}
        for name in (name for name, kind in columns.items() if kind == "date"):
            raise self.error(
                f"the column '{name}' holds dates. Name it as 'time', or list it under 'ignore'."
            )
        if (time := named["time"])[1:] and time != calendar_columns(time):
            raise self.error(
                "expected columns named year, month or quarter, day, hour and minute, in this order.", "time"
            )
        if time and (kind := infer_type(as_one_column(cells, time), time[0])) == "category":
            found = next(filter(None, cells.column(time[0])), "")[:40]
            raise self.error(f"expected dates or numbers in the column '{time[0]}', found '{found}'.", "time")
        if not self.horizon and not columns:
            raise self.error(f"{self.path.name} has no column left to learn from.")
        return SeriesLayout(
            time=tuple(time),
            has_dates=bool(time and kind == "date"),
            ids=tuple(named["id"]),
            targets=tuple(named["target"] if self.horizon else ()),
            columns=columns,
            known=tuple(named["known"]),
            gaps_are_zero=self.gaps == "zero",
        )

    def _forecasts(
        self, timeline: Timeline, horizon: int, validation: float, stored: SeriesLayout | None
    ) -> tuple[SeriesLayout, Target, dict[str, Samples[Array]]]:
        """Each split is made from a table that ends where the split does, so it cannot hold later values."""
        timeline = timeline.without_repeats().from_first_target()
        layout = timeline.layout.model_copy(
            update={"clock": stored.clock if stored else timeline.find_clock()}
        )
        cuts = defaults.find_cuts(timeline, validation, self.test, horizon)
        if stored:
            cuts = stored.cuts if [x is None for x in cuts] == [x is None for x in stored.cuts] else cuts
        timeline = replace(timeline, layout=layout)
        train = until(timeline, train_end := cuts[1] if cuts[0] is None else cuts[0])
        length = defaults.usual_length(train) if len(train.rows) else 0
        if length < horizon + 2:
            raise self.error(
                f"the series{' typically' * bool(self.id)} has {length:,} steps to train on, too few to "
                f"forecast {horizon:,}. Lower it or the share of validation, or add earlier rows.",
                "horizon",
            )
        if stored and stored.forecast:
            forecast, window = (
                stored.forecast.model_copy(update={"horizon": horizon}),
                self.window or stored.window,
            )
        else:
            season = self.season or defaults.find_season(
                train, self.window or min(length // 2, defaults.LONGEST_WINDOW)
            )
            forecast = defaults.measure(train, horizon, season)
            window = self.window or max(
                defaults.choose_window(horizon, season, length), horizon * bool(self.known)
            )
        end = stored.end if stored else float(timeline.times[timeline.has_target].max())
        layout = layout.model_copy(update={"forecast": forecast, "window": window, "cuts": cuts, "end": end})
        timeline, splits = replace(timeline, layout=layout), {}
        spans = {"train": (None, train_end), "validation": cuts, "test": (cuts[1], None)}
        for name, (since, before) in spans.items():
            if name == "train" or since is not None:
                grid = on_grid(until(timeline, before))
                if not len(origins := grid.origins(since)):
                    raise self.error(f"no series has a history before a value of the {name} split. Add rows.")
                splits[name] = Samples({INPUT: grid.history(origins)}, {OUTPUT: grid.future(origins)})
        steps = int((grid.ends - grid.firsts).sum())
        if (missing := steps - int(grid.is_observed.sum())) and not stored:
            _log.warning(
                "%s: %s of the %s steps have no value. In a window the last value stands in for them, and "
                "they count in no score. If they mean 0, give the source 'gaps: zero'.",
                *(timeline.cells.path, f"{missing:,}", f"{steps:,}"),
            )
        target = Target(
            task="regression",
            columns=layout.targets,
            table_columns=layout.targets,
            target_shape=(horizon, len(layout.targets)),
            forecast=forecast,
        )
        return layout, target, splits

    def _sequences(
        self, timeline: Timeline, request: Request, reader: ValueReader
    ) -> tuple[SeriesLayout, Target, dict[str, Samples[Array]]]:
        lengths = np.unique(timeline.series, return_counts=True)[1]
        usual = min(int(np.quantile(lengths, 0.98, method="higher")), 2 * defaults.LONGEST_WINDOW)
        window = self.window or (layout_of(request.stored).window if request.stored else usual)
        if cut := int((lengths > window).sum()):
            _log.info(
                "%s of the sequences are longer than the window, so their last %d steps count.",
                f"{cut:,}",
                window,
            )
        layout = timeline.layout.model_copy(update={"window": window})
        names, facts = self.resolve(timeline.cells, self.target, "target"), {}

        def read(labels: Cells) -> tuple[Array, Array]:
            found = table_targets(
                labels, names, reader, request.outputs[OUTPUT], None, True, bool(request.classified)
            )
            facts.update(found.facts)
            return found.rows, found.values

        samples = labelled_sequences(replace(timeline, layout=layout), names, read)
        return layout, Target(**facts, table_columns=tuple(names)), {"train": samples}

    def new_table(self, schema: Schema) -> NewSeries:
        return NewSeries(schema, self, frozenset(self.columns))

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        return self.new_table(schema).samples(path)

    def review(self, data: RawData) -> Iterator[str]:
        yield from ()

    def holdout_for(self, data: RawData) -> None:
        return None
