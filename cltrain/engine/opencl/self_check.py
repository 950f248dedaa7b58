"""Lets a device use a vendor's fast schedule only after it has matched the portable one there."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.compiler.precision import mix_precision
from cltrain.engine.compiler.simplify import merge_duplicates
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.dtypes import Array, DType
from cltrain.engine.graph.gradients import grad
from cltrain.engine.graph.ops import iota
from cltrain.engine.graph.spatial import conv2d
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Problem
from cltrain.engine.kernels.schedules import PatchTiles, Schedule, TensorCoreTiles, WarpgroupTiles
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.failures import driver_errors
from cltrain.engine.opencl.launch_list import LaunchList
from cltrain.engine.opencl.limits import NVIDIA_LOCAL_KB, nvidia_arch
from cltrain.engine.opencl.plan_cache import engine_digest
from cltrain.errors import RunError

if TYPE_CHECKING:
    from cltrain.engine.opencl.device import OpenCLDevice

_SHAPES = {"x": (3, 8, 8, 64), "kernel": (3, 3, 64, 64), "dy": (3, 8, 8, 64)}

# A target, and a schedule that needs what it adds.
Step = tuple[Target, Schedule]


def _convolution_passes(tensors: Mapping[str, Tensor]) -> Graph:
    """Between them, the three passes read each operand in both directions."""
    x, kernel = tensors["x"], tensors["kernel"]
    y = conv2d(x, kernel, padding=((1, 1), (1, 1)))
    by_kernel, by_x = grad((y * tensors["dy"]).sum(), [kernel, x])
    return {"y": y, "by kernel": by_kernel, "by x": by_x}


def _attention_passes(tensors: Mapping[str, Tensor]) -> Graph:
    """Plain, and with a mask that is also causal, under which the kernels skip steps."""
    queries, keys, values = inputs = [tensors[name] for name in ("queries", "keys", "values")]
    seen = iota(keys.shape[1]) % 3 > 0
    outputs = attention(queries, keys, values), attention(queries, keys, values, seen, causal=True)
    results = [result for y in outputs for result in (y, *grad((y * tensors["dy"]).sum(), inputs))]
    return {f"result {number}": result for number, result in enumerate(results)}


def _like(schedule: Schedule, problem: Problem) -> Schedule:
    """The schedule itself, or for a kernel's gradient in patches the one shape that there is."""
    summed = isinstance(schedule, PatchTiles) and problem.node.op == "conv_kernel_gradient"
    return next(PatchTiles.shapes(problem.product, problem.target)) if summed else schedule


def _run(
    device: OpenCLDevice,
    function: Callable[[Mapping[str, Tensor]], Graph],
    arrays: Mapping[str, Array],
    half: DType,
    target: Target,
    schedule: Schedule | None = None,
) -> list[Array]:
    state = device.state()
    state.update({name: array.astype(np.float32) for name, array in arrays.items()})
    graph = mix_precision(merge_duplicates(function(state.tensors)), half)
    for name, tensor in graph.items():
        state.declare(name, tensor.shape)
    problems = make_plan(graph, target).problems if schedule else {}
    choices = {key: _like(schedule, problem) for key, problem in problems.items() if schedule}
    plan = make_plan(graph, target, choices)
    assert not choices or plan.schedules == choices, "the check would not run the schedule"
    with driver_errors(device.name):
        LaunchList(plan, state)()
    return [state[name] for name in graph]


def _convolve(device: OpenCLDevice, half: DType, target: Target, schedule: Schedule | None) -> list[Array]:
    # Small integers have exact products and sums, so every schedule must give the same bits.
    random = np.random.default_rng(0)
    arrays = {name: random.integers(-4, 5, shape) for name, shape in _SHAPES.items()}
    return _run(device, _convolution_passes, arrays, half, target, schedule)


def _steps(device: OpenCLDevice) -> list[Step]:
    """Each builds on the one before."""
    arch = nvidia_arch(device.cl_device)
    if arch < 80:
        return []
    tensor_cores = replace(device.target, nvidia_arch=arch)
    roomy = replace(tensor_cores, local_bytes=1024 * NVIDIA_LOCAL_KB.get(arch, 99), chains=True)
    steps: list[Step] = [
        (tensor_cores, TensorCoreTiles(64, 32, 32, 1, 16, 16, 4)),
        (roomy, TensorCoreTiles(128, 64, 64, 1, 32, 32, 4)),
    ]
    if arch == 90:
        warpgroups = replace(roomy, warpgroups=True)
        steps.append((warpgroups, WarpgroupTiles(256, 128, 64, 1, 128)))
        steps.append((replace(warpgroups, patches=True), PatchTiles(256, 64, 64, 1, 128, in_turns=True)))
    return steps


def checked_target(device: OpenCLDevice, half: DType) -> Target:
    """The most capable target that works for this 16-bit type. A pass stands until the engine changes."""
    target, steps = device.target, _steps(device)
    if not steps:
        return target
    key = repr((half, steps, engine_digest()))
    if device.cache.get(key):
        return steps[-1][0]
    expected = _convolve(device, half, target, None)
    for faster, schedule in steps:
        try:
            if not all(map(np.array_equal, _convolve(device, half, faster, schedule), expected)):
                raise RunError("its results are wrong")
        except RunError as error:
            warnings.warn(f"{device.name}: a faster schedule is not used, since {error}", stacklevel=2)
            return target
        target = faster
    device.cache.put(key, b"passed")
    return target


def with_attention(device: OpenCLDevice, half: DType, target: Target) -> Target:
    """The target with fused attention, if that agrees with attention as separate products."""
    if not target.nvidia_arch:
        return target
    fused = replace(target, fused_attention=True)
    key = repr((half, fused, engine_digest()))
    if device.cache.get(key):
        return fused
    random = np.random.default_rng(0)
    arrays = {name: random.normal(size=(2, 75, 2, 24)) for name in ("queries", "keys", "values", "dy")}
    try:
        results = (_run(device, _attention_passes, arrays, half, each) for each in (fused, target))
        for found, wanted in zip(*results, strict=True):
            if not np.linalg.norm(found - wanted) < 0.02 * np.linalg.norm(wanted):
                raise RunError("its results are wrong")
    except RunError as error:
        warnings.warn(f"{device.name}: fused attention is not used, since {error}", stacklevel=2)
        return target
    device.cache.put(key, b"passed")
    return fused
