"""A config that trains in milliseconds on NumPy, and has batch norm, dropout and optimizer slots."""

from pathlib import Path

from cltrain.data.feeding.ranks import ALONE
from cltrain.engine import open_device
from cltrain.experiment.config import parse_experiment
from cltrain.training.fit import Trainer
from cltrain.training.listener import Listener
from cltrain.training.plan import plan_run
from cltrain.training.step import TrainingStep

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


def prepare_step(experiment, device=None, ranks=ALONE):
    """The uncompiled step, on `device` or else on the one that the config names."""
    device = device or open_device(ranks.choose_device(experiment.device))
    return TrainingStep(plan_run(experiment), device, ranks)


def fit(experiment, out=None, overrides=(), listener=None, **options):
    return Trainer(listener or Listener(), **options).fit(experiment, out, overrides)


def resume(config, out=None, overrides=(), listener=None, **options):
    return Trainer(listener or Listener(), **options).resume(config, out, overrides)
