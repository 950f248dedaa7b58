"""Small tables of series, and what a config makes of them."""

import csv
from pathlib import Path

import numpy as np

from cltrain.experiment.config import load_experiment
from cltrain.experiment.dataset import load_dataset

CONFIG = """
data:
  source:
    series: {{path: sales.csv, {options}}}
  batch_size: 32
  validation: 0.2
model: {model}
optimizer: {{adamw: {{lr: 0.01}}}}
train: {{epochs: 1}}
"""
SALES = "time: day, id: store, target: sales, horizon: 5, window: 14, known: promo"


def days(count, first="2023-01-02"):
    return [str(day) for day in np.datetime64(first) + np.arange(count)]


def sales(count=100, stores=("north", "south"), seed=0):
    """A weekly pattern at each store's own scale, which a promotion raises."""
    random, rows = np.random.default_rng(seed), []
    for size, store in enumerate(stores, 1):
        for step, day in enumerate(days(count)):
            promo, weather = int(random.random() < 0.3), random.choice(["sun", "rain"])
            sold = size**3 * (50 + 10 * (step % 7 > 4) + 20 * promo + random.normal(0, 1))
            row = {"day": day, "store": store, "sales": round(sold, 2), "promo": promo, "weather": weather}
            rows.append(row | {"heat": round(random.normal(15, 5), 1)})
    return rows


def write(rows, path="sales.csv"):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def configure(options=SALES, model="[forecaster: $outputs]"):
    Path("sales.yaml").write_text(CONFIG.format(options=options, model=model), encoding="utf-8")
    return Path("sales.yaml")


def dataset(rows, options=SALES):
    write(rows)
    return load_dataset(load_experiment(configure(options)))
