"""The figures of each epoch, of one run or of several."""

import math
from collections.abc import Iterable, Sequence

from cltrain.report.charts import Series, line_chart
from cltrain.report.markup import Html, grid, note, section
from cltrain.report.run import Run

_WIDE_RANGE = 100
_NO_EPOCHS = "No epoch is on record: an exported model keeps none, and a run none before its first ends."


def _chart(title: str, series: Sequence[Series], mark: tuple[float, str] | None = None) -> Html:
    values = [value for each in series for value in each.y if math.isfinite(value)]
    log = "loss" in title and bool(values) and max(values) > _WIDE_RANGE * min(values) > 0
    return line_chart(title + ", log scale" * log, series, "epoch", log_y=log, mark=mark)


def _measured(runs: Iterable[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for epoch in run.history[-1:] for name in epoch.metrics))


def curves(run: Run) -> Html:
    if not run.record or not run.history:
        return section("Curves", note(_NO_EPOCHS))
    names, best, charts = _measured([run]), run.record.best_epoch, []
    for name in dict.fromkeys(each.removeprefix("val_") for each in names):
        sides = ("training", name, 0), ("validation", f"val_{name}", 1)
        series = [Series(label, *run.curve(key), colour) for label, key, colour in sides if key in names]
        charts.append(_chart(name, series, (best, "best") if best else None))
    if len({each.lr for each in run.history}) > 1:
        charts.append(_chart("learning rate", [Series("", *run.curve("lr"), 2)]))
    return section("Curves", grid(charts))


def compared_curves(runs: Sequence[Run], keys: Sequence[Html]) -> Html:
    """A run's colour is its place among them."""
    names = sorted(_measured(runs), key=lambda name: not name.startswith("val_"))
    charts = (
        _chart(title, [Series("", *run.curve(name), colour) for colour, run in enumerate(runs)])
        for name, title in (*zip(names, names, strict=True), ("lr", "learning rate"))
    )
    return section("Curves", (note(keys), grid(charts)) if names else note(_NO_EPOCHS))
