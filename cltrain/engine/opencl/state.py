"""Arrays on an OpenCL device, and the compiling of programs for them."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from cltrain.engine.backend import KernelTime, Program, State
from cltrain.engine.compiler.plan import Plan, check_size
from cltrain.engine.graph.dtypes import Array, DType
from cltrain.engine.graph.ranks import Summing
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Choices
from cltrain.engine.kernels.launch_source import LOOP_GUARD
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.builder import NODES_PER_PROCESS
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.failures import driver_errors
from cltrain.engine.opencl.launch_list import GroupTooLarge, LaunchList
from cltrain.engine.opencl.loop_guard import check_guard, new_guard
from cltrain.engine.opencl.plan_cache import fitting_plan
from cltrain.engine.opencl.staging import OpenCLStaging
from cltrain.engine.reference.interpreter import round_to_bfloat16
from cltrain.errors import TooLarge

_log = logging.getLogger(__name__)


class _Deferred(Program):
    """A program whose kernels are still being built."""

    def __init__(self, plan: Plan, bind: Callable[[], Program]):
        self._bind, self.launches, self.scratch_bytes = [bind], len(plan.sources), plan.scratch_bytes

    def finish(self) -> None:
        self._program = self._bind.pop()()
        self.launches, self.scratch_bytes = self._program.launches, self._program.scratch_bytes

    def __call__(self) -> None:
        self._program()

    def profile(self, runs: int = 10) -> list[KernelTime]:
        return self._program.profile(runs)

    def sources(self) -> dict[str, str]:
        return self._program.sources()


class OpenCLState(State):
    device: DeviceContext

    def __init__(self, device: DeviceContext):
        super().__init__(device)
        self.buffers: dict[str, Any] = {}
        self.schedules: Choices = {}
        """Those of its programs so far. Imposed on the same device, they give the same plans."""
        self._programs = weakref.WeakSet[Program]()
        self._waiting: list[_Deferred] | None = None
        if device.target.cuts_loops:
            self.buffers[LOOP_GUARD] = new_guard(device.context)

    @property
    def held_bytes(self) -> int:
        return self.nbytes + sum(program.scratch_bytes for program in self._programs)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        waiting = self._waiting = list[_Deferred]()
        try:
            with self.device.builder.building():
                yield
                for each in waiting:
                    self._programs.remove(each)
                    each.finish()
        finally:
            self._waiting = None

    def compile(self, graph: Graph, summing: Summing | None = None) -> Program:
        target = self.device.target_for(graph)
        with self.device.builder.building():
            plan = self._planned(graph, target, self.device.tuned)
            bind = partial(self._bound, graph, target, plan, summing)
            if self._waiting is None:
                return bind()
            self.device.builder.start(source.text for source in plan.sources)
            self._waiting.append(deferred := _Deferred(plan, bind))
            self._programs.add(deferred)
            return deferred

    def _planned(self, graph: Graph, target: Target, tuned: Choices) -> Plan:
        def planning(nodes: int) -> None:
            self.device.builder.start_processes(nodes // NODES_PER_PROCESS)

        plan = fitting_plan(graph, target, tuned, self.device.cache, self.free_bytes, planning)
        self._check_room(plan.scratch_bytes)
        return plan

    def _bound(self, graph: Graph, target: Target, plan: Plan, summing: Summing | None) -> LaunchList:
        tuned = self.device.tuned
        while True:
            try:
                with driver_errors(self.device.name):
                    program = LaunchList(plan, self, self.device, self.buffers, summing)
            except GroupTooLarge as refusal:
                if refusal.allowed >= target.group_size:
                    raise
                # Tuned tiles and the vendors' schedules are laid out for full groups.
                target, tuned = replace(self.device.target, max_group_size=refusal.allowed), {}
                plan = self._planned(graph, target, tuned)
            else:
                self._programs.add(program)
                if plan.reruns:
                    _log.warning(
                        "%s is short of memory, so some activations are computed twice. The results are "
                        "the same; a smaller batch size would be faster for each sample.",
                        self.device.name,
                    )
                if tuned is self.device.tuned:  # Smaller groups are reached only by the same refusal.
                    self.schedules = {**self.schedules, **plan.schedules}
                return program

    def staging(self, names: Sequence[str]) -> OpenCLStaging:
        return OpenCLStaging(self, self.device, self.buffers, names)

    def copy_rows(self, source: str, destination: str, first_row: int, count: int) -> None:
        size = self.tensors[source].nbytes // self.tensors[source].shape[0]
        with driver_errors(self.device.name):
            buffers = self.buffers[destination], self.buffers[source]
            cl.enqueue_copy(self.device.queue, *buffers, byte_count=count * size, dst_offset=first_row * size)

    def put_rounded(self, name: str, value: Array, half: DType) -> None:
        self.declare(name, value.shape, half)
        with np.errstate(over="ignore"):  # To infinity, as on the device.
            bfloat16 = half == "bfloat16"
            bits = (
                round_to_bfloat16(value).view(np.uint32) >> 16
                if bfloat16
                else value.astype(np.float16).view(np.uint16)
            )
        self._write(name, np.ascontiguousarray(bits, np.uint16))

    def wait(self) -> None:
        with driver_errors(self.device.name):
            self.device.queue.finish()
            self._check_loops()

    def _check_loops(self) -> None:
        if LOOP_GUARD in self.buffers:
            check_guard(self.device.queue, self.buffers[LOOP_GUARD], self.device.name)

    def _check_room(self, more_bytes: int) -> None:
        """Some drivers would rather swap, or have the process killed, than refuse."""
        capacity = self.device.capacity_bytes
        if capacity and (needed := self.held_bytes + more_bytes) > capacity:
            raise TooLarge(
                f"this needs at least {needed:,} bytes, and {self.device.name} has {capacity:,}. "
                "Use a smaller batch or model."
            )

    def _allocate(self, name: str, tensor: Tensor) -> None:
        check_size(tensor, self.device.target.max_buffer_bytes)
        self._check_room(tensor.nbytes)
        with driver_errors(self.device.name):
            self.buffers[name] = self.device.allocate(tensor.nbytes)

    def _join_the_work(self) -> None:
        """Intel's CPU runtime leaves one core to the waiting thread, but a copy behind a marker sleeps."""
        if self.device.kind == "cpu":
            self.device.queue.finish()

    def _read(self, name: str) -> Array:
        array = np.empty(self.tensors[name].shape, self.tensors[name].dtype)
        with driver_errors(self.device.name):
            self._join_the_work()
            cl.enqueue_copy(self.device.queue, array.reshape(-1).view(np.uint8), self.buffers[name])
            self._check_loops()
        return array

    def _write(self, name: str, array: Array, first_row: int = 0) -> None:
        offset = first_row * array[0].nbytes if first_row else 0
        with driver_errors(self.device.name):
            self._join_the_work()
            cl.enqueue_copy(
                self.device.queue, self.buffers[name], array.reshape(-1).view(np.uint8), dst_offset=offset
            )
