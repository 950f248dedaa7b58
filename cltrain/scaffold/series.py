"""Configs for time series: which column is the time, which tell the series apart, and a model to suit."""

import re
from collections.abc import Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np

from cltrain.data.schema import INPUT
from cltrain.data.series.periods import as_one_column, calendar_columns
from cltrain.data.sources import base as sources
from cltrain.data.sources.new_series import layout_of
from cltrain.data.sources.series import Series
from cltrain.data.tables.cells import GAPS, Cells
from cltrain.data.tables.reader import TABLE_SUFFIXES, read_table
from cltrain.data.tables.structure import is_code_name, is_time_name, ranks
from cltrain.data.tables.values import infer_type
from cltrain.errors import InputError
from cltrain.nn.building.tree import OUTPUT
from cltrain.scaffold.base import Proposal, Request, scalar
from cltrain.scaffold.networks import head, model, task_lines
from cltrain.spec.problems import listed

OPTIONS = ("time", "id", "known", "window", "season", "gaps")
"""Those of the source that `--set` takes."""
_COUNTER = re.compile(
    r"(time ?)?(step|idx|index)|t|period|year|month|week|day|hour|frame|sample|cycle", re.IGNORECASE
)
_MOST_ID_CANDIDATES, _SHARE = 8, 0.15


def propose_for_series(request: Request) -> Proposal | None:
    if request.task and request.task.type_name == "forecast" and not request.horizon:
        raise InputError("say how many steps to forecast, with --horizon N.")
    if not request.horizon and not request.series:
        return None
    if request.data.is_dir() or request.data.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{request.data}: expected a table, with a row for each step of the series.")
    given: dict[str, Any] = {
        k: x.split(",") if k in ("time", "id", "known") else x for k, x in request.series.items()
    }
    cells = read_table(request.data, request.layout, [*request.targets, *given.get("id", ())])
    kinds = {name: infer_type(cells, name) for name in cells.names}
    types = {cells.name_of(name): feature.type_name for name, feature in request.columns.items()}
    options, notes = _options(cells, kinds | types, request, given)
    options |= {"columns": types} if types else {}
    layout = request.layout.model_dump(exclude_none=True)
    raw = Series.parse({"path": request.data, **options, **layout}).from_cells(
        cells, sources.Request({OUTPUT: request.reading}, validation=_SHARE)
    )
    feature, samples = (
        raw.schema.features[INPUT].fitted(raw.splits["train"].inputs[INPUT]),
        len(raw.splits["train"]),
    )
    about, task = layout_of(raw.schema), request.task_for(raw.schema.targets[OUTPUT])

    lines = [f"path: {request.path()}", *(f"{name}: {_written(value)}" for name, value in options.items())]
    lines += [f"window: {about.window}    # the steps that the model sees"] * ("window" not in options)
    if about.forecast:
        lines += [f"season: {about.forecast.season}"] * ("season" not in options)
        if about.columns and not about.known:
            lines.append("# known: [NAME]    # columns whose future is given, such as a price or a holiday")
    lines += request.layout_options(cells.guessed)
    config = (
        "data:\n  source:\n    series:\n" + "".join(f"      {line}\n" for line in lines) + task_lines(task)
    )
    count = len(np.unique(ranks([np.array(cells.column(name)) for name in about.ids]))) if about.ids else 1
    found = [
        f"{request.data}: {len(cells):,} rows of {count:,} {'series' if about.forecast else 'sequences'}"
    ]
    if about.forecast:
        season = about.forecast.season
        found[0] += f", with {about.clock.summary()}" + f" and a season of {season:,} steps" * (season > 1)
        found.append(f"The model forecasts {about.horizon:,} steps from {feature.summary()}.")
        config += _forecast_recipe(samples)
    else:
        shown = f" ({listed(task.target.classes, 8)})" if task.target.classes else ""
        found.append(
            f"The model reads {feature.summary()}: {task.type_name}, of {task.target.summary()}{shown}."
        )
        config += _sequence_recipe(samples, about.window, head(task))
    return Proposal(config, [f"{found[0]}.", *found[1:], *notes])


def _options(
    cells: Cells, kinds: dict[str, str], request: Request, given: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The source's, and a note on each guess."""
    targets, notes = [cells.name_of(name) for name in request.targets], []
    named = [cells.name_of(name) for key in ("id", "known") for name in given.get(key, ())]
    free = [name for name in cells.names if name not in (*targets, *named)]
    time = [*map(cells.name_of, given.get("time", ()))] or _time_columns(cells, free, kinds)
    free = [name for name in free if name not in time]
    if not targets:
        if len(targets := [name for name in free if kinds[name] == "number"]) != 1:
            raise InputError(
                f"{cells.path}: say which column to predict, with --target. "
                f"The columns are: {listed(cells.names, 50)}."
            )
        free.remove(targets[0])
    ids = given.get("id") or (_id_columns(cells, time, free) if time else [])
    free = [name for name in free if name not in ids]
    if not time:
        notes.append("No column holds the time, so each row is the next step. --set time=COLUMN names one.")
    ignored = [
        name
        for name in free
        if name not in map(cells.find, request.columns) and _says_nothing(cells, name, kinds[name])
    ]
    notes += [
        f"'{name}' only names, dates or counts the rows, or never changes, so it is ignored."
        for name in ignored
    ]
    known = given.get("known", [])
    if request.horizon and time and not known:
        known = _given_ahead(cells, targets, [name for name in free if name not in ignored], request.horizon)
        notes += [f"'{name}' goes on after the last target, so its future counts as known." for name in known]
    options = {
        "time": time,
        "id": ids,
        "target": targets,
        "horizon": request.horizon,
        "known": known,
        "ignore": ignored,
    }
    options = {name: x[0] if isinstance(x, list) and len(x) == 1 else x for name, x in options.items() if x}
    return options | {k: int(x) if x.isdecimal() else x for k, x in given.items() if k not in options}, notes


def _time_columns(cells: Cells, names: Sequence[str], kinds: dict[str, str]) -> list[str]:
    kinds = kinds | {x: infer_type(as_one_column(cells, [x]), x) for x in names if kinds[x] == "category"}
    dates = sorted((name for name in names if kinds[name] == "date"), key=lambda name: not is_time_name(name))
    counters = (
        x
        for x in names
        if kinds[x] == "number" and (is_time_name(x) or _COUNTER.fullmatch(x.replace("_", " ")))
    )
    parts = calendar_columns(names)
    return dates[:1] or (parts if parts[1:] else [*counters][:1])


def _id_columns(cells: Cells, time: Sequence[str], names: Sequence[str]) -> list[str]:
    """The fewest that leave each series hardly a repeated time. Such columns have few values."""
    codes = {name: ranks([np.array(cells.column(name))]) for name in (*time, *names)}
    times = ranks([codes[name] for name in time])
    rows, most = len(cells), 4 * np.bincount(times).max()
    fitting = [name for name in names if 0 < codes[name].max() < most]
    fitting = sorted(fitting, key=lambda name: (not is_code_name(name), codes[name].max()))[
        :_MOST_ID_CANDIDATES
    ]
    for chosen in chain.from_iterable(combinations(fitting, size) for size in range(4)):
        if ranks([times, *(codes[name] for name in chosen)]).max() + 1 >= 0.95 * rows:
            return sorted(chosen, key=cells.names.index)
    return []


def _says_nothing(cells: Cells, name: str, kind: str) -> bool:
    column = cells.column(name)
    distinct = set(column)
    if kind == "number" and len(distinct) == len(column) and all(map(str.isdecimal, distinct)):
        return max(map(int, distinct)) - min(map(int, distinct)) < 1.1 * len(column)
    return (
        kind == "date"
        or len(distinct) == 1
        or (kind == "category" and len(distinct) > max(len(column) / 2, 16))
    )


def _given_ahead(cells: Cells, targets: Sequence[str], names: Sequence[str], horizon: int) -> list[str]:
    """The columns that are filled in the file's last `horizon` rows, if those lack the targets."""

    def filled(name: str) -> list[bool]:
        return [cell.lower() not in GAPS for cell in cells.column(name)[-horizon:]]

    return [] if any(any(filled(name)) for name in targets) else [name for name in names if all(filled(name))]


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{scalar(name)}: {kind}' for name, kind in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(scalar, value))}]"
    return scalar(value) if isinstance(value, str) else str(value)


def _forecast_recipe(samples: int) -> str:
    size = 16 if samples < 500 else 32 if samples < 3000 else 128 if samples < 200_000 else 512
    epochs = int(np.clip(round((1000 if size < 128 else 300) * size / samples), 4, 60))
    return (
        f"  batch_size: {size}\n  validation: {_SHARE}    # the latest rows\n"
        + model(["forecaster: $outputs    # each step's median and 80% interval"])
        + "optimizer:\n  adamw: {lr: 5e-3, weight_decay: 0.1}\n"
        + "scheduler: cosine\n"
        + f"train:\n  epochs: {epochs}    # the best of them is kept\n"
    )


def _sequence_recipe(samples: int, window: int, last: str) -> str:
    layers = ["masking    # shorter sequences are padded with zeros"]
    for filters, rate in ((32, 1), (64, 2), (64, 4)):
        dilation = min(rate * max(window // 64, 1), max(window // 8, 1)) if rate > 1 else 1
        options = (
            f"filters: {filters}, kernel_size: 7, dilation_rate: {dilation}, padding: same, use_bias: false"
        )
        layers += [f"conv1d: {{{options}}}", "batch_norm", "relu"]
    layers += ["global_avg_pool    # or 'gru: 64' in place of all since masking", last]
    size = 16 if samples < 500 else 64
    return (
        f"  batch_size: {size}\n  validation: {0.2 if samples < 1000 else 0.1}\n"
        + model(layers)
        + "optimizer:\n  adamw: {lr: 3e-3, weight_decay: 0.05}\nscheduler: one_cycle\n"
        + f"train:\n  epochs: {int(np.clip(800 * size // samples, 15, 100))}    # the best of them is kept\n"
    )
