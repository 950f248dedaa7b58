"""Lets a device use a tensor-core schedule only after it has matched the portable one there."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.compiler.precision import mix_precision
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.gradients import grad
from cltrain.engine.graph.spatial import conv2d
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Choices
from cltrain.engine.kernels.schedules import Schedule, TensorCoreTiles, WarpgroupTiles
from cltrain.engine.kernels.target import Target
from cltrain.engine.opencl.failures import driver_errors
from cltrain.engine.opencl.launch_list import LaunchList
from cltrain.engine.opencl.limits import NVIDIA_LOCAL_KB, nvidia_arch
from cltrain.errors import RunError

if TYPE_CHECKING:
    from cltrain.engine.opencl.device import OpenCLDevice

_SHAPES = {"x": (3, 9, 7, 40), "kernel": (3, 3, 40, 72), "dy": (3, 9, 7, 72)}


def _convolution_passes(tensors: Mapping[str, Tensor]) -> Graph:
    """Between them, the three passes read each operand in both directions."""
    x, kernel = tensors["x"], tensors["kernel"]
    y = conv2d(x, kernel, padding=((1, 1), (1, 1)))
    passes = dict(zip("ykx", [y, *grad((y * tensors["dy"]).sum(), [kernel, x])], strict=True))
    return {
        f"{half} {name}": value
        for half in ("bfloat16", "float16")
        for name, value in mix_precision(passes, half).items()
    }


def _run(device: OpenCLDevice, target: Target, schedule: Schedule | None) -> list[Array]:
    state, random = device.state(), np.random.default_rng(0)
    # Small integers have exact products and sums, so every schedule must give the same bits.
    state.update({name: random.integers(-4, 5, shape).astype(np.float32) for name, shape in _SHAPES.items()})
    graph = _convolution_passes(state.tensors)
    for name, tensor in graph.items():
        state.declare(name, tensor.shape)
    choices: Choices = dict.fromkeys(make_plan(graph, target).schedules, schedule) if schedule else {}
    with driver_errors(device.name):
        LaunchList(make_plan(graph, target, choices), state)()
    return [state[name] for name in graph]


def _fast_targets(device: OpenCLDevice) -> list[tuple[Target, Schedule]]:
    """Each adds one thing to the last, with a schedule that needs it."""
    arch = nvidia_arch(device.cl_device)
    if arch < 80:
        return []
    tensor_cores = replace(device.target, nvidia_arch=arch)
    roomy = replace(tensor_cores, local_bytes=1024 * NVIDIA_LOCAL_KB.get(arch, 99))
    steps: list[tuple[Target, Schedule]] = [
        (tensor_cores, TensorCoreTiles(64, 32, 32, 1, 16, 16, 4, False)),
        (roomy, TensorCoreTiles(128, 64, 64, 1, 32, 32, 4, False)),
    ]
    if arch == 90:
        steps.append((replace(roomy, warpgroups=True), WarpgroupTiles(128, 128, 64, 1, 256, 4, False)))
    return steps


def checked_target(device: OpenCLDevice) -> Target:
    """The most capable target whose schedules work. A pass is remembered until the templates change."""
    target, steps = device.target, _fast_targets(device)
    if not steps:
        return target
    templates = resources.files("cltrain.engine.kernels").joinpath("templates").iterdir()
    key = "".join([repr(steps), *sorted(template.read_text() for template in templates)])
    if device.cache.get(key):
        return steps[-1][0]
    expected = _run(device, target, None)
    for faster, schedule in steps:
        try:
            if not all(map(np.array_equal, _run(device, faster, schedule), expected)):
                raise RunError("its results are wrong")
        except RunError as error:
            warnings.warn(
                f"{device.name}: not using {schedule.template.replace('_', ' ')}: {error}", stacklevel=2
            )
            return target
        target = faster
    device.cache.put(key, b"passed")
    return target
