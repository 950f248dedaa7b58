"""Lets a device use a vendor's fast schedule only after it has matched the portable one there."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.dtypes import Array, DType, Shape
from cltrain.engine.graph.gradients import grad
from cltrain.engine.graph.ops import iota
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Problem
from cltrain.engine.kernels.matrix_unit import TENSOR_CORES
from cltrain.engine.kernels.nvidia.bulk import BulkTiles
from cltrain.engine.kernels.nvidia.schedules import PatchTiles, TensorCoreTiles, WarpgroupTiles
from cltrain.engine.kernels.schedule import Schedule
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.checks import (
    AMP_OF,
    Check,
    attention_shapes,
    convolution_passes,
    convolution_shapes,
    traced,
)
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.opencl.limits import NVIDIA_LOCAL_KB, is_portable_only, nvidia_arch
from cltrain.engine.opencl.matrix_check import with_matrix_unit
from cltrain.engine.opencl.plan_cache import engine_digest
from cltrain.engine.opencl.start_order import starts_in_order
from cltrain.errors import RunError

# A target, and a schedule that needs what it adds.
Step = tuple[Target, Schedule]


def _dense_passes(x: Tensor, kernel: Tensor, dy: Tensor) -> Graph:
    return {"y": x @ kernel, "by x": dy @ kernel.mT, "by kernel": x.mT @ dy}


def _attention_passes(queries: Tensor, keys: Tensor, values: Tensor, dy: Tensor) -> Graph:
    """Plain, and with a mask that is also causal, under which the kernels skip steps."""
    inputs = [queries, keys, values]
    mask = iota(keys.shape[1]) % 3 > 0
    outputs = attention(queries, keys, values), attention(queries, keys, values, mask, causal=True)
    results = [result for y in outputs for result in (y, *grad((y * dy).sum(), inputs))]
    return {f"result {number}": result for number, result in enumerate(results)}


def _like(schedule: Schedule, problem: Problem) -> Schedule:
    """The schedule itself, or for a kernel's gradient in patches the one shape that there is."""
    summed = isinstance(schedule, PatchTiles) and problem.node.op == "conv_kernel_gradient"
    return next(PatchTiles.shapes(problem.product, problem.target)) if summed else schedule


def _with_schedule(check: Check, target: Target, schedule: Schedule) -> Check:
    problems = make_plan(check.graph, target).problems
    choices = {key: _like(schedule, problem) for key, problem in problems.items()}
    assert all(problems[key].allows(each) for key, each in choices.items()), "the schedule would not run"
    return replace(check, schedules=choices)


def _passes(check: Check, device: DeviceContext, target: Target, expected: Mapping[str, Array]) -> bool:
    try:
        check.run(device.limited(**vars(target)), expected)
    except RunError as error:
        warnings.warn(f"{device.name}: {check.name} is not used, since {error}", stacklevel=3)
        return False
    return True


def _steps(device: DeviceContext) -> list[Step]:
    """NVIDIA's. Each builds on the one before."""
    arch = nvidia_arch(device.cl_device)
    if arch < 80 or is_portable_only():
        return []
    tensor_cores = replace(device.target, matrix_unit=TENSOR_CORES, nvidia_arch=arch)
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


def checked_target(device: DeviceContext, half: DType) -> Target:
    """The most capable target that works for this 16-bit type. A pass stands until the engine changes."""
    target, steps = device.target, _steps(device)
    if not steps:
        return with_matrix_unit(device, half)
    key = repr((half, steps, engine_digest()))
    if device.cache.get(key):
        return steps[-1][0]
    shapes = convolution_shapes((3, 8, 8), 64, 64)
    graph = traced(convolution_passes, shapes, AMP_OF[half])
    check = Check("a faster schedule", graph, shapes, tolerance=0, schedules={}, integers=True)
    expected = check.outputs(device.limited())
    if out_of_order := steps[-1][0].chains and not starts_in_order(device):
        warnings.warn(
            f"{device.name}: launches are not chained, since groups start out of order", stacklevel=2
        )
        steps = [(replace(faster, chains=False), schedule) for faster, schedule in steps]
    for faster, schedule in steps:
        if not _passes(_with_schedule(check, faster, schedule), device, faster, expected):
            return target
        target = faster
    if not out_of_order:
        device.cache.put(key, b"passed")
    return target


def with_copy_engine(device: DeviceContext, half: DType, target: Target) -> Target:
    """The target with bulk copies, if products that use them give the same bits as others."""
    # Earlier drivers' assemblers take a tensor map's strides in other units.
    if not target.warpgroups or int(device.cl_device.driver_version.split(".")[0]) < 570:
        return target
    bulk = replace(target, bulk_copies=True)
    key = repr((half, bulk, engine_digest()))
    if device.cache.get(key):
        return bulk
    shapes: dict[str, Shape] = {"x": (200, 136), "kernel": (136, 72), "dy": (200, 72)}
    graph = traced(_dense_passes, shapes, AMP_OF[half])
    check = Check("the copy engine", graph, shapes, tolerance=0, schedules={}, integers=True)
    expected = check.outputs(device.limited(**vars(target)))
    if not _passes(_with_schedule(check, bulk, BulkTiles(128, 128, 64, 1)), device, bulk, expected):
        return target
    device.cache.put(key, b"passed")
    return bulk


def with_attention(device: DeviceContext, half: DType, target: Target) -> Target:
    """The target with fused attention, if that agrees with attention as separate products."""
    if not target.nvidia_arch:
        return target
    fused = replace(target, fused_attention=True)
    key = repr((half, fused, engine_digest()))
    if device.cache.get(key):
        return fused
    shapes = attention_shapes((2, 2), 75, 75, (24, 24))
    graph = traced(_attention_passes, shapes, AMP_OF[half])
    check = Check("fused attention", graph, shapes, tolerance=0.02, schedules={})
    if not _passes(check, device, fused, check.outputs(device.limited(**vars(target)))):
        return target
    device.cache.put(key, b"passed")
    return fused
