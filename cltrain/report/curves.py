"""The figures of each epoch, of one run or of several, and those of a learning-rate range test."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from cltrain.report.render import render
from cltrain.report.run import Run
from cltrain.tasks.sections import Plot, Section, Series, Table
from cltrain.training.lr_range import Curve

_WIDE_RANGE = 100
_NO_EPOCHS = "No epoch is on record: an exported model keeps none, and a run none before its first ends."


def _plot(title: str, series: Sequence[Series], mark: tuple[float, str] | None = None) -> Plot:
    values = [value for each in series for value in each.y if math.isfinite(value)]
    log = "loss" in title and bool(values) and max(values) > _WIDE_RANGE * min(values) > 0
    return Plot(title + ", log scale" * log, "epoch", series, "line", "y" if log else None, mark=mark)


def _measured(runs: Iterable[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for epoch in run.history[-1:] for name in epoch.metrics))


def curves(run: Run) -> Section:
    names, best, plots = _measured([run]), run.record and run.record.best_epoch, []
    for name in dict.fromkeys(each.removeprefix("val_") for each in names):
        sides = ("training", name), ("validation", f"val_{name}")
        series = [Series(label * (key in names), *run.curve(key)) for label, key in sides]
        plots.append(_plot(name, series, (best, "best") if best else None))
    if len({each.lr for each in run.history}) > 1:
        plots.append(_plot("learning rate", [Series("", *run.curve("lr"))]))
    return Section("Curves", plots or [_NO_EPOCHS])


def compared_curves(runs: Sequence[Run], legend: str) -> Section:
    """A run's colour is its place among them."""
    names = sorted(_measured(runs), key=lambda name: not name.startswith("val_"))
    titles = {name: name for name in names} | {"lr": "learning rate"}
    plots = [_plot(title, [Series("", *run.curve(name)) for run in runs]) for name, title in titles.items()]
    return Section("Curves", [legend, *plots] if names else [_NO_EPOCHS])


def range_test_page(name: str, curve: Curve) -> str:
    raw = np.where(curve.losses <= np.nanmax(curve.visible), curve.losses, np.nan)
    series = [Series("each batch", curve.rates, raw), Series("smoothed", curve.rates, curve.visible)]
    mark = None if curve.suggestion is None else (curve.suggestion, "suggested")
    steps = Table(("rate", "loss"), [*zip(curve.rates, curve.losses, strict=True)], folded="Each step")
    loss = Section(
        "Loss", [curve.verdict, Plot("loss", "learning rate", series, "line", "x", mark=mark), steps]
    )
    return render(name, f"Learning-rate range test: {len(curve.rates)} steps on {curve.device}", [], [loss])
