"""Times schedules on this device, and fits the weights in cltrain/engine/kernels/costs.json to them.

python -m tests.benchmarks.fit_costs TIMINGS.jsonl MODEL:AMP... [--measure COUNT] [--write]
"""

import argparse
import json
import os
import random
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from cltrain.engine import open_device
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.kernels.schedules import SCHEDULES
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.trials import Trial, run_trials, trial_graph
from tests.engine.bench_plans import bench_graph

COSTS = Path(__file__).parents[2] / "cltrain/engine/kernels/costs.json"


def measure(path, graphs, count):
    """Appends timings of each contraction's two best candidates and a sample of the other fair ones."""
    device, draw, jobs = open_device(), random.Random(0), []
    for graph in graphs:
        target = device.target_for(graph)
        for key, problem in make_plan(graph, target).problems.items():
            ranked, alone = problem.candidates(), trial_graph(problem)
            fair = [s for s in ranked[2:] if problem.estimate(s) < 2 * problem.estimate(ranked[0])]
            jobs += [
                (target, Trial(alone, key, s)) for s in ranked[:2] + draw.sample(fair, min(count, len(fair)))
            ]
    results = run_trials(device, [trial for _, trial in jobs], os.cpu_count())
    with path.open("a") as file:
        for (target, trial), result in zip(jobs, results, strict=True):
            if result:
                row = {"key": trial.key, "kind": trial.schedule.template, "fields": asdict(trial.schedule)}
                print(
                    json.dumps(row | {"target": asdict(target), "seconds": result[0]}), file=file, flush=True
                )


def fit(path, graphs):
    """Least squares in relative error. Each contraction has a free constant: the reader of its result."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    problems = {}
    for target in {Target(**row["target"]) for row in rows}:
        for graph in graphs:
            problems |= {(target, key): p for key, p in make_plan(graph, target).problems.items()}
    samples = []
    for row in rows:
        if problem := problems.get((Target(**row["target"]), row["key"])):
            work = problem.work(SCHEDULES[row["kind"]](**row["fields"]))
            terms = {(row["kind"], name): amount for name, amount in work.items()} | {("own", row["key"]): 1}
            samples.append((terms, row["seconds"] * 1e9))
    names = sorted({name for terms, _ in samples for name in terms})
    matrix = np.array([[terms.get(name, 0) / time for name in names] for terms, time in samples])
    scale = np.abs(matrix).max(0) + 1e-30
    weights = nnls(matrix / scale, np.ones(len(samples)), maxiter=10**5)[0] / scale
    print(f"{len(samples)} timings, median error {np.median(abs(matrix @ weights - 1)):.1%}")
    fitted = {}
    for (kind, name), weight in zip(names, weights, strict=True):
        if kind != "own" and weight:
            fitted.setdefault(kind, {})[name] = float(f"{weight:.3g}")
    return fitted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timings", type=Path)
    parser.add_argument("models", nargs="+", metavar="MODEL:AMP", help="such as resnet18:bf16")
    parser.add_argument("--measure", type=int, default=0, metavar="COUNT", help="candidates per contraction")
    parser.add_argument("--write", action="store_true", help="replace the fitted schedules' weights")
    options = parser.parse_args()
    graphs = [bench_graph(*model.split(":")) for model in options.models]
    if options.measure:
        measure(options.timings, graphs, options.measure)
    fitted = fit(options.timings, graphs)
    print(json.dumps(fitted, indent=1))
    if options.write:
        COSTS.write_text(json.dumps(json.loads(COSTS.read_text()) | fitted, indent=1) + "\n")


if __name__ == "__main__":
    main()
