"""Configs over arrays that a test saves."""

import numpy as np

import cltrain
from cltrain.experiment.config import load_experiment
from tests.tiny import fit

CONFIG = """\
device: numpy
data:
  source: {{arrays: data.npz}}
  batch_size: 16
  validation: 0.25
optimizer:
  adam: {{lr: 0.05}}
train: {{epochs: 8}}
model:
{layers}
"""
LAYER_LINE = CONFIG.splitlines().index("{layers}") + 1


def write(folder, layers=("dense: $outputs",), **arrays):
    np.savez(folder / "data.npz", **arrays)
    (folder / "job.yaml").write_text(CONFIG.format(layers="\n".join(f"  - {layer}" for layer in layers)))
    return folder / "job.yaml"


def train(config, *overrides):
    result = fit(load_experiment(config, overrides), config.parent / "run")
    return result, cltrain.load(result.run, device="numpy")
