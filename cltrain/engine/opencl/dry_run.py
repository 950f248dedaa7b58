"""A stand-in for a device that plans as it would, but allocates and compiles nothing."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np

from cltrain.engine.backend import Amp, Device, Program, Staging, State
from cltrain.engine.compiler.plan import check_size
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ranks import Summing
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.plan_cache import fitting_plan


class DryRun(Device):
    def __init__(self, real: DeviceContext):
        self.real = real
        self.name, self.kind, self.memory_bytes = real.name, real.kind, real.memory_bytes
        self.capacity_bytes = real.capacity_bytes

    def state(self) -> State:
        return _DryRunState(self)

    def most_per_array(self, part: Tensor) -> int:
        return self.real.most_per_array(part)

    def fastest_amp(self) -> Amp:
        return self.real.fastest_amp()


class _Planned(Program):
    def __init__(self, scratch_bytes: int):
        self.scratch_bytes = scratch_bytes

    def __call__(self) -> None:
        raise RuntimeError("the program of a dry run cannot run")


class _DryRunState(State):
    device: DryRun

    def __init__(self, device: DryRun):
        super().__init__(device)
        self._programs = weakref.WeakSet[Program]()
        self._staged_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self.nbytes + self._staged_bytes + sum(program.scratch_bytes for program in self._programs)

    def compile(self, graph: Graph, summing: Summing | None = None) -> Program:
        real = self.device.real
        plan = fitting_plan(graph, real.target_for(graph), real.tuned, real.cache, self.free_bytes)
        program = _Planned(plan.scratch_bytes)
        self._programs.add(program)
        return program

    def staging(self, names: Sequence[str]) -> Staging:
        self._staged_bytes += sum(self.tensors[name].nbytes for name in names)
        return Staging(self)

    def _allocate(self, name: str, tensor: Tensor) -> None:
        check_size(tensor, self.device.real.target.max_buffer_bytes)

    def _read(self, name: str) -> Array:
        return np.zeros(self.tensors[name].shape, self.tensors[name].dtype)

    def _write(self, name: str, array: Array, first_row: int = 0) -> None:
        pass
