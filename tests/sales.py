"""A table with every type of column, whose price follows from them."""

import csv
from pathlib import Path

import numpy as np

from cltrain.experiment.config import parse_experiment

WORDS = {"good": ["great", "Lovely", "WOW", "iPhone"], "bad": ["awful", "broken", "Über", "退屈"]}


def sales(count=200, seed=0):
    random, rows = np.random.default_rng(seed), []
    for _ in range(count):
        area, shop, kind = round(random.uniform(20, 200), 1), random.integers(30), random.integers(3)
        rows.append(
            {
                "area": "" if random.random() < 0.05 else area,
                "country": ["NA", "DE", "true"][kind],
                "shop": f"{shop:05}",
                "sold": str(np.datetime64("2023-01-01") + random.integers(700)),
                "price": round(100_000 + 100 * area + 5000 * kind + 30_000 * (shop % 2) + random.normal(), 2),
            }
        )
    return rows


def reviews(count=120):
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        label = ["good", "bad"][number % 2]
        filler = random.choice(["it", "was", "so", "very", "quite", "£12,", "really!"], random.integers(4, 9))
        rows.append({"label": label, "review": " ".join([*filler, random.choice(WORDS[label])])})
    return rows


def write_table(path, rows, header=True, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        if header:
            writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def config(source, *overrides, model="[dense: $outputs]"):
    return parse_experiment(f"device: numpy\ndata:\n  source: {source}\nmodel: {model}", "t.yaml", overrides)
