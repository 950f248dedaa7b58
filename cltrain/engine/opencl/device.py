"""An OpenCL device, which takes up a vendor's fast paths once they have passed the self-check."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from cltrain.engine.backend import Amp, Device
from cltrain.engine.graph.attention import is_attention
from cltrain.engine.graph.dtypes import HALVES, DType
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.kernels.choice import is_large
from cltrain.engine.kernels.contraction import describe
from cltrain.engine.kernels.nvidia.attention import suits
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.dry_run import DryRun
from cltrain.engine.opencl.self_check import checked_target, with_attention, with_copy_engine
from cltrain.engine.opencl.state import OpenCLState

Extension = Callable[[DeviceContext, DType, Target], Target]


class OpenCLDevice(DeviceContext):
    def __init__(self, cl_device: Any):
        super().__init__(cl_device)
        self._half_targets: dict[DType, Target] = {}
        self._extended: dict[tuple[Extension, DType, Target], Target] = {}
        self._is_limited = False

    def half_target(self, half: DType) -> Target:
        if half not in self._half_targets:
            self._half_targets[half] = checked_target(self, half)
        return self._half_targets[half]

    def limited(self, **limits: Any) -> Self:
        device = copy.copy(self)
        device.target = replace(self.target, **limits)
        device._half_targets, device._is_limited = dict.fromkeys(HALVES, device.target), True
        device.tuned = {}
        return device

    def state(self) -> OpenCLState:
        return OpenCLState(self)

    def dry_run(self) -> Device:
        return DryRun(self)

    def fastest_amp(self) -> Amp:
        return "bf16" if self.half_target("bfloat16").matrix_unit else "off"

    def target_for(self, graph: Graph) -> Target:
        nodes = topological(graph.values())
        half = next((node.dtype for node in nodes if node.dtype in HALVES), None)
        if half is None:
            return self.target
        target = self.half_target(half)
        attends = any(is_attention(node) and suits(node, target) for node in nodes)
        if attends or any(node.op == "matmul" and is_large(describe(node)) for node in nodes):
            target = self.extended(with_copy_engine, half, target)
        return self.extended(with_attention, half, target) if attends else target

    def extended(self, extension: Extension, half: DType, target: Target) -> Target:
        """Each has a self-check, which only the programs that gain from it wait for."""
        if (key := (extension, half, target)) not in self._extended and not self._is_limited:
            self._extended[key] = extension(self, half, target)
        return target if self._is_limited else self._extended[key]
