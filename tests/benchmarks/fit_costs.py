"""Times schedules on this device, and fits the weights in cltrain/engine/kernels/costs.json to them.

python -m tests.benchmarks.fit_costs TIMINGS.jsonl MODEL:AMP[:OVERRIDE]...   adds timings
python -m tests.benchmarks.fit_costs TIMINGS.jsonl [--write]                 fits
"""

import argparse
import json
import multiprocessing
import random
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyopencl as cl
from scipy.optimize import nnls

from cltrain.engine import open_device
from cltrain.engine.compiler.plan import kernels_of
from cltrain.engine.kernels.choice import SCHEDULES, Chooser
from cltrain.engine.kernels.launch_source import assemble, generate
from cltrain.engine.kernels.target import Target
from tests.engine.bench_plans import bench_graph

COSTS = Path(__file__).parents[2] / "cltrain/engine/kernels/costs.json"
# The kernel that adds a split sum's parts is not timed.
UNFITTED = ("merged", "merges")
RESTRAINT = 0.7


def problems_of(graph, target):
    choose = Chooser(target, {})
    kernels_of(graph, target, choose)
    return choose.problems


def sample_launches(model, target, number, kinds):
    """Each contraction with its real epilogue. Round 0 has the best candidates, and others fair ones."""
    graph, schedules = bench_graph(*model.split(":")), {}
    for key, problem in problems_of(graph, target).items():
        ranked = [s for s in problem.candidates() if not kinds or s.template in kinds]
        if ranked:
            fair = [s for s in ranked[1:40] if problem.estimate(s) < 1.6 * problem.estimate(ranked[0])]
            random.Random(key).shuffle(fair)
            schedules |= dict(zip([key], [ranked[0], *fair][number:], strict=False))
    launches = {}
    for kernel in kernels_of(graph, target, Chooser(target, schedules)):
        schedule = kernel.roots[0].attrs.get("schedule")
        for key in [key for key in schedules if schedules[key] is schedule and key not in launches]:
            source = assemble([[generate(kernel, target)]], {}, target)
            sizes = {kernel.buffer_of(x): x.nbytes for x in (*kernel.reads, *kernel.writes)}
            row = {"model": model, "key": key, "kind": schedule.template, "fields": asdict(schedule)}
            launches[key] = (
                row,
                source.text,
                [sizes[x] for x in source.buffers],
                source.groups,
                source.group_size,
            )
    return list(launches.values())


def measure(path, models, count, kinds):
    """Appends a timing for each launch of `count` rounds."""
    device = open_device()
    targets = {"off": device.target, "bf16": device.half_target("bfloat16")}
    rounds = [(model, targets[model.split(":")[1]], n, kinds) for model in models for n in range(count)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        launches = [launch for found in pool.starmap(sample_launches, rounds) for launch in found]
    programs = device.builder.build(text for _, text, *_ in launches)
    queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    # Ordinary numbers, whether read as 16 or 32 bits.
    noise = np.random.default_rng(0).integers(0x3C00, 0x3D00, 2**15, np.uint16)
    largest = max(max(sizes) for _, _, sizes, *_ in launches)
    buffers = [device.allocate(largest + 128) for _ in range(max(len(x[2]) for x in launches))]
    with path.open("a") as file:
        for row, text, sizes, groups, group_size in launches:
            kernel = cl.Kernel(*programs[text])
            kernel.set_args(*buffers[: len(sizes)])
            for buffer, size in zip(buffers, sizes, strict=False):
                cl.enqueue_fill_buffer(queue, buffer, noise[:64], 0, -(-size // 128) * 128)
            runs = [
                cl.enqueue_nd_range_kernel(queue, kernel, (groups * group_size,), (group_size,))
                for _ in range(5)
            ]
            queue.finish()
            seconds = min(run.profile.end - run.profile.start for run in runs) * 1e-9
            target = asdict(targets[row["model"].split(":")[1]])
            print(json.dumps(row | {"target": target, "seconds": seconds}), file=file, flush=True)


def read_samples(path):
    """For each timing its problem, schedule and nanoseconds."""
    problems = {}
    for row in map(json.loads, path.read_text().splitlines()):
        model, target = where = row["model"], Target(**row["target"])
        if where not in problems:
            problems[where] = problems_of(bench_graph(*model.split(":")), target)
        if problem := problems[where].get(row["key"]):
            yield problem, SCHEDULES[row["kind"]](**row["fields"]), row["seconds"] * 1e9


def fit(samples):
    """Least squares in relative error. Each contraction has its own constant, for its trips to memory."""
    terms = [
        {
            (problem.weights_name(schedule), name): x
            for name, x in problem.work(schedule).items()
            if name not in UNFITTED
        }
        # A split sum leaves its epilogue to another kernel.
        | {("own", f"{problem.key} {schedule.splits > 1}"): 1}
        for problem, schedule, _ in samples
    ]
    names = sorted({name for row in terms for name in row})
    matrix = np.array([[row.get(name, 0) for name in names] for row in terms]) / [[x[2]] for x in samples]
    scale = np.abs(matrix).max(0) + 1e-30
    # Left wholly free, the constants would also explain what split and unsplit sums differ in.
    restraint = RESTRAINT * np.eye(len(names))[[kind == "own" for kind, _ in names]]
    wanted = np.append(np.ones(len(samples)), np.zeros(len(restraint)))
    weights = nnls(np.vstack([matrix / scale, restraint]), wanted, maxiter=10**5)[0] / scale
    print(f"{len(samples)} timings, median error {np.median(abs(matrix @ weights - 1)):.1%}")
    fitted = defaultdict(dict)
    for (kind, name), weight in zip(names, weights, strict=True):
        if kind != "own" and weight:
            fitted[kind][name] = float(f"{weight:.3g}")
    return fitted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timings", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL:AMP", help="to measure, such as resnet18:bf16")
    parser.add_argument("--rounds", type=int, default=6, help="candidates per contraction")
    parser.add_argument("--kinds", nargs="+", choices=SCHEDULES, help="measure only these schedules")
    parser.add_argument("--write", action="store_true", help="replace the fitted schedules' weights")
    options = parser.parse_args()
    if options.models:
        measure(options.timings, options.models, options.rounds, options.kinds)
        return
    costs = json.loads(COSTS.read_text())
    for kind, weights in fit(list(read_samples(options.timings))).items():
        costs[kind] = weights | {name: costs[kind][name] for name in UNFITTED if name in costs[kind]}
        print(kind, costs[kind])
    if options.write:
        COSTS.write_text(json.dumps(costs, indent=1) + "\n")


if __name__ == "__main__":
    main()
