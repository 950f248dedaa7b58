"""What feeding the device costs.

python -m tests.benchmarks.feeding step     crop and flip, and streaming, against resnet18's plain step
python -m tests.benchmarks.feeding scale    time and peak host memory of a streamed fit, at 1 and 10 times
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from cltrain.engine import open_device
from cltrain.experiment.config import load_experiment
from cltrain.training.bench import ROUND_SECONDS, median_seconds
from tests.tiny import prepare_step

RESNET18 = Path(__file__).parents[2] / "configs" / "bench" / "resnet18.yaml"
AUGMENT = "data.augment=[random_crop: 4, random_flip]"
VARIANTS = {
    "plain": ["data.stream=false"],
    "crop and flip": ["data.stream=false", AUGMENT],
    "streamed": ["data.stream=true"],
    "both": ["data.stream=true", AUGMENT],
}
SMALL_MODEL = """\
data: {source: {arrays: images.h5}, transforms: [to_float, normalize], stream: true}
model: [avg_pool: 4, flatten, dense: $outputs]
train: {epochs: 1}
"""


def write_images(path, samples):
    """Of CIFAR's size, a part at a time."""
    generator = np.random.default_rng(0)
    with h5py.File(path, "w") as root:
        images = root.create_dataset("x", (samples, 32, 32, 3), np.uint8)
        for start in range(0, samples, 1000):
            images[start : start + 1000] = generator.integers(
                256, size=(min(1000, samples - start), 32, 32, 3), dtype=np.uint8
            )
        root["y"] = generator.integers(10, size=samples)


def step_costs(options, folder):
    overrides = list(options.overrides)
    if options.samples:
        write_images(folder / "images.h5", options.samples)
        overrides += [f"data.source={{arrays: {folder / 'images.h5'}}}", "data.transforms=[to_float]"]
    device, steps = open_device(options.device), {}
    for name, variant in VARIANTS.items():
        step = prepare_step(load_experiment(options.config, [*overrides, *variant]), device)
        steps[name] = step.compile(), step.state.wait
        steps[name][0]()
    # In turns, so that a drifting clock speed meets all alike.
    rounds = [
        {name: median_seconds(*each, ROUND_SECONDS) for name, each in steps.items()}
        for _ in range(options.rounds)
    ]
    print(f"{options.config.name} on {device.name}, amp {step.amp}, median of {options.rounds} rounds")
    for name, (program, _) in steps.items():
        seconds = statistics.median(each[name] for each in rounds)
        added = statistics.median(each[name] / each["plain"] - 1 for each in rounds)
        print(f"{name:14} {seconds * 1e3:9.3f} ms {added:+7.1%} {program.launches:5} launches")


def timed_fit(folder, device):
    """Seconds, and the peak resident memory in MB, with the pages of mapped files."""
    command = [sys.executable, "-m", "cltrain", "fit", str(folder / "small.yaml"), "--device", device]
    started = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*command, "--out", tempfile.mkdtemp(dir=folder)], stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def scaling(options, folder):
    (folder / "small.yaml").write_text(SMALL_MODEL)
    print("samples      file   seconds   peak memory")
    fewer = options.samples or 100_000
    for samples in (fewer, 10 * fewer):
        write_images(folder / "images.h5", samples)
        if samples == fewer:
            timed_fit(folder, options.device)  # Fills the cache of kernels.
        seconds, memory = timed_fit(folder, options.device)
        print(f"{samples:9,} {samples * 3072 / 2**20:5.0f} MB {seconds:7.1f} {memory:9.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["step", "scale"])
    parser.add_argument("overrides", nargs="*", help="for step: key=value")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--config", type=Path, default=RESNET18, help="for step")
    parser.add_argument("--rounds", type=int, default=3, help="for step")
    parser.add_argument(
        "--samples",
        type=int,
        help="images in a file: for step, in place of the config's source; for scale, the fewer",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (step_costs if options.what == "step" else scaling)(options, Path(folder))


if __name__ == "__main__":
    main()
