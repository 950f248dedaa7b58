import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.random import uniform
from cltrain.engine.graph.ranks import sum_over_ranks
from tests.engine.bench_plans import H100, bench_graph
from tests.engine.compare import normal_arrays

LAYERS = 12
ARRAYS = normal_arrays(
    x=(2048, 16),
    **{f"kernel{n}": (16, 16) for n in range(LAYERS)},
    **{f"{name}{n}": 16 for n in range(LAYERS) for name in ("gamma", "beta")},
) | {"step": np.int32(0)}


def step(t):
    """Overwrites all that the forward pass reads: the weights, the input and the key of the dropout."""
    y, weights = t["x"], [name for name in ARRAYS if name not in ("x", "step")]
    for n in range(LAYERS):
        normed = e.relu(e.batch_norm(y @ t[f"kernel{n}"], t[f"gamma{n}"], t[f"beta{n}"], 1e-5)[0])
        y = e.where(uniform(y.shape, [t["step"], n]) > 0.1, normed, 0.0) + (y if n % 2 else 0.0)
    gradients = map(sum_over_ranks, e.grad((y * y).mean(), [t[name] for name in weights]))
    updated = {name: t[name] - 0.01 * g for name, g in zip(weights, gradients, strict=True)}
    return updated | {"x": t["x"] * 0.9, "step": t["step"] + 1}


def trained(device, capacity, amp, summing):
    device = device.limited()
    device.capacity_bytes = capacity
    state = device.state()
    state.update(ARRAYS)
    program = e.jit(step, state, amp, summing=summing)
    for _ in range(3):
        program()
    return state, program


def doubled(array):
    array *= 2


@pytest.mark.slow
@pytest.mark.parametrize(("amp", "summing"), [("off", None), ("bf16", doubled)])
def test_a_step_that_does_not_fit_recomputes_to_the_same_bits(device, caplog, amp, summing):
    roomy, plain = trained(device, 2**32, amp, summing)
    assert not plain.plan.reruns and not caplog.text
    tight, thrifty = trained(device, int(0.8 * roomy.held_bytes), amp, summing)
    assert thrifty.plan.reruns and "computed twice" in caplog.text
    for name in ARRAYS:
        np.testing.assert_array_equal(tight[name], roomy[name], name)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet50", "transformer"])
def test_deep_models_shrink_to_under_half(model):
    graph = bench_graph(model, "bf16")
    plain, thrifty = (make_plan(graph, H100, room=room) for room in (2**40, 0))
    print(model, plain.scratch_bytes >> 20, thrifty.scratch_bytes >> 20)
    assert thrifty.scratch_bytes < 0.5 * plain.scratch_bytes
    assert sum(x.flops for x in thrifty.launches) < 1.34 * sum(x.flops for x in plain.launches)
