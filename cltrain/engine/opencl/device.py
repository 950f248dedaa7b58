"""An OpenCL device, which takes up a vendor's fast paths once they have passed the self-check."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, Self

from cltrain.engine.backend import Amp, Device
from cltrain.engine.graph.attention import is_attention
from cltrain.engine.graph.dtypes import HALVES, DType
from cltrain.engine.graph.traversal import Graph, topological
from cltrain.engine.kernels.nvidia.attention import suits
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.dry_run import DryRun
from cltrain.engine.opencl.self_check import checked_target, with_attention
from cltrain.engine.opencl.state import OpenCLState


class OpenCLDevice(DeviceContext):
    def __init__(self, cl_device: Any):
        super().__init__(cl_device)
        self._half_targets: dict[DType, Target] = {}
        self._attention_targets: dict[DType, Target] = {}

    def half_target(self, half: DType) -> Target:
        if half not in self._half_targets:
            self._half_targets[half] = checked_target(self, half)
        return self._half_targets[half]

    def limited(self, **limits: Any) -> Self:
        device = copy.copy(self)
        device.target = replace(self.target, **limits)
        device._half_targets = device._attention_targets = dict.fromkeys(HALVES, device.target)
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
        if not any(is_attention(node) and suits(node, target) for node in nodes):
            return target
        if half not in self._attention_targets:
            self._attention_targets[half] = with_attention(self, half, target)
        return self._attention_targets[half]
