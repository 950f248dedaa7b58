import re
from dataclasses import replace

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.random import uniform
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import with_precision
from cltrain.errors import TooLarge
from tests.engine.bench_plans import CPU, H100, PORTABLE_GPU
from tests.engine.compare import assert_close, check, normal_arrays, on_target

# name: (queries, keys, key width, value width, whether scores are masked and dropped)
CASES = {
    "plain": (128, 192, 64, 64, False),
    "ragged": (37, 101, 24, 40, True),
    "wide": (70, 33, 128, 96, True),
    "long": (200, 300, 72, 8, True),
    "odd widths": (45, 33, 7, 21, True),
    "causal, with more keys": (130, 260, 32, 32, False),
    "causal, with more queries": (260, 70, 16, 64, True),
}
# On sm_90 two warpgroups share a group beyond 512 positions, and these go round its ring of stages.
LONG = {
    "long and ragged": (530, 777, 64, 64, False),
    "long, with few queries": (9, 600, 40, 24, True),
    "causal and long": (1050, 1050, 64, 64, False),
    "causal and long, with more keys": (321, 900, 48, 56, True),
    "causal and long, with more queries": (900, 321, 64, 64, True),
    "causal, long and wide": (1050, 1050, 128, 128, False),
}


def case(name, attend=attention):
    queries, keys, key_width, value_width, masked = (CASES | LONG)[name]
    arrays = normal_arrays(
        q=(2, queries, 3, key_width),
        k=(2, keys, 3, key_width),
        v=(2, value_width, 3, keys),
        dy=(2, queries, 3, value_width),
        padding=(2, 1, 1, keys),
    )

    def function(t):
        mask = dropout = None
        if masked:  # The first query sees nothing.
            mask = (t["padding"] > -1) & (e.iota(keys) < 2 * e.iota(queries)[:, None])
            dropout = e.where(uniform((2, 3, queries, keys), [7]) >= 0.2, 1.25, 0.0)
        y = attend(t["q"], t["k"], t["v"].permute(0, 3, 2, 1), mask, dropout, "causal" in name)
        gradients = e.grad((y * t["dy"]).sum(), [t["q"], t["k"], t["v"]])
        return dict(zip(["y", "dq", "dk", "dv"], [y, *gradients], strict=True))

    return function, arrays


def traced(function, arrays):
    return function({name: placeholder(name, array.shape) for name, array in arrays.items()})


def by_the_book(q, k, v, mask, dropout, causal):
    scores = q.permute(0, 2, 1, 3) @ k.permute(0, 2, 3, 1) / q.shape[3] ** 0.5
    weights = e.exp(scores) if mask is None else e.where(mask, e.exp(scores), 0.0)
    weights = weights * e.constant(np.tri(*scores.shape[2:], dtype=np.float32)) if causal else weights
    weights = weights / (weights.sum(3, keepdims=True) + 1e-30) * (1.0 if dropout is None else dropout)
    return (weights @ v.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_rule_is_that_of_the_formula(name):
    (function, arrays), (formula, _) = case(name), case(name, by_the_book)
    found = evaluate(traced(function, arrays), arrays, np.float64)
    for key, wanted in evaluate(traced(formula, arrays), arrays, np.float64).items():
        assert_close(found[key], wanted, 1e-6, key)


def fuses(program):
    return any("attention" in launch.name for launch in program.plan.launches)


@pytest.mark.parametrize(("name", "amp"), [*((name, "bf16") for name in CASES | LONG), ("ragged", "fp16")])
def test_attention_in_16_bits(device, name, amp):
    tensor_cores = bool(device.half_target("bfloat16").nvidia_arch)
    if name != "ragged" and not tensor_cores:
        pytest.skip("needs an NVIDIA GPU with tensor cores")
    fused = name != "odd widths" or not tensor_cores
    assert fuses(check(device, *case(name), amp)) == fused


@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "native") for name in CASES), ("ragged", "gpu"), ("causal, with more queries", "narrow cpu")],
)
def test_attention_in_float32(device, name, target):
    assert fuses(check(on_target(device, target), *case(name)))


@pytest.mark.parametrize("name", ["ragged", "wide", "causal, with more keys"])
def test_the_instructions_of_earlier_gpus(device, name):
    target = device.half_target("bfloat16")
    if not target.warpgroups:
        pytest.skip("needs an NVIDIA sm_90 GPU")
    earlier = device.limited(
        **vars(target)
        | {"warpgroups": False, "patches": False, "bulk_copies": False, "fused_attention": True}
    )
    texts = [launch.source.text for launch in check(earlier, *case(name), "bf16").plan.launches]
    assert any("attention" in text for text in texts) and not any("wgmma" in text for text in texts)


@pytest.mark.parametrize("wanted", ["q", "k", "v"])
def test_one_gradient_alone(device, wanted):
    """As when the other projections are frozen."""

    def function(t):
        y = attention(t["q"], t["k"], t["v"], causal=True)
        return {"gradient": e.grad((y * y).sum(), [t[wanted]])[0]}

    check(device, function, normal_arrays(**dict.fromkeys("qkv", (1, 100, 2, 8))))


def test_scores_far_apart(device):
    """Each step of keys raises the highest score by more than a float's exponent spans."""
    arrays = normal_arrays(**dict.fromkeys(["q", "k", "v", "dy"], (1, 200, 1, 16)))
    arrays["q"][..., 0], arrays["k"][0, :, 0, 0] = 4, np.linspace(-150, 150, 200)

    def function(t):
        y = attention(t["q"], t["k"], t["v"])
        return {"y": y, "dv": e.grad((y * t["dy"]).sum(), [t["v"]])[0]}

    check(device, function, arrays, tolerance=1e-4)


@pytest.mark.parametrize("score", [1e4, 1e8])
def test_high_scores_that_tie_share_the_gradient(device, score):
    ones = np.ones((1, 50, 1, 1), np.float32)

    def function(t):
        return {"dv": e.grad(attention(t["q"], t["k"], t["v"]).sum(), [t["v"]])[0]}

    check(device, function, {"q": ones, "k": ones * np.float32(score), "v": ones})


@pytest.mark.parametrize("score", [1e4, 1e8])
def test_high_scores_that_tie_in_16_bits(device, score):
    if not device.half_target("bfloat16").nvidia_arch:
        pytest.skip("needs an NVIDIA GPU with tensor cores")
    arrays = normal_arrays(v=(1, 200, 1, 16), dy=(1, 200, 1, 16))
    state = device.state()
    state.update(arrays | {"q": np.ones_like(arrays["v"]), "k": np.full_like(arrays["v"], score / 4)})

    def function(t):
        y = attention(t["q"], t["k"], t["v"])
        return dict(zip(["dk", "dv"], e.grad((y * t["dy"]).sum(), [t["k"], t["v"]]), strict=True))

    program = e.jit(function, state, "bf16")
    program()
    assert fuses(program)
    mean = arrays["dy"].mean(1, keepdims=True)
    by_keys = ((arrays["v"] - arrays["v"].mean(1, keepdims=True)) * mean).sum(3, keepdims=True) / 4
    for name, wanted in {"dv": mean, "dk": by_keys}.items():
        assert_close(state[name] * 10, np.broadcast_to(wanted * 10, (1, 200, 1, 16)), 0.02, name)


def test_rules_of_any_type(device):
    def function(t):
        return {"y": attention(t["q"], t["k"], t["v"], e.relu(t["rule"]), t["rule"] < 1, causal=True)}

    check(device, function, normal_arrays(**dict.fromkeys("qkv", (1, 40, 2, 8)), rule=(40, 40)))


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_score_that_is_not_finite_shows(device, fault):
    arrays = normal_arrays(**dict.fromkeys("qkv", (2, 40, 1, 8)))
    arrays["q"][..., 0], arrays["k"][1, 17, 0, 0] = 1, fault
    state = device.state()
    state.update(arrays)
    e.jit(lambda t: {"y": attention(t["q"], t["k"], t["v"])}, state)()
    assert np.isfinite(state["y"][0]).all() and np.isnan(state["y"][1]).all()


def planned_bytes(shape, target, amp="off"):
    t = {name: placeholder(name, shape) for name in "qkv"}
    y = attention(*t.values(), e.iota(shape[1]) <= e.iota(shape[1])[:, None])
    graph = dict(zip(t, e.grad((y * y).sum(), list(t.values())), strict=True))
    return sum(make_plan(with_precision(graph, amp), target).memory.arenas)


@pytest.mark.parametrize(("target", "amp", "width"), [(H100, "bf16", 64), (CPU, "off", 32)])
def test_the_scores_take_no_memory(target, amp, width):
    assert planned_bytes((1, 4096, 2, width), target, amp) < 4096 * 4096


@pytest.mark.parametrize(("target", "amp"), [(H100, "bf16"), (CPU, "off"), (PORTABLE_GPU, "off")])
def test_there_may_be_more_scores_than_an_index_can_count(target, amp):
    x, scores = placeholder("x", (5, 8191, 9, 32)), (5, 9, 8191, 8191)
    y = attention(x, x, x, placeholder("padding", (5, 1, 1, 8191)) > 0, causal=True)
    texts = [each.text for each in make_plan(with_precision({"y": y}, amp), target).sources]
    assert max(int(n) for text in texts for n in re.findall(r"\* (\d+)", text)) == 8191**2
    with pytest.raises(TooLarge):  # Dropout draws a number for each.
        make_plan(with_precision({"y": attention(x, x, x, None, uniform(scores, [7]))}, amp), target)


@pytest.mark.parametrize("buffer_bytes", [2**22, 2**30])
def test_many_cores_need_no_more_memory_than_stored_scores(buffer_bytes):
    target = replace(CPU, compute_units=64, max_buffer_bytes=buffer_bytes)
    assert planned_bytes((1, 1024, 4, 128), target) < 2.5 * 4 * 4 * 1024 * 1024
