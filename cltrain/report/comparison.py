"""The page of several runs: their scores, their curves, and how their configs differ."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from cltrain.report.curves import compared_curves
from cltrain.report.page import macros
from cltrain.report.render import render
from cltrain.report.run import Run
from cltrain.tasks.sections import Cell, Marked, Section, Table

_MOST_DIFFERENCES, _MOST_ITEMS = 200, 100


def comparison_page(runs: Sequence[Run]) -> str:
    short = [run.path.resolve().name for run in runs]
    names = short if len(set(short)) == len(runs) else [str(run.path) for run in runs]
    keys = [macros().key(name, place) for place, name in enumerate(names)]
    sections = [_configs(runs, keys), compared_curves(runs, macros().note(Markup().join(keys)))]
    subtitle = "The scores are those that training recorded, each at the epoch of its checkpoint."
    return render(f"{len(runs)} runs compared", subtitle, _scores(runs, keys), sections)


def _scores(runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
    scores = [run.epoch.metrics if run.epoch else {} for run in runs]
    names = [*dict.fromkeys(name for each in scores for name in each)]
    if all("val_loss" in each for each in scores if each):
        names = [name for name in names if name.startswith("val_")]
    splits = (run.record.splits for run in runs if run.record)
    same_samples = len({each.get("validation") or each.get("train") for each in splits}) <= 1
    same_loss = all(_losses(run) == _losses(runs[0]) for run in runs)
    rows: list[list[Cell]] = [[key] for key in keys]
    for name in names:
        values = [each.get(name) for each in scores]
        finite = [value for value in values if value is not None and math.isfinite(value)]
        ranked = same_samples and (same_loss or not name.endswith("loss")) and len(set(finite)) > 1
        best = (max if any(run.maximises(name) for run in runs) else min)(finite) if ranked else math.nan
        for row, value in zip(rows, values, strict=True):
            row.append(Marked(best, "good") if value == best else value)
    for row, run in zip(rows, runs, strict=True):
        row += [f"{run.epoch.epoch:,} of {len(run.history):,}" if run.epoch else "", run.weights]
    notices = {
        "The runs were scored on different samples or inputs, so none is ranked.": same_samples,
        "The runs have different losses, whose values cannot be compared.": same_loss,
    }
    table = macros().table(["run", *names, "epoch", "weights"], rows)
    return [table, *(macros().notice(text) for text, same in notices.items() if not same)]


def differences(values: Sequence[Any], path: str = "") -> Iterator[tuple[str, Sequence[Any]]]:
    """The deepest places at which they differ. Components and lists that do not match are given whole."""
    first = values[0]
    if all(each == first for each in values):
        return
    if all(isinstance(each, dict) for each in values) and (
        set(first).intersection(*values) or not all(values)
    ):
        for key in dict.fromkeys(key for each in values for key in each):
            yield from differences([each.get(key) for each in values], f"{path}.{key}".removeprefix("."))
    elif all(isinstance(each, list) and [*map(_kind, each)] == [*map(_kind, first)] for each in values):
        for place, items in enumerate(zip(*values, strict=True)):
            yield from differences(items, f"{path}.{place}")
    else:
        yield path, values


def _kind(item: Any) -> Any:
    return next(iter(item)) if isinstance(item, dict) and len(item) == 1 else item


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_written, value))}]"
    return "not set" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _lines(value: Any) -> list[str]:
    """One for each component of a list."""
    many = isinstance(value, list) and any(isinstance(item, dict | str) for item in value)
    items = value if many else [value]
    return [_written(item)[1:-1] if isinstance(item, dict) and item else _written(item) for item in items]


def _cells(values: Sequence[Any]) -> list[str]:
    """Lines that all runs have are faint."""
    lines = [_lines(value) for value in values]
    common = set(lines[0]).intersection(*lines)
    return [macros().code(each[:_MOST_ITEMS] + ["…"] * (len(each) > _MOST_ITEMS), common) for each in lines]


def _configs(runs: Sequence[Run], keys: Sequence[str]) -> Section:
    found = list(differences([run.config.to_config() | {"name": None} for run in runs]))
    if not found:
        return Section("How the configs differ", ["The configs differ only in their names."])
    rows: list[list[Cell]] = [[Marked(path), *_cells(values)] for path, values in found[:_MOST_DIFFERENCES]]
    more = [f"They differ in {len(found) - len(rows):,} more places."] * (len(found) > len(rows))
    return Section("How the configs differ", [Table(["setting", *keys], rows), *more])


def _losses(run: Run) -> object:
    return [task.losses for task in run.pipeline.tasks.values()], run.pipeline.objective.weights
