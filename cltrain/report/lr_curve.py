"""The page of a learning-rate range test."""

import numpy as np

from cltrain.report.charts import Series, line_chart
from cltrain.report.markup import Html, folded, note, number, page, section, table
from cltrain.training.lr_range import Curve


def curve_page(name: str, curve: Curve) -> Html:
    raw = np.where(curve.losses <= np.nanmax(curve.visible), curve.losses, np.nan)
    series = [Series("each batch", curve.rates, raw, 1), Series("smoothed", curve.rates, curve.visible)]
    mark = None if curve.suggestion is None else (curve.suggestion, "suggested")
    chart = line_chart("loss", series, "learning rate", log_x=True, mark=mark)
    rows = ([number(each) for each in row] for row in zip(curve.rates, curve.losses, strict=True))
    return page(
        name,
        f"Learning-rate range test: {len(curve.rates)} steps on {curve.device}",
        section("Loss", note(curve.verdict), chart, folded("Each step", table(("rate", "loss"), rows, ()))),
    )
