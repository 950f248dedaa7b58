from pathlib import Path

import pytest

from cltrain import fit
from cltrain.engine.opencl.builder import Builder
from cltrain.sweep.worker import TrialRun
from tests.photos import class_folders
from tests.sweep.studies import write_search

IMAGES = """\
name: tiny
data:
  source: {image_folder: {path: photos, size: 4}}
  batch_size: 8
  validation: 0.2
  augment: [random_flip, random_rotation, color_jitter: 0.1, gaussian_noise, mixup]
model: [flatten, dropout: 0.1, dense: $outputs]
loss: cross_entropy
scheduler: cosine
train: {epochs: 1, monitor: val_accuracy}
"""
NUMBERS = """
optimizer.lr optimizer.weight_decay scheduler.min_lr train.clip_norm train.ema model.dropout.rate
loss.label_smoothing data.augment.0.p data.augment.1.degrees data.augment.2.brightness data.augment.3.std
data.augment.4.alpha
"""


@pytest.fixture
def builds(monkeypatch):
    """For each trial, how many kernels it asks the driver for that no earlier one did."""
    counts, seen, build, train = [], set(), Builder.build, TrialRun.train

    def counting(self, sources):
        sources = list(sources)
        if counts:
            counts[-1] += len(set(sources) - seen)
        seen.update(sources)
        return build(self, sources)

    monkeypatch.setattr(Builder, "build", counting)
    monkeypatch.setattr(TrialRun, "train", lambda *given: counts.append(0) or train(*given))
    return counts


@pytest.mark.slow
def test_another_rate_or_dropout_compiles_nothing_and_another_width_does(cli, device_choice, builds):
    rates = "optimizer.lr: {min: 0.01, max: 0.1}", "model.dropout.rate: {min: 0.1, max: 0.5}"
    cli("sweep", write_search(*rates), "--device", device_choice)
    cli("sweep", write_search("model.0.units: [5]"), "--device", device_choice, "--out", "wider")
    assert builds[0] > 0 and builds[1:3] == [0, 0] and builds[3] > 0


@pytest.mark.slow
def test_no_adjustable_number_compiles_anything_or_changes_the_result(cli, device_choice, builds):
    class_folders(Path("photos"))
    config = write_search(*(f"{path}: {{min: 0.01, max: 0.5}}" for path in NUMBERS.split()), config=IMAGES)
    result = cli.json("sweep", config, "--device", device_choice)
    assert builds[0] > 0 and builds[1:] == [0, 0]

    again = fit(result["config"], {"device": device_choice}).run
    assert (again / "metrics.csv").read_text() == (
        again.parents[1] / result["best"]["run"] / "metrics.csv"
    ).read_text()
