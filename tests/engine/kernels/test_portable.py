"""The kernels for any GPU, imposed on whichever device the tests run on."""

import random
from dataclasses import replace

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.kernels.portable.schedules import LocalTiles
from cltrain.engine.tracing import with_precision
from tests.engine.bench_plans import PORTABLE_GPU
from tests.engine.compare import TARGETS, check, normal_arrays, on_target
from tests.engine.kernels.test_attention import case, fuses, planned_bytes
from tests.engine.kernels.test_contractions import normalised_block, problems_for

INTEGRATED = replace(PORTABLE_GPU, compute_units=3, registers=64)


def step(attend):
    def function(t):
        y = attend(t["q"], t["k"], t["v"])
        gradients = e.grad((y * t["dy"]).sum(), [t[name] for name in "qkv"])
        return dict(zip(["y", "dq", "dk", "dv"], [y, *gradients], strict=True))

    return function


@pytest.mark.parametrize(
    ("name", "target", "amp"),
    [
        ("causal, with more queries", "gpu", "bf16"),
        pytest.param("causal, with more keys", "small gpu", "off", marks=pytest.mark.slow),
        pytest.param("odd widths", "gpu", "fp16", marks=pytest.mark.slow),
        pytest.param("wide", "gpu", "off", marks=pytest.mark.slow),
    ],
)
def test_attention_and_its_gradients(device, name, target, amp):
    limits = TARGETS[target] | {"max_buffer_bytes": 2**20, "max_arguments": 16}
    assert fuses(check(device.limited(**limits), *case(name), amp))


@pytest.mark.slow
def test_grouped_queries_with_few_registers(device):
    def attend(q, k, v):
        k, v = (x[:, :, :, None].broadcast_to((1, 70, 2, 3, 80)).reshape(1, 70, 6, 80) for x in (k, v))
        return attention(q, k, v, causal=True)

    arrays = normal_arrays(q=(1, 70, 6, 80), k=(1, 70, 2, 80), v=(1, 70, 2, 80), dy=(1, 70, 6, 80))
    assert fuses(check(device.limited(**TARGETS["gpu"], registers=64), step(attend), arrays))


def test_high_scores_that_tie_share_the_gradient(device):
    """The tying keys lie in different passes, and the queries' scores range from 1e4 to 1e9."""
    arrays = normal_arrays(v=(1, 150, 1, 4), dy=(1, 40, 1, 4))
    arrays["q"] = np.float32(10) ** (4 + np.arange(40, dtype=np.float32) % 6).reshape(1, 40, 1, 1)
    arrays["k"] = np.float32(np.arange(150) % 7 == 0).reshape(1, 150, 1, 1)

    def function(t):
        return {name: x for name, x in step(attention)(t).items() if name in ("y", "dk", "dv")}

    assert fuses(check(on_target(device, "gpu"), function, arrays))


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["dk", "dv"])
def test_one_gradient_of_the_keys_kernel_alone(device, wanted):
    arrays = normal_arrays(**dict.fromkeys(["q", "k", "v", "dy"], (1, 50, 2, 8)))
    assert fuses(check(on_target(device, "gpu"), lambda t: {wanted: step(attention)(t)[wanted]}, arrays))


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_score_that_is_not_finite_shows(device, fault):
    arrays = normal_arrays(**dict.fromkeys("qkv", (2, 40, 1, 8)))
    arrays["q"][..., 0], arrays["k"][1, 17, 0, 0] = 1, fault
    state = on_target(device, "gpu").state()
    state.update(arrays)
    e.jit(lambda t: {"y": attention(t["q"], t["k"], t["v"])}, state)()
    assert np.isfinite(state["y"][0]).all() and np.isnan(state["y"][1]).all()


@pytest.mark.parametrize(
    ("target", "amp", "width"),
    [(PORTABLE_GPU, "off", 64), (PORTABLE_GPU, "fp16", 256), (INTEGRATED, "off", 128)],
)
def test_memory_grows_linearly_with_the_sequence(target, amp, width):
    short, long = (planned_bytes((1, length, 2, width), target, amp) for length in (1024, 16384))
    assert long <= 16 * short


@pytest.mark.parametrize("seed", range(8))
def test_attention_of_any_shape_keeps_to_the_limits(seed):
    number = random.Random(seed).randint
    queries, keys, key_width, value_width = number(32, 300), number(32, 300), number(1, 256), number(1, 256)
    sizes = {"q": (queries, key_width), "k": (keys, key_width), "v": (keys, value_width)}
    sizes["dy"] = queries, value_width
    t = {name: placeholder(name, (2, length, 3, width)) for name, (length, width) in sizes.items()}
    target = replace(PORTABLE_GPU, max_group_size=1024, local_bytes=2**16, registers=128 << seed % 2)
    launches = make_plan(with_precision(step(attention)(t), "off"), target).launches
    assert not any("matmul" in launch.name for launch in launches)
    for launch in launches:
        assert launch.source.group_size <= 256
        assert int(launch.source.text.split("; ")[1].split()[0]) <= 2**15


@pytest.mark.parametrize(
    ("schedule", "amp"),
    [
        (LocalTiles(96, 128, 16, 1, 6, 8), "off"),
        pytest.param(LocalTiles(128, 128, 8, 1, 8, 8), "bf16", marks=pytest.mark.slow),
        pytest.param(LocalTiles(64, 32, 32, 2, 4, 2), "fp16", marks=pytest.mark.slow),
    ],
)
def test_register_blocks_with_every_kind_of_epilogue(device, schedule, amp):
    arrays = normal_arrays(
        x=(2, 13, 10, 12), first=(3, 3, 12, 72), second=(3, 3, 72, 10), gamma=72, beta=72, dy=(2, 7, 5, 10)
    )
    device = on_target(device, "gpu")
    schedules = dict.fromkeys(problems_for(device, normalised_block, arrays, amp), schedule)
    assert check(device.with_schedules(schedules), normalised_block, arrays, amp).plan.schedules == schedules


@pytest.mark.parametrize("registers", [64, 128, 256])
def test_sums_take_at_most_a_quarter_of_the_registers(registers):
    graph = {"y": placeholder("x", (2048, 512)) @ placeholder("w", (512, 2048))}
    (problem,) = make_plan(graph, replace(INTEGRATED, registers=registers)).problems.values()
    assert max(tile.item_rows * tile.item_columns for tile in problem.candidates()) == registers // 4
