"""Seconds and peak memory of `check` and `predict` on a table, and on one with ten times the rows.

python -m tests.benchmarks.table_scaling [--rows 100000] [--device auto]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.sales import sales, write_table

BLOCK = 10_000


def measured(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "cltrain", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return f"{time.perf_counter() - start:6.1f} s {usage.ru_maxrss / 1024:5.0f} MiB"


def write_rows(path, count):
    """In blocks, since a child's peak memory starts from this process's."""
    with path.open("wb") as file:
        for start in range(0, count, BLOCK):
            rows = sales(min(BLOCK, count - start), seed=start)
            file.write(write_table(path.with_suffix(".part"), rows, header=not start).read_bytes())
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config, run, small = folder / "t.yaml", folder / "run", write_rows(folder / "t.csv", BLOCK)
        predicting = ("-o", folder / "out.csv", "--device", options.device)
        measured("init", small, "--target", "price", "-o", config)
        measured("fit", config, "train.epochs=2", "--out", run, "--device", options.device)
        measured("predict", run, small, *predicting)  # Fills the kernel cache.
        for count in (options.rows, 10 * options.rows):
            table = write_rows(folder / f"{count}.csv", count)
            checked = measured("check", config, f"data.source.path={table}")
            predicted = measured("predict", run, table, *predicting)
            print(f"{count:>11,} rows   check {checked}   predict {predicted}")


if __name__ == "__main__":
    main()
