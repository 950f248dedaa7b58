"""A config that trains in milliseconds on NumPy, and has batch norm, dropout and optimizer slots."""

from pathlib import Path

from cltrain.experiment.config import parse_experiment

# 80 training samples make 5 steps an epoch; 20 validation samples leave a short last batch.
CONFIG = """\
name: tiny
device: numpy
data:
  source:
    random: {shape: [6], classes: 3, samples: 100}
  batch_size: 16
  validation: 0.2
model:
  - dense: {units: 8, use_bias: false}
  - batch_norm
  - silu
  - dropout: 0.25
  - dense: $outputs
optimizer:
  adamw: {lr: 0.01}
train:
  epochs: 3
"""


def tiny(*overrides):
    return parse_experiment(CONFIG, "tiny.yaml", overrides)


def write_tiny(folder):
    path = Path(folder) / "tiny.yaml"
    path.write_text(CONFIG)
    return path
