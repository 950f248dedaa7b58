"""What several ranks gain, and whether they train rightly on one GPU.

python -m tests.benchmarks.ranks cores     # resnet18: 1 rank of 4 cores against 4 ranks of 4 cores
python -m tests.benchmarks.ranks shared    # two ranks on one GPU against one rank
python -m tests.benchmarks.ranks project   # a projection to 8 and 64 GPUs, from one GPU's costs
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from cltrain.checkpoint.format import read_checkpoint
from cltrain.data.feeding.ranks import ALONE, Ranks
from cltrain.engine import open_device
from cltrain.experiment.config import load_experiment
from cltrain.training.bench import median_seconds, seconds_for
from cltrain.training.ranks.environment import THREAD_COUNTS, launched_count, load_mpi, own_cores
from cltrain.training.ranks.mpi import MpiRanks
from tests.tiny import fit, prepare_step
from tests.training.ranks.cases import experiment as case_experiment
from tests.training.ranks.processes import ROOT, environment, under_mpiexec, wait_until

MODULE = "tests.benchmarks.ranks"
SUM_BYTES = (2**7, 2**16, 2**20, 2**23, 2**25)
GPUS_A_MACHINE = 8


def bench_config(name):
    return name if name.endswith(".yaml") else ROOT / "configs" / "bench" / f"{name}.yaml"


def output_of(command):
    done = subprocess.run(command, env=environment(), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def siblings_of(core):
    path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return int(path.read_text().replace("-", ",").split(",")[0]) if path.exists() else core


def pin(rank, count):
    """All threads, to so many logical cores of which those of one physical core stay together."""
    cores = sorted(own_cores(), key=lambda core: (siblings_of(core), core))
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cores[rank * count :][:count])


def timed_side(options):
    """One side of `cores`. It compiles beside the other, and is timed alone."""
    ranks = MpiRanks(load_mpi()) if launched_count() > 1 else ALONE
    sums = [True]
    if ranks.count > 1:
        add_up = ranks.add_up
        ranks.add_up = lambda array: add_up(array) if sums[0] else None
    config = load_experiment(bench_config(options.models[0]), [f"device={options.device}", *options.set])
    step = prepare_step(config, ranks=ranks)
    program = step.compile()
    seconds_for(1, program, step.state.wait)
    Path(f"{options.gate}.ready").touch()
    wait_until(Path(f"{options.gate}.go").exists, 3600)

    def milliseconds():
        ranks.meet()
        times = [seconds_for(1, program, step.state.wait) for _ in range(1 + options.steps)]
        return max(ranks.from_all(statistics.median(times[1:]) * 1e3))

    found = {"device": step.state.device.name, "batch": step.plan.samples_per_step, "free": milliseconds()}
    pin(ranks.rank, options.cores)
    found["pinned"] = milliseconds()
    if ranks.count > 1:
        sums[0] = False
        found["unsummed"] = milliseconds()
    if ranks.leads:
        print(json.dumps(found))


def cores(options):
    threads = dict.fromkeys(THREAD_COUNTS, str(options.cores))
    words = ["side", *sys.argv[2:], "--device", options.device or "pocl"]
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            Path(folder, "one"): [sys.executable, "-m", MODULE, *words],
            Path(folder, "all"): under_mpiexec(options.ranks, MODULE, *words),
        }
        sides = {
            gate: subprocess.Popen(
                [*command, "--gate", gate], env=environment(**threads), stdout=subprocess.PIPE
            )
            for gate, command in commands.items()
        }
        try:
            began = time.perf_counter()
            for gate, side in sides.items():
                ready = gate.with_suffix(".ready")
                wait_until(lambda side=side, ready=ready: ready.exists() or side.poll() is not None, 3600)
            print(f"Compiled in {time.perf_counter() - began:.0f} s", flush=True)
            results = []
            for gate, side in sides.items():
                gate.with_suffix(".go").touch()
                results.append(json.loads(side.communicate()[0]))
        finally:
            for side in sides.values():
                side.terminate()
    one, several = results
    logical = own_cores()
    print(f"{one['device']}: {len(logical)} logical cores, {len(set(map(siblings_of, logical)))} physical")
    print(f"{options.models[0]}, batch {one['batch']}, {options.cores} threads a rank; ms a step")
    print(f"| | 1 rank | {options.ranks} ranks | times as fast |\n|---|---|---|---|")
    for label, alone, together in (
        ("threads free to move, as with `--devices`", one["free"], several["free"]),
        ("each rank bound to its cores", one["pinned"], several["pinned"]),
        ("the same with no sums: the ceiling", one["pinned"], several["unsummed"]),
    ):
        print(f"| {label} | {alone:.1f} | {together:.1f} | {alone / together:.2f} |")


def shared(options):
    device, case = options.device or "gpu", "augmented"
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        command = [
            sys.executable,
            "-m",
            "cltrain",
            "fit",
            ROOT / "configs" / "cnn.yaml",
            *options.set,
            "--json",
        ]
        choices = {"1 rank": device, "2 ranks": f"{device},{device}"}
        fits = {
            label: pool.submit(output_of, [*command, "--out", folder / label, "--devices", choice])
            for label, choice in choices.items()
        }
        command = under_mpiexec(2, "tests.training.ranks.cases", folder, device, case)
        subprocess.run(command, env=environment(), check=True)
        fit(case_experiment(case), folder / "alone")
        found, expected = (read_checkpoint(folder / each / "last.h5").weights for each in (case, "alone"))
        error = max(np.abs(found[name] - weight).max() for name, weight in expected.items())
        first, second = (np.load(folder / f"{case}-{rank}.npz") for rank in range(2))
        same = not first["drift"] and all(first[name].tobytes() == second[name].tobytes() for name in first)
        results = {label: future.result() for label, future in fits.items()}
    print(
        f"Two ranks, float32: weights within {error:.1e} of one rank on NumPy; the same bits on both: {same}"
    )
    for label, result in results.items():
        print(f"cnn.yaml, {label} on {result['device']}, amp {result['amp']}: {result['metrics']}")
    accuracies = [result["metrics"]["val_accuracy"] for result in results.values()]
    if error > 1e-5 or not same or accuracies[1] < accuracies[0] - 0.03:
        sys.exit("two ranks do not train as one does")


def timed_sums(options):
    ranks, times = MpiRanks(load_mpi()), []
    for size in SUM_BYTES:
        array = np.zeros(size // 4, np.float32)
        rounds = [seconds_for(1, lambda array=array: ranks.add_up(array), lambda: None) for _ in range(11)]
        times.append(max(ranks.from_all(statistics.median(rounds))))
    if ranks.leads:
        print(json.dumps(times))


def project(options):
    """Runs the real step of one rank, in which each sum takes as long as it is expected to."""
    measured = output_of(under_mpiexec(options.ranks, MODULE, "sums"))
    costs = ", ".join(
        f"{size:,} B in {1e3 * time:.3f} ms" for size, time in zip(SUM_BYTES, measured, strict=True)
    )
    print(f"Measured sums of {options.ranks} ranks on this machine: {costs}")
    print(f"Assumed between machines: {options.gigabits:g} Gbit/s each, {options.latency:g} µs a message")

    def sum_seconds(size, machines):
        """Within a machine as measured, and then round a ring of machines."""
        local = np.interp(size, SUM_BYTES, measured) * max(1, size / SUM_BYTES[-1])
        hop = size / machines / (options.gigabits * 1e9 / 8) + options.latency * 1e-6
        return local + 2 * (machines - 1) * hop

    device, rows = open_device(options.device or "gpu"), []
    for model in options.models:
        config = load_experiment(bench_config(model), options.set)
        step = prepare_step(config, device)
        alone = median_seconds(step.compile(), step.state.wait, 0.1)
        batch, sizes, delays = step.plan.samples_per_step, [], {}

        def add_up(array, sizes=sizes, delays=delays):
            sizes.append(array.nbytes)
            if delay := delays.get(array.nbytes):
                time.sleep(delay)

        ranks = Ranks(0, 2)
        ranks.add_up = add_up
        doubled = [f"data.batch_size={2 * batch}", f"data.source.samples={4 * batch}"]
        step = prepare_step(
            load_experiment(bench_config(model), [*options.set, *doubled]), device, ranks=ranks
        )
        program = step.compile()
        program()
        buckets = list(sizes)
        row = [model, batch, f"{sum(buckets) / 1e6:.0f}", f"{alone * 1e3:.2f}"]
        row.append(f"{median_seconds(program, step.state.wait, 0.1) * 1e3:.2f}")
        for machines in (1, 8):
            delays.update({size: sum_seconds(size, machines) for size in buckets})
            seconds = median_seconds(program, step.state.wait, 0.1)
            row.append(f"{seconds * 1e3:.2f} ({machines * options.ranks * alone / seconds:.1f}x)")
        rows.append(row)
        del step, program
    print(f"{device.name}; ms a step, and in brackets the samples a second against one device's")
    titles = ["model", "batch a device", "MB summed", "alone", "with copies to the host and back"]
    titles += [f"{machines * options.ranks} devices, projected" for machines in (1, 8)]
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(map(str, row)), "|")


def main():
    tasks = {"cores": cores, "shared": shared, "project": project, "side": timed_side, "sums": timed_sums}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=tasks, metavar="cores|shared|project")
    parser.add_argument("models", nargs="*", default=["resnet18"], help="names in configs/bench/")
    parser.add_argument("--device", help="by default pocl for `cores`, and else gpu")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="an override")
    parser.add_argument("--ranks", type=int, help="of a machine: by default 4, and 8 for `project`")
    parser.add_argument("--cores", type=int, default=4, help="of a rank")
    parser.add_argument("--steps", type=int, default=5, help="timed ones, of which the median counts")
    parser.add_argument("--gigabits", type=float, default=100, help="of each machine's network, a second")
    parser.add_argument("--latency", type=float, default=5, help="of the network, in microseconds")
    parser.add_argument("--gate", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.ranks = options.ranks or (GPUS_A_MACHINE if options.task == "project" else 4)
    tasks[options.task](options)


if __name__ == "__main__":
    main()
