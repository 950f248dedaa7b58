"""Checks of a device's kernels: `devices --test` runs one for every kernel family and every schedule."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cltrain.engine.backend import Amp, Program, State
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph import ops
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.composites import moments, softmax
from cltrain.engine.graph.dtypes import Array, DType, Shape
from cltrain.engine.graph.gradients import grad
from cltrain.engine.graph.random import uniform
from cltrain.engine.graph.spatial import avg_pool, conv2d, max_pool
from cltrain.engine.graph.tensor import Tensor, placeholder
from cltrain.engine.graph.traversal import Graph
from cltrain.engine.kernels.choice import Choices
from cltrain.engine.kernels.nvidia.bulk import BulkTiles
from cltrain.engine.kernels.nvidia.schedules import PatchTiles
from cltrain.engine.opencl.context import DeviceContext
from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import with_precision
from cltrain.errors import RunError

# Relative L2 error. In 16 bits, a value near a rounding boundary may go either way.
TOLERANCE: dict[Amp, float] = {"off": 2e-5, "bf16": 1e-2, "fp16": 2e-3}
AMP_OF: dict[DType, Amp] = {"bfloat16": "bf16", "float16": "fp16"}
_TYPE_NAMES = {"off": "float32", "bf16": "bf16", "fp16": "fp16"}
_SAME = ((1, 1), (1, 1))


@dataclass(frozen=True)
class Check:
    name: str
    graph: Graph
    shapes: Mapping[str, Shape]
    tolerance: float
    schedules: Choices
    integers: bool = False
    """Small integers have exact products and sums, so that every schedule must give the same bits."""

    def inputs(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        return {
            name: (random.integers(-4, 5, shape) if self.integers else random.normal(size=shape)).astype("f4")
            for name, shape in self.shapes.items()
        }

    def compiled(self, device: DeviceContext) -> tuple[State, Program]:
        state = device.with_schedules(self.schedules).state()
        state.update(self.inputs())
        for name, tensor in self.graph.items():
            state.declare(name, tensor.shape)
        return state, state.compile(self.graph)

    def outputs(self, device: DeviceContext) -> dict[str, Array]:
        """Raises RunError if two runs differ."""
        (state, program), runs = self.compiled(device), []
        for _ in range(2):
            state.update({name: np.full(x.shape, np.nan, np.float32) for name, x in self.graph.items()})
            program()
            runs.append({name: state[name] for name in self.graph})
        for name in self.graph:
            if not np.array_equal(runs[0][name], runs[1][name], equal_nan=True):
                raise RunError(f"'{name}' differs between two runs")
        return runs[0]

    def run(self, device: DeviceContext, expected: Mapping[str, Array] | None = None) -> float:
        """The largest error of any output, by default against NumPy in float64. Too large a one raises."""
        found, worst = self.outputs(device), 0.0
        for name, wanted in (expected or evaluate(self.graph, self.inputs(), np.float64)).items():
            error = _relative_error(found[name], wanted)
            if not error <= self.tolerance:
                raise RunError(f"'{name}' is wrong by {error:.1e}, where {self.tolerance:.0e} is allowed")
            worst = max(worst, error)
        return worst


def seconds_per_call(state: State, program: Program, least_seconds: float) -> float:
    """By the clock, since drivers' own timers differ in their units."""
    calls = 1
    while True:
        began = time.perf_counter()
        for _ in range(calls):
            program()
        state.wait()
        if (seconds := time.perf_counter() - began) > least_seconds and calls > 1:
            return seconds / calls
        calls *= 2


def _relative_error(found: Array, wanted: Array) -> float:
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def _map(x: Tensor, y: Tensor) -> Graph:
    smooth = ops.tanh(x) * ops.exp(y) + ops.sqrt(x * x + 1) - ops.log1p(y * y) * ops.sin(x)
    smooth += ops.erf(x) / (2 + ops.cos(y))
    picked = ops.gather(ops.where(x > y, x, ops.floor(y)), ops.iota(9) * 5 % 7)
    return {"functions": smooth, "gathered": picked, "joined": ops.concat([x, y[::-1]], 1)}


def _reduce(rows: Tensor, long: Tensor) -> Graph:
    return {"softmax": softmax(rows), "maximum": rows.max(0), "variance": moments(long, 0)[1]}


def _window(x: Tensor) -> Graph:
    pooled = max_pool(x, (3, 3), (2, 2), _SAME) + avg_pool(x, (2, 2), (2, 2))
    return {"pooled": pooled, "by x": grad((pooled * pooled).sum(), [x])[0]}


def _scatter(rows: Tensor) -> Graph:
    return {"sums": ops.scatter_add(rows, ops.iota(rows.shape[0]) * 7 % 11, 13)}


def _matmul(a: Tensor, b: Tensor) -> Graph:
    return {"product": a @ b}


def convolution_passes(x: Tensor, kernel: Tensor, dy: Tensor) -> Graph:
    """Between them, the three passes read each operand in both directions."""
    y = conv2d(x, kernel, padding=_SAME)
    by_kernel, by_x = grad((y * dy).sum(), [kernel, x])
    return {"y": y, "by kernel": by_kernel, "by x": by_x}


def _convolution(x: Tensor, kernel: Tensor, dy: Tensor) -> Graph:
    y = conv2d(x, kernel, padding=_SAME)
    by_x, by_kernel = grad((y * dy).sum(), [x, kernel])
    return {"y": y, "variance": moments(y, (0, 1, 2))[1], "by x": by_x, "by kernel": by_kernel}


def _depthwise(x: Tensor, kernel: Tensor, dy: Tensor) -> Graph:
    y = conv2d(x, kernel, (1, 2), _SAME, groups=x.shape[-1])
    by_x, by_kernel = grad((y * dy).sum(), [x, kernel])
    sums = {"variance": moments(y, (0, 1, 2))[1], "sum of by x": by_x.sum((0, 1, 2))}
    return {"y": y, "by x": by_x, "by kernel": by_kernel, **sums}


def with_gradients(y: Tensor, dy: Tensor, operands: list[Tensor]) -> Graph:
    by_queries, by_keys, by_values = grad((y * dy).sum(), operands)
    return {"y": y, "by queries": by_queries, "by keys": by_keys, "by values": by_values}


def _attention(queries: Tensor, keys: Tensor, values: Tensor, dy: Tensor) -> Graph:
    mask = ops.iota(keys.shape[1]) < 2 * ops.iota(queries.shape[1])[:, None]  # The first query sees nothing.
    dropout = ops.where(uniform(mask.shape, [7]) >= 0.2, 1.25, 0.0)
    return with_gradients(attention(queries, keys, values, mask, dropout), dy, [queries, keys, values])


def _causal_attention(queries: Tensor, keys: Tensor, values: Tensor, dy: Tensor) -> Graph:
    return with_gradients(attention(queries, keys, values, causal=True), dy, [queries, keys, values])


def traced(function: Callable[..., Graph], shapes: Mapping[str, Shape], amp: Amp) -> Graph:
    return with_precision(function(**{name: placeholder(name, shape) for name, shape in shapes.items()}), amp)


def _with_each_schedule(
    device: DeviceContext, function: Callable[..., Graph], shapes: Mapping[str, Shape], amp: Amp
) -> Iterator[Check]:
    graph = traced(function, shapes, amp)
    by_template: dict[str, dict] = {}
    for key, problem in make_plan(graph, device.target_for(graph)).problems.items():
        for schedule in problem.candidates():
            by_template.setdefault(schedule.template, {}).setdefault(key, schedule)
    for template, schedules in sorted(by_template.items()):
        name = f"contraction: {function.__name__.lstrip('_')}, {template}, {_TYPE_NAMES[amp]}"
        yield Check(name, graph, shapes, TOLERANCE[amp], schedules)


def convolution_shapes(image: Shape, given: int, made: int) -> dict[str, Shape]:
    return {"x": (*image, given), "kernel": (3, 3, given, made), "dy": (*image, made)}


def attention_shapes(groups: Shape, queries: int, keys: int, widths: Shape) -> dict[str, Shape]:
    """`groups` are samples and heads, and `widths` those of keys and values."""
    sizes = {"queries": (queries, 0), "keys": (keys, 0), "values": (keys, 1), "dy": (queries, 1)}
    return {name: (groups[0], length, groups[1], widths[which]) for name, (length, which) in sizes.items()}


def _on_matrix_units(device: DeviceContext, amp: Amp) -> Iterator[Check]:
    yield from _with_each_schedule(device, _convolution, convolution_shapes((1, 4, 6), 64, 72), amp)
    in_blocks = _with_each_schedule(device, _convolution, convolution_shapes((3, 8, 24), 128, 64), amp)
    yield from (check for check in in_blocks if PatchTiles.template in check.name)
    large = _with_each_schedule(device, _matmul, {"a": (1400, 1000), "b": (1000, 1096)}, amp)
    if device.half_target("bfloat16").warpgroups:
        yield from (check for check in large if BulkTiles.template in check.name)
    shapes = attention_shapes((2, 3), 70, 101, (24, 40))
    for name, function in {"masked": _attention, "causal": _causal_attention}.items():
        graph = traced(function, shapes, amp)
        if device.target_for(graph).fused_attention:
            # The reference rounds the scores to 16 bits, and these kernels do not.
            yield Check(f"attention, {name}, {_TYPE_NAMES[amp]}", graph, shapes, 2 * TOLERANCE[amp], {})


def checks_for(device: DeviceContext) -> Iterator[Check]:
    """Small enough for a simulator, and with sizes that leave tiles and groups partly empty."""
    families: dict[Callable[..., Graph], dict[str, Shape]] = {
        _map: {"x": (7, 48), "y": (7, 48)},
        _reduce: {"rows": (5, 301), "long": (2503, 6)},
        _window: {"x": (2, 6, 4, 8)},
        _scatter: {"rows": (8300, 3)},
    }
    if device.target.kind in ("cpu", device.kind):  # The GPU's kernels are slow to compile for a CPU.
        families[_attention] = attention_shapes((1, 2), 70, 101, (12, 8))
    for function, shapes in families.items():
        yield Check(function.__name__.lstrip("_"), traced(function, shapes, "off"), shapes, 2e-5, {})
    yield from _with_each_schedule(device, _matmul, {"a": (19, 67), "b": (67, 13)}, "off")
    depthwise: dict[str, Shape] = {"x": (2, 7, 11, 12), "kernel": (3, 3, 1, 12), "dy": (2, 7, 6, 12)}
    for amp in TOLERANCE:
        if amp != "off" and device.half_target("bfloat16" if amp == "bf16" else "float16").matrix_unit:
            yield from _on_matrix_units(device, amp)
        else:
            shapes = convolution_shapes((1, 4, 6), *((32, 32) if amp == "off" else (8, 12)))
            yield from _with_each_schedule(device, _convolution, shapes, amp)
        if amp == "off" or (amp == "bf16" and device.target.kind == "gpu"):  # Slow to compile for a CPU.
            yield from _with_each_schedule(device, _depthwise, depthwise, amp)
