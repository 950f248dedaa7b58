"""Times a folder of images until it is ready to train, and `predict` on it, for a tenth of it and for all.

    python -m tests.benchmarks.images FOLDER [--seeds 3] [--device gpu]

FOLDER has train/ and test/ with a folder for each class. --seeds also trains init's config as it is.
Each figure is of a whole process, from an empty cache of decoded images. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(work: Path, *words: object) -> tuple[str, dict]:
    """A command's time and peak memory as text, and its JSON."""
    command, began = [sys.executable, "-m", "cltrain", *map(str, words), "--json"], time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        environment = os.environ | {"XDG_CACHE_HOME": str(work / "cache")}
        child = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors)
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(errors.read().decode())
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB", json.loads(output)


def a_tenth(folder: Path, copy: Path) -> Path:
    for file in sorted(folder.glob("*/*/*"))[::10]:
        (link := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=0)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    whole, device = options.folder.resolve(), ("--device", options.device)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        run(work, "init", whole, "-o", config := work / "whole.yaml")
        small = ("model=[global_avg_pool, dense: $outputs]", "blocks={}", "train.max_steps=1")
        for name, folder in (("tenth", a_tenth(whole, work / "tenth")), ("whole", whole)):
            path = f"data.source.path={folder}"
            (first, facts), (second, _) = (run(work, "check", config, path) for _ in range(2))
            print(f"{sum(facts['samples'].values()):,} images: ready in {first}; again in {second}")
            # A model that costs nothing leaves the time of reading.
            run(
                work, "fit", config, path, *small, "--out", model := work / f"run-{name}", "--device", "numpy"
            )
            cost, _ = run(work, "predict", model, folder, "-o", work / "out.csv", "--device", "numpy")
            print(f"  predict: {cost}", flush=True)
        for seed in range(options.seeds):
            cost, result = run(work, "fit", config, f"seed={seed}", "--out", work / f"seed-{seed}", *device)
            accuracy = run(work, "eval", result["run"], *device)[1]["metrics"]["accuracy"]
            print(
                f"seed {seed} on {result['device']}: test accuracy {accuracy:.4f}; fit took {cost}",
                flush=True,
            )


if __name__ == "__main__":
    main()
