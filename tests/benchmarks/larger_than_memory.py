"""Trains on a long table and on many photos, each under a cap on memory, and gives the peak. Linux only.

    python -m tests.benchmarks.larger_than_memory table --rows 10000000 --cap-gb 2.5
    python -m tests.benchmarks.larger_than_memory photos --rows 100000 --cap-gb 2.5

The data is generated. The cap is RLIMIT_DATA, and the caches may take 1 GB of the disk.
"""

import argparse
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import csv

from tests.benchmarks.stages import ROOT

CONFIGS = {
    "table": """
data: {source: {table: {path: data.csv, target: label}}, batch_size: 1024}
model: [dense: {units: 64, activation: relu}, dense: $outputs]
train: {epochs: 1}
""",
    "photos": """
data: {source: {image_folder: {path: data, size: 224}}, batch_size: 64}
model: [avg_pool: 28, flatten, dense: $outputs]
train: {epochs: 1}
""",
}


def write_table(work, rows, numbers=17, categories=3):
    draw = np.random.default_rng(0)
    with (work / "data.csv").open("wb") as file:
        for start in range(0, rows, 100_000):
            x = draw.normal(size=(numbers, min(100_000, rows - start))).round(4)
            columns = [*x, *draw.choice(list("abcdefgh"), (categories, x.shape[1]))]
            table = {f"x{n}": each for n, each in enumerate(columns)} | {"label": 1 * (x[:3].sum(0) > 0)}
            options = csv.WriteOptions(include_header=not start, quoting_style="none")
            csv.write_csv(pa.table(table), file, options)
    return (work / "data.csv").stat().st_size


def write_photos(work, rows):
    """Small files, each of which decodes to 147 KB."""
    draw = np.random.default_rng(0)
    for label in range(2):
        (work / "data" / f"class{label}").mkdir(parents=True)
    for number in range(rows):
        pixels, content = draw.integers(200, size=(8, 8, 3), dtype="u1") + 50 * (number % 2), io.BytesIO()
        Image.fromarray(pixels).save(content, "BMP")
        (work / "data" / f"class{number % 2}" / f"{number}.bmp").write_bytes(content.getvalue())
    return rows * 224 * 224 * 3


def run(work, cap, *words):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"CLTRAIN_CACHE_DIR": str(work / "cache"), "CLTRAIN_CACHE_GB": "1"}
    began = time.perf_counter()
    with (work / "out.json").open("w+") as out:
        command = [sys.executable, "-m", "cltrain", *words, "--json"]
        process = subprocess.Popen(
            command, cwd=work, env=environment | {"PYTHONPATH": paths}, stdout=out, preexec_fn=limit
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words[0]} failed")
    print(f"{words[0]}: {time.perf_counter() - began:.0f} s, at most {usage.ru_maxrss / 1e6:.2f} GB resident")
    return json.loads((work / "out.json").read_text())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=CONFIGS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cap-gb", type=float, default=2.5)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        work, cap = Path(scratch), int(options.cap_gb * 1e9)
        (work / "job.yaml").write_text(CONFIGS[options.job])
        size = {"table": write_table, "photos": write_photos}[options.job](work, options.rows)
        print(f"{options.rows:,} samples, {size / 1e9:.2f} GB", flush=True)
        result = run(work, cap, "fit", "job.yaml", "--device", options.device)
        print(result["metrics"], result["stages"])
        cached = sum(each.stat().st_size for each in (work / "cache").rglob("*"))
        print(f"the caches hold {cached / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
