"""Finds the fastest right schedule for each contraction of a graph."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Problem
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.trials import Trial, build_trial, right_fingerprint, run_trials, trial_graph

# Closer than this to the default, a win is probably noise.
WORTHWHILE = 0.97


@dataclass(frozen=True)
class TuningResult:
    problem: Problem
    winner: Schedule | None
    """None if no candidate ran and was right."""
    default_seconds: float | None
    seconds: float | None
    tried: int
    failed: int
    """Candidates that crashed, hung or gave a wrong result."""


def _shortlist(problem: Problem, count: int) -> list[Schedule]:
    """The model's best first. Tile shapes take turns, since the model is least sure between them."""
    ranked, seen = problem.candidates()[: 4 * count], list[tuple[Any, ...]]()
    turns = {}
    for schedule in ranked:
        shape = (type(schedule), schedule.rows, schedule.columns)
        turns[schedule] = seen.count(shape) // 2
        seen.append(shape)
    return sorted(ranked, key=turns.__getitem__)[:count]


def problems_of(device: OpenCLDevice, graph: Graph) -> list[Problem]:
    return list(make_plan(graph, device.target_for(graph)).problems.values())


def tune(
    device: OpenCLDevice,
    problems: list[Problem],
    candidates: int,
    timeout: float,
    build: Callable[..., Any] = build_trial,
) -> Iterator[TuningResult]:
    graphs = [trial_graph(problem) for problem in problems]
    shortlists = [_shortlist(problem, candidates) for problem in problems]
    trials = [
        Trial(graph, problem.key, schedule)
        for problem, graph, shortlist in zip(problems, graphs, shortlists, strict=True)
        for schedule in shortlist
    ]
    # Each worker holds a context and its own operands on the device.
    workers = min(os.cpu_count() or 1, 12, max(device.cl_device.global_mem_size // 2**31, 1))
    with closing(run_trials(device, trials, workers, timeout, build)) as results:
        for problem, graph, shortlist in zip(problems, graphs, shortlists, strict=True):
            right, default = right_fingerprint(graph), shortlist[0]
            outcomes = {schedule: next(results) for schedule in shortlist}
            seconds = {
                schedule: outcome[0] + problem.merge_penalty(schedule) * 1e-9
                for schedule, outcome in outcomes.items()
                if outcome and outcome[1] == right
            }
            winner = min(
                seconds, key=lambda s: seconds[s] * (WORTHWHILE if s == default else 1), default=None
            )
            took = seconds[winner] if winner else None
            yield TuningResult(
                problem, winner, seconds.get(default), took, len(shortlist), len(shortlist) - len(seconds)
            )
