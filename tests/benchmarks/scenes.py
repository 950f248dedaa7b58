"""Writes data for segmentation: Fashion-MNIST's items, scattered over noise, with a mask of their classes.

python -m tests.benchmarks.scenes data/scenes [--fashion FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from cltrain.data.sources.mnist import FashionMnist

SIDE = 64
ITEMS = 3
SAMPLES_PER_SCENE = 10
DARKEST_CLOTH = 20


def scene(split, generator):
    """In its mask, 0 is the background and the classes count from 1. Later items hide earlier ones."""
    image = generator.integers(generator.integers(1, 80), size=(SIDE, SIDE), dtype=np.uint8)
    mask = np.zeros_like(image)
    for row in generator.integers(len(split), size=ITEMS):
        item = split.inputs[row, ..., 0]
        top, left = generator.integers(SIDE - len(item) + 1, size=2)
        window, cloth = np.s_[top : top + len(item), left : left + len(item)], item >= DARKEST_CLOTH
        image[window][cloth], mask[window][cloth] = item[cloth], split.targets[row] + 1
    return image, mask


def write_scenes(folder, fashion=None):
    """Test scenes are made of test items only."""
    generator = np.random.default_rng(0)
    for name, split in FashionMnist(path=fashion).load(0)[1].items():
        for number in range(len(split) // SAMPLES_PER_SCENE):
            for kind, pixels in zip(("images", "masks"), scene(split, generator), strict=True):
                (folder / kind / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / kind / name / f"{number:04}.png", compress_level=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's four files")
    options = parser.parse_args()
    write_scenes(options.folder, options.fashion)
