import random

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.compiler.precision import without_widening
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.kernels.cpu.schedules import WinogradTiles
from cltrain.engine.kernels.nvidia.schedules import PatchTiles, WarpgroupTiles
from cltrain.engine.tracing import with_precision
from tests.engine.bench_plans import H100
from tests.engine.compare import check, normal_arrays, on_target

SAME = ((1, 1), (1, 1))
# name: (input, kernel, options)
CONVOLUTIONS = {
    "aligned": ((2, 8, 8, 32), (3, 3, 32, 64), {"padding": SAME}),
    "grey stem": ((3, 11, 7, 1), (3, 3, 1, 24), {"padding": SAME}),
    "colour stem": ((2, 13, 9, 3), (7, 7, 3, 16), {"strides": (2, 2), "padding": ((3, 3), (3, 3))}),
    "strided": ((2, 9, 8, 16), (3, 3, 16, 40), {"strides": (2, 2), "padding": SAME}),
    "shortcut": ((2, 7, 8, 8), (1, 1, 8, 16), {"strides": (2, 2)}),
    "prime": ((3, 11, 13, 7), (2, 5, 7, 13), {"strides": (3, 1), "padding": ((0, 1), (2, 0))}),
    "grouped": ((2, 9, 9, 12), (3, 3, 6, 20), {"strides": (1, 2), "dilation": (2, 3), "groups": 2}),
    "depthwise": ((3, 9, 14, 48), (3, 3, 1, 48), {"padding": SAME, "groups": 48}),
    "depthwise, strided": ((2, 7, 8, 20), (5, 3, 1, 20), {"strides": (2, 2), "padding": SAME, "groups": 20}),
    "depthwise, prime": ((2, 11, 13, 7), (2, 3, 1, 7), {"strides": (1, 3), "dilation": (2, 2), "groups": 7}),
}
MATMULS = {
    "one": ((1, 1), (1, 1)),
    "prime": ((37, 131), (131, 19)),
    "long": ((16, 2000), (2000, 10)),
    "batched": ((2, 3, 24, 16), (2, 3, 16, 40)),
}
VARIANTS = [("native", "off"), ("native", "bf16"), ("gpu", "off")]


def with_gradients(forward):
    def function(tensors):
        y = forward(tensors["x"], tensors["w"])
        dy = tensors["dy"]
        return dict(
            zip(["y", "dx", "dw"], [y, *e.grad((y * dy).sum(), [tensors["x"], tensors["w"]])], strict=True)
        )

    return function


def case(forward, x, w):
    y = forward(placeholder("x", x), placeholder("w", w))
    return with_gradients(forward), normal_arrays(x=x, w=w, dy=y.shape)


def convolution(x, kernel, options):
    return case(lambda x, w: e.conv2d(x, w, **options), x, kernel)


@pytest.mark.parametrize(("target", "amp"), VARIANTS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_and_its_gradients(device, name, target, amp):
    check(on_target(device, target), *convolution(*CONVOLUTIONS[name]), amp)


@pytest.mark.parametrize(("target", "amp"), VARIANTS)
@pytest.mark.parametrize("name", MATMULS)
def test_matmul_and_its_gradients(device, name, target, amp):
    check(on_target(device, target), *case(lambda x, w: x @ w, *MATMULS[name]), amp)


@pytest.mark.parametrize("target", ["native", "gpu"])
def test_a_float32_product_reads_16_bit_weights_as_they_are_stored(device, target):
    """Small integers have exact sums in any order, and fit bfloat16. Times 257, they fit only float16."""
    state, draw = on_target(device, target).state(), np.random.default_rng(0)
    weights = {"bfloat16": draw.integers(-3, 4, (40, 40)), "float16": 257 * draw.integers(-3, 4, (37, 37))}
    graph, expected = {}, {}
    for half, w in weights.items():
        state[f"x {half}"] = x = np.float32(draw.integers(-3, 4, (19, len(w))))
        state.put_exact(half, np.float32(w))
        assert state.tensors[half].dtype == half
        a, b = state.tensors[f"x {half}"], state.tensors[half].astype("float32")
        graph |= {f"by {half}": a @ b, f"by {half} transposed": a @ b.mT}
        expected |= {f"by {half}": x @ w, f"by {half} transposed": x @ w.T}
    e.jit(lambda _: without_widening(graph), state)()
    for name, wanted in expected.items():
        np.testing.assert_array_equal(state[name], wanted, name)


def problems_for(device, function, arrays, amp):
    graph = with_precision(function({n: placeholder(n, a.shape) for n, a in arrays.items()}), amp)
    return make_plan(graph, device.target_for(graph)).problems


def normalised_block(tensors):
    """Uses every kind of epilogue: column sums, deviations, a mask and an update in place."""
    x, first, second = (tensors[name] for name in ("x", "first", "second"))
    hidden, mean, variance = e.batch_norm(
        e.conv2d(x, first, padding=SAME), tensors["gamma"], tensors["beta"], 1e-5
    )
    y = e.conv2d(e.tanh(hidden), second, (2, 2), SAME)
    names = ["first", "second", "gamma", "beta"]
    gradients = e.grad((y * tensors["dy"]).sum(), [tensors[name] for name in names])
    return {"mean": mean, "variance": variance, "y": y} | {
        name: tensors[name] - g for name, g in zip(names, gradients, strict=True)
    }


@pytest.mark.parametrize(("target", "amp"), [*VARIANTS, ("native", "fp16")])
def test_any_candidate_schedule_is_right(device, target, amp):
    arrays = normal_arrays(
        x=(3, 13, 10, 24), first=(3, 3, 24, 72), second=(3, 3, 72, 40), gamma=72, beta=72, dy=(3, 7, 5, 40)
    )
    device = on_target(device, target)
    problems = problems_for(device, normalised_block, arrays, amp)
    choose = random.Random(0).choice
    # A GPU compiles fast enough to see more of its tile shapes.
    for _ in range(5 if device.kind == "gpu" else 1):
        schedules = {key: choose(problem.candidates()) for key, problem in problems.items()}
        program = check(device.with_schedules(schedules), normalised_block, arrays, amp)
        assert program.plan.schedules == schedules


# (rows, columns, rows of a pass, whether in turns)
WARPGROUP_SHAPES = [
    *((128, 64, 128, False), (256, 128, 256, False), (768, 24, 256, False), (384, 96, 128, False)),
    *((256, 152, 128, False), (256, 256, 128, False)),
    *((448, 256, 64, True), (128, 152, 64, True), (384, 96, 128, True), (768, 24, 128, True)),
]


@pytest.mark.parametrize(("rows", "columns", "pass_rows", "in_turns"), WARPGROUP_SHAPES)
@pytest.mark.parametrize("depth", [64, 32])
def test_warpgroup_schedules(device, rows, columns, pass_rows, in_turns, depth):
    """Some of the sums are short enough for b to stay in local memory."""
    if not device.half_target("bfloat16").warpgroups:
        pytest.skip("needs an NVIDIA sm_90 GPU")
    splits = 2 if (rows, depth) == (pass_rows, 32) else 1
    schedule = WarpgroupTiles(rows, columns, depth, splits, pass_rows, in_turns)
    block = normal_arrays(
        x=(5, 13, 14, 24),
        first=(3, 3, 24, 272),
        second=(3, 3, 272, 40),
        gamma=272,
        beta=272,
        dy=(5, 7, 7, 40),
    )
    passes = convolution((5, 14, 19, 64), (2, 5, 64, 136), {"padding": ((0, 2), (3, 1)), "strides": (1, 2)})
    for (function, arrays), tolerance in ((normalised_block, block), None), (passes, 2e-5):
        schedules = dict.fromkeys(problems_for(device, function, arrays, "bf16"), schedule)
        program = check(device.with_schedules(schedules), function, arrays, "bf16", tolerance)
        assert program.plan.schedules == schedules


PATCH_CHANNELS = [(64, 64), (192, 128), (128, 320), (64, 192), (48, 96), (32, 80), (160, 16)]


@pytest.mark.parametrize("in_turns", [False, True])
@pytest.mark.parametrize("seed", range(len(PATCH_CHANNELS)))
def test_patch_schedules(device, seed, in_turns):
    """With ragged last tiles, uneven padding, several runs of channels, and sums in the epilogue."""

    def function(t):
        y = e.conv2d(t["x"], t["w"], padding=((2, 0), (1, 1)))
        by_x, by_w = e.grad((y * t["dy"]).sum(), [t["x"], t["w"]])
        return {"y": y, "variance": e.moments(y + t["dy"], (0, 1, 2))[1], "dx": by_x, "w": t["w"] - by_w}

    if not device.half_target("bfloat16").patches:
        pytest.skip("needs an NVIDIA sm_90 GPU")
    device = device.limited(**vars(device.half_target("bfloat16")) | {"compute_units": 2 + seed % 4 * 3})
    channels, filters = PATCH_CHANNELS[seed]
    arrays = normal_arrays(x=(5, 8, 24, channels), w=(3, 3, channels, filters), dy=(5, 8, 24, filters))
    schedules = {}
    for key, problem in problems_for(device, function, arrays, "bf16").items():
        options = [s for s in problem.candidates() if isinstance(s, PatchTiles)]
        schedules[key] = random.Random(seed).choice([s for s in options if s.in_turns == in_turns] or options)
    program = check(device.with_schedules(schedules), function, arrays, "bf16", tolerance=2e-5)
    assert program.plan.schedules == schedules


@pytest.mark.parametrize(("target", "amp"), [*VARIANTS, ("small gpu", "off")])
def test_any_depthwise_schedule_is_right(device, target, amp):
    def function(t):
        x = e.tanh(t["x"] + t["shift"])
        y = e.conv2d(x, t["w"], (2, 2), SAME, groups=40)
        by_shift, by_w = e.grad((y * t["dy"]).sum(), [t["shift"], t["w"]])
        return {"variance": e.moments(y, (0, 1, 2))[1], "by shift": by_shift, "w": t["w"] - by_w}

    arrays = normal_arrays(x=(3, 21, 12, 40), shift=40, w=(3, 3, 1, 40), dy=(3, 11, 6, 40))
    device, choose = on_target(device, target), random.Random(1).choice
    problems = problems_for(device, function, arrays, amp)
    for _ in range(4 if device.kind == "gpu" else 1):
        schedules = {key: choose(problem.candidates()) for key, problem in problems.items()}
        assert check(device.with_schedules(schedules), function, arrays, amp).plan.schedules == schedules


@pytest.mark.parametrize("width", [16, 8, 4])
def test_winograd(device, width):
    """With ragged last tiles, uneven padding, split sums, and column sums in the epilogue."""

    def function(t):
        y = e.conv2d(t["x"], t["w"], padding=((2, 0), (1, 3)))
        by_x, by_w = e.grad((y * t["dy"]).sum(), [t["x"], t["w"]])
        return {"y": y, "variance": e.moments(y, (0, 1, 2))[1], "dx": by_x, "w": t["w"] - by_w}

    if device.kind == "gpu":
        pytest.skip("its planes are too large for a GPU's private memory")
    device = device.limited(vector_width=width, compute_units=4)
    arrays = normal_arrays(x=(5, 10, 12, 96), w=(3, 3, 96, 80), dy=(5, 10, 14, 80))
    schedules = {}
    for key, problem in problems_for(device, function, arrays, "off").items():
        options = [s for s in problem.candidates() if isinstance(s, WinogradTiles)]
        schedules[key] = random.Random(width).choice([s for s in options if (s.splits > 1) == (width == 8)])
    assert (
        check(device.with_schedules(schedules), function, arrays, tolerance=2e-6).plan.schedules == schedules
    )


@pytest.mark.parametrize("target", ["native", "gpu"])
def test_variance_from_the_epilogue_survives_a_large_mean(device, target):
    arrays = normal_arrays(x=(1000, 8), w=(8, 16))
    state = on_target(device, target).state()
    state.update(arrays)
    program = e.jit(lambda t: {"variance": e.moments(t["x"] @ t["w"] + 10_000.0, 0)[1]}, state)
    program()
    assert "shift0" in program.plan.launches[0].source.text
    np.testing.assert_allclose(state["variance"], (arrays["x"] @ arrays["w"]).var(0), rtol=1e-3)


def test_patches_are_not_used_where_the_gradient_lies_along_its_pixels():
    x, kernel = placeholder("x", (256, 32, 32, 64)), placeholder("kernel", (3, 3, 64, 64))
    y = e.conv2d(x, kernel, padding=SAME).permute(0, 3, 1, 2).reshape(256, -1) @ placeholder("w", (2**16, 10))
    plan = make_plan(with_precision({"dk": e.grad((y * y).sum(), [kernel])[0]}, "bf16"), H100)
    assert [p.node.op for p in plan.problems.values() if PatchTiles in p.kinds()] == ["conv"]
