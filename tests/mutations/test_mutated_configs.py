import copy
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import cltrain
from cltrain.experiment.config import load_experiment
from cltrain.spec.writer import write_text
from tests.mutations.rounds import ODD, check_each, command, damaged, slots

COMMON = """\
seed: 1
amp: "off"
train: {epochs: 1, max_steps: 2, accumulate: 1, clip_norm: 1.0, ema: 0.9, early_stopping: 2}
"""
IMAGES = """\
data:
  source: {arrays: {path: images.npz}}
  batch_size: 4
  validation: 0.25
  transforms: [to_float, normalize]
  augment: [random_flip, {random_crop: 1}]
blocks:
  unit:
    params: {filters: 2}
    layers:
      - residual:
          - conv2d: {filters: $filters * 2, kernel_size: 3, padding: same, strides: 1}
          - batch_norm: {momentum: 0.9, epsilon: 0.001}
model:
  - unit: {repeat: 2, name: fine, trainable: true}
  - max_pool: 2
  - upsample: 2
  - concat: fine
  - global_avg_pool
  - dense: {units: $outputs, activation: softmax}
loss: {cross_entropy: {label_smoothing: 0.1}}
optimizer: {adamw: {lr: 0.01, weight_decay: 0.1, groups: {dense_1: {lr: 0.1}}}}
scheduler: {cosine: {warmup_epochs: 0}}
"""
SEQUENCES = """\
data:
  source: {random: {shape: [6], classes: 3, samples: 16}}
  batch_size: 4
model:
  - reshape: [3, 2]
  - layer_norm
  - dropout: {rate: 0.25}
  - flatten
  - dense: {units: 3, use_bias: false}
metrics: [accuracy, f1]
optimizer: {sgd: {lr: 0.1, momentum: 0.9}}
"""


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).integers(0, 256, (16, 4, 4, 1), np.uint8)
    np.savez("images.npz", x=x, y=np.arange(16) % 2)


def trains_or_is_refused(content, about=""):
    """Whatever trains leaves a config that means the same, and a model that loads."""
    Path("a.yaml").write_bytes(content)
    shutil.rmtree("run", ignore_errors=True)
    status, out, told = command("fit", "a.yaml", "--device", "numpy", "--out", "run", "--json", about=about)
    if status == 2:
        assert not Path("run").exists(), f"{about} {told}"
    if status == 0:
        assert math.isfinite(json.loads(out)["metrics"]["loss"]), about
        saved = cltrain.load("run/last.h5", device="numpy").loaded.experiment
        assert saved.to_yaml() == load_experiment("run/config.yaml").to_yaml(), about
    return status


@pytest.mark.parametrize("text", [IMAGES, SEQUENCES], ids=["images", "sequences"])
def test_odd_values(text):
    def trial(rng):
        config = yaml.safe_load(COMMON + text)
        (node, key), (other, other_key) = rng.sample(list(slots(config)), 2)
        if rng.random() < 0.1:
            about = f"without {key}"
            del node[key]
        else:
            node[key] = copy.deepcopy(rng.choice(ODD) if rng.random() < 0.85 else other[other_key])
            about = f"{key}={node[key]!r}"
        trains_or_is_refused(write_text(config).encode(), about)

    assert trains_or_is_refused((COMMON + text).encode()) == 0
    check_each(40, trial)


def test_damaged_text():
    check_each(40, lambda rng: trains_or_is_refused(damaged((COMMON + IMAGES).encode(), rng)))
