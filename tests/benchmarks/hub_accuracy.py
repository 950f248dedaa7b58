"""What the configs that `init` writes reach on few photos and on text, and how long their `fit` takes.

python -m tests.benchmarks.hub_accuracy DATA [ants] [cifar] [banking] [--no-peer] [--set KEY=VALUE ...]

DATA holds ants-bees.tar.xz, cifar10-jpeg.tar.xz and tables.tar.xz. The photos' peer is scikit-learn's
logistic regression on DINOv2-small's class token, from transformers and with all the training photos.
"""

import argparse
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.hub_masks import command
from tests.benchmarks.recipe_trials import Files

PHOTOS = {"ants": ("ants-bees", 40, None), "cifar": ("cifar10-jpeg", 30, 100)}
"""The archive, and how many of each class's first photos train and test."""


def first_photos(files, name, folder):
    archive, *counts = PHOTOS[name]
    for split, count in zip(("train", "test"), counts, strict=True):
        for each in (files.unpacked(archive) / split).iterdir():
            (folder / split / each.name).mkdir(parents=True)
            for photo in sorted(each.iterdir())[:count]:
                shutil.copy(photo, folder / split / each.name)
    return folder


def probe(folder):
    import torch
    import transformers
    from PIL import Image
    from sklearn.linear_model import LogisticRegression

    name = "facebook/dinov2-small"
    model, processor = (
        each.from_pretrained(name) for each in (transformers.AutoModel, transformers.AutoImageProcessor)
    )

    @torch.no_grad()
    def samples(split):
        paths = sorted(folder.glob(f"{split}/*/*"))
        batches = ([*map(Image.open, paths[start : start + 16])] for start in range(0, len(paths), 16))
        features = [model(**processor(each, return_tensors="pt")).pooler_output for each in batches]
        return np.concatenate(features), [path.parent.name for path in paths]

    return LogisticRegression(max_iter=1000).fit(*samples("train")).score(*samples("test"))


def timed(function, *arguments):
    """Its result, and the time of the processes that it starts, in words."""

    def clocks():
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    before, result = clocks(), function(*arguments)
    return result, "{:.0f} s ({:.0f} s of CPU time)".format(*clocks() - before)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=[*PHOTOS, "banking"])
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, for a short trial"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        files = Files(options.data, Path(work))
        for name in options.names:
            config, run = Path(work, f"{name}.yaml"), Path(work, f"{name}-run")
            if name in PHOTOS:
                data, test = [first_photos(files, name, Path(work, name))], []
            else:
                tables = files.unpacked("tables")
                data, test = (
                    [tables / "banking.csv", "--target", "category"],
                    ["--data", tables / "banking_test.csv"],
                )
            print(*command("init", *data, "-o", config)["findings"], sep="\n", flush=True)
            took = timed(command, "fit", config, *options.set, "--out", run)[1]
            accuracy = command("eval", run, *test)["metrics"]["accuracy"]
            print(f"{name}: test accuracy {accuracy:.2%}; fit took {took}", flush=True)
            if name in PHOTOS and not options.no_peer:
                print(f"{name}: the logistic probe reaches {probe(data[0]):.2%}", flush=True)


if __name__ == "__main__":
    main()
