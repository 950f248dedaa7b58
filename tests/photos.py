"""Small folders of images, and the commands that users run on them."""

import csv
import io
import json

import numpy as np
from PIL import Image

from cltrain.cli import main

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
TINY = """\
device: numpy
data: {{source: {source}, batch_size: 8, validation: 0.25}}
model: {model}
optimizer: {{adamw: {{lr: 0.1}}}}
train: {{epochs: 12}}
"""
_random = np.random.default_rng(0)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def photo(path, colour="red", size=(8, 8)):
    """No two are alike."""
    noise = _random.integers(-25, 25, (*size, 3))
    return save(path, (np.array(COLOURS.get(colour, colour)) + noise).clip(0, 255).astype(np.uint8))


def class_folders(root, classes=("red", "green"), count=8):
    """`classes` are colours, or a map from names to colours."""
    for name in classes:
        for number in range(count):
            photo(root / name / f"{number}.png", classes[name] if isinstance(classes, dict) else name)
    return root


def scene(root, stem, size=(16, 16), values=(0, 7)):
    """Red on the right of a line, green on its left, and the mask of that."""
    right = np.arange(size[1]) >= _random.integers(2, 7) * size[1] // 8
    right = np.broadcast_to(right, size)
    pixels = np.where(right[..., None], COLOURS["red"], COLOURS["green"]) + _random.integers(
        -9, 9, (*size, 3)
    )
    save(root / "images" / f"{stem}.png", pixels.astype(np.uint8))
    return save(root / "masks" / f"{stem}.png", np.array(values, np.uint8)[right.astype(int)])


class Cli:
    """Each call checks the exit status, and leaves what was printed in `out` and `err`."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words, status=0):
        computes = words[0] in ("fit", "eval", "predict")
        found = main([*map(str, words), *(("--device", "numpy") if computes else ())])
        self.out, self.err = self._capsys.readouterr()
        assert found == status, self.err
        return self

    def json(self, *words):
        return json.loads(self(*words, "--json").out)

    def rows(self, *words):
        return list(csv.DictReader(io.StringIO(self(*words).out)))

    def fit(self, source, *overrides, model="[global_avg_pool, dense: $outputs]"):
        """Trains a tiny model into `run`, in the working folder."""
        with open("tiny.yaml", "w") as file:  # noqa: PTH123
            file.write(TINY.format(source=source, model=model))
        return self.json("fit", "tiny.yaml", *overrides, "--out", "run")
