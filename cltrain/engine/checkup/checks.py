"""Holds every kernel family, and every schedule that a device would use, to NumPy's float64 results."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

import cltrain.engine as e
from cltrain.engine.backend import Amp
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Choices
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import with_precision
from cltrain.errors import RunError

# Relative L2 error. In 16 bits, a value near a rounding boundary may go either way.
TOLERANCE: dict[Amp, float] = {"off": 2e-5, "bf16": 1e-2, "fp16": 2e-3}
_TYPE_NAMES = {"off": "float32", "bf16": "bf16", "fp16": "fp16"}
_SAME = ((1, 1), (1, 1))


@dataclass(frozen=True)
class Check:
    name: str
    graph: Graph
    shapes: Mapping[str, Shape]
    tolerance: float
    schedules: Choices

    def run(self, device: OpenCLDevice) -> float:
        """The largest error of any result. Raises RunError if that is too large, or if two runs differ."""
        random, state = np.random.default_rng(0), device.with_schedules(self.schedules).state()
        arrays = {name: random.normal(size=shape).astype(np.float32) for name, shape in self.shapes.items()}
        state.update(arrays)
        for name, tensor in self.graph.items():
            state.declare(name, tensor.shape)
        program, runs = state.compile(self.graph), []
        for _ in range(2):
            state.update({name: np.full(x.shape, np.nan, np.float32) for name, x in self.graph.items()})
            program()
            runs.append({name: state[name] for name in self.graph})
        worst = 0.0
        for name, wanted in evaluate(self.graph, arrays, np.float64).items():
            error = _relative_error(runs[0][name], wanted)
            if not error <= self.tolerance:
                raise RunError(f"'{name}' is wrong by {error:.1e}, where {self.tolerance:.0e} is allowed")
            if not np.array_equal(runs[0][name], runs[1][name]):
                raise RunError(f"'{name}' differs between two runs")
            worst = max(worst, error)
        return worst


def _relative_error(found: Array, wanted: Array) -> float:
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def _map(x: Tensor, y: Tensor) -> Graph:
    smooth = e.tanh(x) * e.exp(y) + e.sqrt(x * x + 1) - e.log1p(y * y) * e.sin(x) + e.erf(x) / (2 + e.cos(y))
    picked = e.gather(e.where(x > y, x, e.floor(y)), e.iota(9) * 5 % 7)
    return {"functions": smooth, "gathered": picked, "joined": e.concat([x, y[::-1]], 1)}


def _reduce(rows: Tensor, long: Tensor) -> Graph:
    return {"softmax": e.softmax(rows), "maximum": rows.max(0), "variance": e.moments(long, 0)[1]}


def _window(x: Tensor, taps: Tensor) -> Graph:
    pooled = e.max_pool(x, (3, 3), (2, 2), _SAME) + e.avg_pool(x, (2, 2), (2, 2))
    depthwise = e.conv2d(x, taps, padding=_SAME, groups=x.shape[-1])
    by_x, by_taps = e.grad((pooled * pooled).sum() + (depthwise * x).sum(), [x, taps])
    return {"pooled": pooled, "depthwise": depthwise, "by x": by_x, "by taps": by_taps}


def _scatter(rows: Tensor) -> Graph:
    return {"sums": e.scatter_add(rows, e.iota(rows.shape[0]) * 7 % 11, 13)}


def _matmul(a: Tensor, b: Tensor) -> Graph:
    return {"product": a @ b}


def _convolution(x: Tensor, kernel: Tensor, dy: Tensor) -> Graph:
    y = e.conv2d(x, kernel, padding=_SAME)
    by_x, by_kernel = e.grad((y * dy).sum(), [x, kernel])
    return {"y": y, "variance": e.moments(y, (0, 1, 2))[1], "by x": by_x, "by kernel": by_kernel}


def _traced(function: Callable[..., Graph], shapes: Mapping[str, Shape], amp: Amp) -> Graph:
    return with_precision(function(**{name: placeholder(name, shape) for name, shape in shapes.items()}), amp)


def _with_each_schedule(
    device: OpenCLDevice, function: Callable[..., Graph], shapes: Mapping[str, Shape], amp: Amp
) -> Iterator[Check]:
    graph = _traced(function, shapes, amp)
    by_template: dict[str, dict] = {}
    for key, problem in make_plan(graph, device.target_for(graph)).problems.items():
        for schedule in problem.candidates():
            by_template.setdefault(schedule.template, {}).setdefault(key, schedule)
    for template, schedules in sorted(by_template.items()):
        name = f"contraction: {function.__name__.lstrip('_')}, {template}, {_TYPE_NAMES[amp]}"
        yield Check(name, graph, shapes, TOLERANCE[amp], schedules)


def checks_for(device: OpenCLDevice) -> Iterator[Check]:
    """Small enough for a simulator, and with sizes that leave tiles and groups partly empty."""
    families: dict[Callable[..., Graph], dict[str, Shape]] = {
        _map: {"x": (7, 48), "y": (7, 48)},
        _reduce: {"rows": (5, 301), "long": (2503, 6)},
        _window: {"x": (2, 6, 4, 8), "taps": (3, 3, 1, 8)},
        _scatter: {"rows": (50, 12)},
    }
    for function, shapes in families.items():
        yield Check(function.__name__.lstrip("_"), _traced(function, shapes, "off"), shapes, 2e-5, {})
    yield from _with_each_schedule(device, _matmul, {"a": (19, 67), "b": (67, 13)}, "off")
    for amp in TOLERANCE:
        wide = amp != "off" and device.half_target("bfloat16" if amp == "bf16" else "float16").nvidia_arch
        given, made = (64, 72) if wide else (32, 32) if amp == "off" else (8, 12)
        shapes = {"x": (1, 4, 6, given), "kernel": (3, 3, given, made), "dy": (1, 4, 6, made)}
        yield from _with_each_schedule(device, _convolution, shapes, amp)
