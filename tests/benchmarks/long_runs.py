"""What saving costs, and whether memory stays flat over a long run.

python -m tests.benchmarks.long_runs saving [CONFIG] [KEY=VALUE...] [--seconds 10] [--rounds 3]
python -m tests.benchmarks.long_runs memory [CONFIG] [KEY=VALUE...] [--steps 100000]
"""

import argparse
import math
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from cltrain.experiment.config import load_experiment
from cltrain.training.listener import Listener
from cltrain.training.loop import Training
from cltrain.training.plan import plan_run
from cltrain.training.run_folder import create_run
from tests.tiny import prepare_step

MLP = Path(__file__).parents[2] / "configs" / "mlp.yaml"


def train(config, overrides, listener, change=lambda training: None):
    training = Training(prepare_step(load_experiment(config, overrides)), (), listener)
    training.compile()
    change(training)
    with tempfile.TemporaryDirectory(dir=".") as folder, closing(create_run("run", Path(folder))) as lock:
        return training.run(lock, time.perf_counter())


class EpochTimes(Listener):
    def __init__(self):
        self.ends = []

    def epoch_done(self, run):
        self.ends.append(time.perf_counter())

    @property
    def mean(self):
        """The first epoch is slow, and is left out."""
        return (self.ends[-1] - self.ends[0]) / (len(self.ends) - 1)


def saving(config, overrides, seconds, rounds):
    """Runs with and without saves take turns. The training loss is monitored, so most epochs are the best.

    The one save at the end of a run is left out.
    """
    spent = []

    def nothing_saved(*_):
        pass

    def without_saves(training):
        training._saver.epoch_done = training._saver.save_if_due = nothing_saved

    def timed(function, before):
        def wrapper(*arguments):
            before()
            began = time.perf_counter()
            function(*arguments)
            spent.append(time.perf_counter() - began)

        return wrapper

    def with_timed_saves(training):
        saver, nothing = training._saver, lambda: None
        saver.epoch_done, saver._write = timed(saver.epoch_done, nothing), timed(saver._write, nothing)
        saver._save = timed(saver._save, training.step.state.wait)  # Queued steps are not its cost.
        saver.finish = nothing_saved

    def epoch_seconds(epochs, change):
        times = EpochTimes()
        result = train(config, [*overrides, f"train.epochs={epochs}", "train.monitor=loss"], times, change)
        return times.mean, result.device

    guess, device = epoch_seconds(4, without_saves)
    epochs = max(3, round(seconds / guess))
    print(f"{device}: {epochs} epochs a run")
    ratios = []
    for _ in range(rounds):
        without, _ = epoch_seconds(epochs, without_saves)
        spent.clear()
        saved, _ = epoch_seconds(epochs, with_timed_saves)
        ratios.append(saved / without - 1)
        print(
            f"an epoch: {without * 1e3:.2f} ms without saves, {saved * 1e3:.2f} ms with ({ratios[-1]:+.1%}). "
            f"In the saver, its thread included: {sum(spent) / (saved * epochs):.1%}"
        )
    print(f"median cost: {statistics.median(ratios):+.1%}")


def host_mib():
    with suppress(OSError):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f}"
    return "unknown"


def driver_mib():
    """All that is in use on NVIDIA's cards, which shows leaks that our own count cannot."""
    if not shutil.which("nvidia-smi"):
        return "unknown"
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return "+".join(subprocess.run(query, capture_output=True, text=True).stdout.split())


class Memory(Listener):
    def __init__(self):
        self.next = 0

    def watch(self, training):
        self.state = training.step.state

    def epoch_done(self, run):
        if run.steps >= min(self.next, run.plan.total_steps):
            self.next += run.plan.total_steps // 10
            held = self.state.held_bytes / 2**20
            where = f"on the host {host_mib()}, in buffers {held:.2f}, by the driver {driver_mib()}"
            print(f"step {run.steps:>8,}: MiB {where}")


def memory(config, overrides, steps):
    epochs = math.ceil(steps / plan_run(load_experiment(config, overrides)).steps_per_epoch)
    result = train(config, [*overrides, f"train.epochs={epochs}"], (listener := Memory()), listener.watch)
    print(f"{result.device}: {result.steps:,} steps in {result.epochs:,} epochs, {result.seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["saving", "memory"])
    parser.add_argument("config", nargs="?", type=Path, default=MLP)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=10, help="of each run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100_000)
    given = parser.parse_args()
    overrides = [*given.overrides, f"device={given.device}"]
    if given.measure == "saving":
        saving(given.config, overrides, given.seconds, given.rounds)
    else:
        memory(given.config, overrides, given.steps)


if __name__ == "__main__":
    main()
