"""The manual's call of an exported forecaster."""

from pathlib import Path

import numpy as np

from tests.docs import stand_ins
from tests.docs.pages import ROOT, blocks, read
from tests.exports import lively_model
from tests.sales import config


def test_it_gives_the_forecast_of_predict(cli):
    stand_ins.FILES["visits.csv"](Path("visits.csv"))
    source = "{series: {path: visits.csv, time: day, target: visits, horizon: 7, window: 21}}"
    lively_model(config(source, model="[flatten, dense: $outputs]"))
    cli("export", "model.h5", "-o", "visits.onnx")
    [example] = [x.text for x in blocks(read(ROOT / "docs/export.md")) if '"visits.onnx"' in x.text]
    rows = cli.rows("predict", "model.h5", "visits.csv")
    exec(example, found := {})
    assert found["window"]["cycles"]
    for name, column in {"low": "visits_p10", "median": "visits", "high": "visits_p90"}.items():
        np.testing.assert_allclose(found[name], [float(row[column]) for row in rows], rtol=1e-4)
