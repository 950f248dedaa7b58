"""A table with photos, text, numbers and two targets, each of which some rows lack."""

from pathlib import Path

import numpy as np

from tests.photos import photo
from tests.sales import write_table

# 7 does not divide by 2, so one rank's shard is padded. An epoch has 6 steps.
LISTINGS = """\
device: numpy
data:
  source:
    table:
      path: listings.csv
      target: [price, sold]
      columns: {photo: {image: {size: 4}}, description: {text: {length: 32}}}
  batch_size: 7
  validation: 0.25
  augment: [random_flip]
model:
  - conv2d: {filters: 3, kernel_size: 3, activation: tanh, input: photo}
  - global_avg_pool: {name: look}
  - embedding: {output_dim: 4, input: description}
  - global_avg_pool: {name: words}
  - concat: {input: columns, with: [look, words]}
  - dropout: 0.25
  - dense: {units: 8, activation: silu, name: shared}
  - dense: {units: $outputs, target: price}
  - dense: {units: $outputs, input: shared, target: sold}
outputs:
  sold: {loss_weight: 0.5}
optimizer:
  sgd: {lr: 0.03, momentum: 0.9}
amp: off
train:
  epochs: 3
"""


def write_listings(config):
    """So few rows have `sold` that a rank's shard often has none."""
    random, rows = np.random.default_rng(0), []
    for number in range(60):
        area = random.uniform(20, 200)
        rows.append(
            {
                "photo": photo(Path("photos", f"{number}.png"), ["red", "green"][number % 2]),
                "description": " ".join(
                    random.choice(["big", "small", "old", "new"], [4, 12, 30][number % 3])
                ),
                "area": round(area, 1),
                "town": random.choice(["north", "south"]),
                "price": "" if number % 8 == 0 else round(area * 30 + random.normal(0, 50), 2),
                "sold": "" if number % 4 else random.choice(["yes", "no"]),
            }
        )
    write_table("listings.csv", rows)
    Path(config).write_text(LISTINGS)
