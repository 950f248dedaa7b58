"""Times whole commands, as a user waits for them, beside a PyTorch script for the same job.

    python -m tests.benchmarks.commands [photos] [table] [text] [--device gpu] [--runs 3] [--no-torch]

The data is generated. Each command runs from empty caches, and then again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median_high

import numpy as np
from PIL import Image

from tests.benchmarks.stages import CACHE_VARIABLES, ROOT

CONFIGS = {
    "photos": """
data:
  source: {image_folder: {path: data, size: 224}}
  batch_size: 64
  augment: [random_resized_crop, random_flip]
model: [resnet50, global_avg_pool, dense: $outputs]
train: {epochs: 3}
""",
    "table": """
data: {source: {table: {path: data.csv, target: label}}}
model: [dense: {units: 128, activation: relu, repeat: 2}, dense: $outputs]
""",
    "text": """
data: {source: {text: {path: data.csv, target: label, length: 48}}}
model: [embedding: 64, global_avg_pool, dense: {units: 64, activation: relu}, dense: $outputs]
""",
}


def write_photo(folder, number):
    """As costly to decode as a photo of its size: smooth shapes under a sensor's noise."""
    draw = np.random.default_rng(number)
    shapes = Image.fromarray(draw.integers(256, size=(12, 16, 3), dtype="u1")).resize(
        (500, 375), Image.BICUBIC
    )
    pixels = np.asarray(shapes) + draw.integers(-9, 10, (375, 500, 3), "i2")
    (path := folder / f"class{number % 10}" / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype("u1")).save(path, quality=90)


def write_data(job, work, scale):
    """Gives all the data, and one sample of it."""
    draw, rows = np.random.default_rng(0), int(scale * (10_000 if job == "photos" else 100_000))
    if job == "photos":
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(write_photo, work / "data"), range(rows), chunksize=50))
        return "data", "data/class0/0.jpg"
    if job == "table":
        x, kinds = draw.normal(size=(rows, 12)).round(4), draw.choice(list("abcdefgh"), (rows, 3))
        lines = [",".join([*(f"x{n}" for n in range(15)), "label"])]
        lines += [",".join(map(str, [*a, *b, int(a[:3].sum() > 0)])) for a, b in zip(x, kinds, strict=True)]
    else:
        words = np.array(["".join(each) for each in product("bdklmnrst", "aeiou", repeat=2)])
        texts = [words[draw.zipf(1.3, draw.integers(3, 40)) % len(words)] for _ in range(rows)]
        lines = ["text,label", *(f"{' '.join(each)},{int(words[9] in each)}" for each in texts)]
    (work / "data.csv").write_text("\n".join(lines))
    (work / "one.csv").write_text("\n".join(lines[:2]))
    return "data.csv", "one.csv"


def run(work, caches, *words):
    """The seconds of a whole process, and what it printed."""
    environment = os.environ | {name: str(work / caches / name) for name in CACHE_VARIABLES}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    began = time.perf_counter()
    with (
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as errors,
    ):  # Orphans would hold a pipe open.
        done = subprocess.run(
            [sys.executable, "-m", *words], cwd=work, env=environment, stdout=out, stderr=errors
        )
        seconds, _ = time.perf_counter() - began, (out.seek(0), errors.seek(0))
        if done.returncode:
            sys.exit(errors.read().decode())
        return seconds, out.read()


def time_job(job, work, options):
    (work / "job.yaml").write_text(CONFIGS[job])
    everything, one = write_data(job, work, options.scale)
    commands = {
        "fit": ["fit", "job.yaml", *options.set],
        "predict": ["predict", "runs/job-1", everything, "-o", "all.csv"],
        "predict one": ["predict", "runs/job-1", one],
    }
    for name, words in commands.items():
        theirs, ours = [], {"empty": [], "warm": []}
        for number in range(options.runs):
            if name in ("fit", "predict") and not options.no_torch:
                theirs.append(run(work, "torch", "tests.benchmarks.torch_jobs", job, name, everything)[0])
            for runs in ours.values():
                runs.append(
                    run(work, f"{name} {number}", "cltrain", *words, "--device", options.device, "--json")
                )
        peer = median_high(theirs) if theirs else None
        for caches, runs in ours.items():
            seconds, printed = median_high(runs)
            stages = ", ".join(f"{stage} {each:.1f}" for stage, each in json.loads(printed)["stages"].items())
            ratio = f", {peer / seconds:.2f} times as fast as PyTorch's {peer:.1f} s" if peer else ""
            print(f"{job}, {name}, {caches} caches: {seconds:.2f} s{ratio} ({stages})", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scale", type=float, default=1, help="of 10,000 photos, or 100,000 rows")
    parser.add_argument("--set", nargs="*", default=[], help="overrides for cltrain's side alone")
    parser.add_argument("--runs", type=int, default=1, help="of each command; the median counts")
    parser.add_argument("--no-torch", action="store_true")
    options = parser.parse_args(arguments)
    for job in options.jobs or CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            time_job(job, Path(scratch), options)


if __name__ == "__main__":
    main()
