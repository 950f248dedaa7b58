"""Runs candidate schedules in worker processes, since a bad one can hang or crash the driver."""

from __future__ import annotations

import hashlib
import multiprocessing
import signal
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import HALVES, Array
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import Graph, topological, with_inputs
from cltrain.engine.kernels.choice import Problem
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.views import OPERAND_VIEWS
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.drivers import find_devices, index_of
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import CltrainError

# What a launch costs beyond the time that its kernel runs.
LAUNCH_SECONDS = 2e-6


@dataclass(frozen=True)
class Trial:
    """One contraction alone, on operands laid out as in its program."""

    graph: Graph
    key: str
    schedule: Schedule


def trial_graph(problem: Problem) -> Graph:
    def operand(node: Tensor, name: str) -> Tensor:
        if node.op in OPERAND_VIEWS:
            return with_inputs(node, [operand(node.inputs[0], name)])
        return placeholder(name, node.shape).astype(node.dtype)

    product = with_inputs(problem.node, list(map(operand, problem.node.inputs, "ab")))
    if problem.dtype in HALVES and problem.node.op != "conv_kernel_gradient":
        # An activation is stored in 16 bits. The state holds none, so a reader of it stands in.
        return {"product": product.astype(problem.dtype)[::-1].astype("float32")}
    return {"product": product}


def _operands(graph: Graph) -> dict[str, Array]:
    """Small integers have exact sums in any order, so every right result has the same bits."""
    random = np.random.default_rng(0)
    inputs = (node for node in topological(graph.values()) if node.op == "input")
    return {x.attrs["name"]: random.integers(-3, 4, x.shape, np.int8).astype(np.float32) for x in inputs}


def _fingerprint(product: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(product + np.float32(0)).data).hexdigest()  # No -0.0.


def right_fingerprint(graph: Graph) -> str:
    return _fingerprint(evaluate(graph, _operands(graph))["product"])


def build_trial(device: OpenCLDevice, trial: Trial) -> Callable[[], tuple[float, str]]:
    """Compiles, and returns the call that measures: it gives seconds and the result's fingerprint."""
    state = device.with_schedules({trial.key: trial.schedule}).state()
    state.update(_operands(trial.graph))
    state["product"] = np.full(trial.graph["product"].shape, np.nan, np.float32)
    program = state.compile(trial.graph)

    def measure() -> tuple[float, str]:
        once = sum(launch.seconds for launch in program.profile(2))
        launches = program.profile(min(max(int(0.02 / once), 3), 30))
        first = next(number for number, launch in enumerate(launches) if launch.flops)
        return sum(x.seconds + LAUNCH_SECONDS for x in launches[first:]), _fingerprint(state["product"])

    return measure


def _serve(connection: Connection, device_index: int, build: Callable[..., Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    device = OpenCLDevice(find_devices()[device_index].cl_device)
    with suppress(EOFError, CltrainError):  # After a driver error only a new process can be trusted.
        while True:
            measure = build(device, connection.recv())
            connection.send("built")
            connection.recv()
            connection.send(measure())


class _Worker:
    def __init__(self, device_index: int, build: Callable[..., Any]):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, device_index, build), daemon=True)
        self._process.start()
        theirs.close()
        self.alive = True

    def send(self, message: object) -> None:
        with suppress(OSError):  # A dead worker shows in `answer`.
            self._connection.send(message)

    def answer(self, seconds: float) -> Any:
        """None if the worker has died or is too late, and then it is ended."""
        with suppress(EOFError, OSError):
            if self.alive and self._connection.poll(seconds):
                return self._connection.recv()
        self.end()
        return None

    def end(self) -> None:
        self.alive = False
        self._process.kill()
        self._process.join(5)


def run_trials(
    device: OpenCLDevice,
    trials: Sequence[Trial],
    workers: int,
    timeout: float = 60,
    build: Callable[..., Any] = build_trial,
) -> Generator[tuple[float, str] | None, None, None]:
    """Each trial's seconds and fingerprint; None for one that failed, crashed or hung.

    Workers compile side by side, and then measure one at a time.
    """
    index = index_of(device.cl_device)
    pool: list[_Worker] = []
    try:
        for start in range(0, len(trials), workers):
            batch = trials[start : start + workers]
            pool = [worker for worker in pool if worker.alive]
            pool += [_Worker(index, build) for _ in range(len(batch) - len(pool))]
            for worker, trial in zip(pool, batch, strict=False):
                worker.send(trial)
            for worker in pool[: len(batch)]:
                worker.answer(timeout)
            results = []
            for worker in pool[: len(batch)]:
                worker.send("measure")
                results.append(worker.answer(timeout))
            yield from results
    finally:
        for worker in pool:
            worker.end()
