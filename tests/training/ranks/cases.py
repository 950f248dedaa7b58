"""Configs that must train alike on any number of ranks. As a program, each rank trains them all.

python -m tests.training.ranks.cases FOLDER DEVICES CASE...
"""

import sys
from pathlib import Path

import numpy as np

from cltrain.experiment.config import parse_experiment
from cltrain.training.fit import Trainer
from cltrain.training.ranks import replicas

# Smooth, and with SGD: Adam would blow up the rounding of a gradient near zero.
# 16 does not divide by 3, nor 15 by 2, and the last of 33 validation samples is alone in its batch of 16.
CONFIG = """\
name: ranks
device: numpy
data:
  source:
    random: {shape: [4, 4, 3], classes: 3, samples: 110}
  batch_size: 16
  validation: 0.3
  transforms: []
model:
  - conv2d: {filters: 4, kernel_size: 3, padding: same, activation: tanh}
  - dropout: 0.25
  - flatten
  - dense: {units: 8, activation: silu}
  - dense: $outputs
optimizer:
  sgd: {lr: 0.1, momentum: 0.9}
amp: off
train:
  epochs: 2
"""
_WEIGHED = "loss=[{cross_entropy: {class_weights: [1, 5, 0.2]}}, {focal: {loss_weight: 0.5}}]"
_NORMED = "model=[flatten, {dense: 8}, batch_norm, silu, {dense: $outputs}]"
CASES = {
    "plain": ["metrics=[accuracy, f1, auc]"],
    "odd batch": ["data.batch_size=7", "train.clip_norm=0.3", "train.ema=0.9"],
    "augmented": ["data.augment=[random_flip, mixup: 1, gaussian_noise: 0.1, cutmix, random_crop: 1]"],
    "weighed": [_WEIGHED, "data.batch_size=15", "data.sampler=class_balanced"],
    "accumulated": [_WEIGHED, "train.accumulate=2", "train.clip_value=0.05", "data.augment=[mixup: 1]"],
    "streamed": ["data.stream=true", "data.batch_size=15", "data.augment=[mixup: 1]"],
    "masks": [
        "data.source.masks=true",
        "model=[{conv2d: {filters: $outputs, kernel_size: 3, padding: same}}]",
        "loss=[{cross_entropy: {ignore: '0'}}, dice]",
        "data.augment=[random_rotation: 30, cutmix]",
    ],
    "pairs": ["loss=[contrastive, info_nce]", "model.4.units=5", "optimizer.lr=0.01", "data.batch_size=15"],
    "pairs and classes": ["loss=[cross_entropy, {triplet: {mining: batch_hard}}]", "train.accumulate=2"],
    "thawed": ["model.0.trainable={from_epoch: 2}"],
    "stopped early": ["train.epochs=9", "train.early_stopping=1", "scheduler={plateau: {patience: 0}}"],
    "fp16": ["amp=fp16", "loss={cross_entropy: {loss_weight: 400}}", "optimizer.lr=1e-4", "train.epochs=4"],
    "batch norm": [_NORMED, "data.batch_size=24", "optimizer.lr=0"],
}


def experiment(case, *more):
    return parse_experiment(CONFIG, "ranks.yaml", [*CASES[case], *more])


def main(folder, devices, *cases):
    from cltrain.training.ranks.environment import load_mpi
    from cltrain.training.ranks.mpi import MpiRanks

    ranks, runs = MpiRanks(load_mpi(), devices.split(",")), []
    start_alike = replicas.Replicas.start_alike
    replicas.Replicas.start_alike = lambda self, *rest: runs.append(self) or start_alike(self, *rest)
    for case in cases:
        if ranks.leads:
            Trainer(ranks=ranks).fit(experiment(case), Path(folder) / case)
        else:
            Trainer(ranks=ranks).follow()
        held = runs.pop()
        arrays = {name: held._state[name] for name in held._changing}
        np.savez(Path(folder) / f"{case}-{ranks.rank}.npz", drift=held.drift, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
