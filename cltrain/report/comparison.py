"""The page of several runs: their scores, their curves, and how their configs differ."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from cltrain.report.charts import swatch
from cltrain.report.curves import compared_curves
from cltrain.report.markup import (
    Content,
    Html,
    note,
    notice,
    number,
    page,
    section,
    shortened,
    table,
    tag,
)
from cltrain.report.run import Run

_MOST_DIFFERENCES, _MOST_ITEMS, _LONGEST_VALUE = 200, 100, 300


def comparison_page(runs: Sequence[Run]) -> Html:
    short = [run.path.resolve().name for run in runs]
    names = short if len(set(short)) == len(runs) else [str(run.path) for run in runs]
    keys = [swatch(colour, shortened(name)) for colour, name in enumerate(names)]
    return page(
        f"{len(runs)} runs compared",
        "As training recorded them, each at the epoch of its checkpoint.",
        _scores(runs, keys),
        _configs(runs, keys),
        compared_curves(runs, keys),
    )


def _scores(runs: Sequence[Run], keys: Sequence[Html]) -> Content:
    scores = [run.epoch.metrics if run.epoch else {} for run in runs]
    names = [*dict.fromkeys(name for each in scores for name in each)]
    if all("val_loss" in each for each in scores if each):
        names = [name for name in names if name.startswith("val_")]
    splits = (run.record.splits for run in runs if run.record)
    same_samples = len({each.get("validation") or each.get("train") for each in splits}) <= 1
    same_loss = all(run.experiment.loss == runs[0].experiment.loss for run in runs)
    rows: list[list[Content]] = [[key] for key in keys]
    for name in names:
        values = [each.get(name) for each in scores]
        finite = [value for value in values if value is not None and math.isfinite(value)]
        ranked = same_samples and (same_loss or name.removeprefix("val_") != "loss") and len(set(finite)) > 1
        best = (max if any(run.maximises(name) for run in runs) else min)(finite) if ranked else math.nan
        for row, value in zip(rows, values, strict=True):
            row.append(tag("b", number(value), class_="good") if value == best else number(value))
    for row, run in zip(rows, runs, strict=True):
        row += [f"{run.epoch.epoch:,} of {len(run.history):,}" if run.epoch else "", f"{run.weights:,}"]
    return (
        table(["run", *names, "epoch", "weights"], rows),
        None
        if same_samples
        else notice("The runs were scored on different samples or inputs, so none is ranked."),
        None if same_loss else notice("The runs have different losses, whose values cannot be compared."),
    )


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


def _cells(values: Sequence[Any]) -> Iterator[Content]:
    """Lines that all runs have are faint."""
    lines = [_lines(value) for value in values]
    common = set(lines[0]).intersection(*lines)
    for each in lines:
        shown = [*each[:_MOST_ITEMS], *["…"][: len(each) > _MOST_ITEMS]]
        yield [
            tag("code", shortened(x, _LONGEST_VALUE), class_="soft" if x in common else None) for x in shown
        ]


def _configs(runs: Sequence[Run], keys: Sequence[Html]) -> Html:
    found = list(differences([run.experiment.to_config() | {"name": None} for run in runs]))
    if not found:
        return section("How the configs differ", note("Not at all, but for their names."))
    rows = ([tag("b", shortened(path, 100)), *_cells(values)] for path, values in found[:_MOST_DIFFERENCES])
    return section(
        "How the configs differ",
        table(["setting", *keys], rows, text=range(len(keys) + 1)),
        note(f"And in {len(found) - _MOST_DIFFERENCES:,} more places.")
        if len(found) > _MOST_DIFFERENCES
        else None,
    )
