"""Sums over ranks, with a function that stands in for the other ranks."""

import numpy as np
import pytest

from cltrain.engine import grad, jit, open_device, tanh
from cltrain.engine.graph import ranks
from cltrain.engine.graph.ranks import sum_over_ranks
from tests.engine.compare import normal_arrays, on_target

LAYERS = [f"w{number}" for number in range(6)]
ARRAYS = normal_arrays(x=(9, 21), **dict.fromkeys(LAYERS, (21, 21)))


def step(tensors, total=sum_over_ranks):
    y = tensors["x"]
    for name in LAYERS:
        y = tanh(y @ tensors[name] * 0.2)
    loss = (y * y).sum() / total(abs(tensors["x"]).sum())  # The later sums need this one.
    gradients = grad(loss, [tensors[name] for name in LAYERS])
    updated = {name: tensors[name] - total(g) for name, g in zip(LAYERS, gradients, strict=True)}
    return updated | {"loss": total(loss), "own loss": loss, "ranks": total(loss * 0 + 1)}


def run(device, function, summing=None):
    state = device.state()
    state.update(ARRAYS)
    program = jit(function, state, summing=summing)
    program()
    program()
    return {name: state[name] for name in state}, program


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(ranks, "BUCKET_ELEMENTS", 1000)


def three_ranks(sizes):
    def summing(array):
        sizes.append(array.size)
        array *= 3

    return summing


@pytest.mark.parametrize("target", ["native", "small gpu"])
def test_every_device_sums_the_same_buckets(device, target):
    expected, _ = run(open_device("numpy"), lambda tensors: step(tensors, lambda x: x * 3))
    on_numpy, on_device = [], []
    for where, sizes in (open_device("numpy"), on_numpy), (on_target(device, target), on_device):
        found, _ = run(where, step, three_ranks(sizes))
        for name, wanted in expected.items():
            np.testing.assert_allclose(found[name], wanted, rtol=1e-4, atol=1e-5, err_msg=name)
    assert on_device == on_numpy == [32, 960, 896, 896] * 2


def test_buckets_travel_while_the_backward_pass_goes_on(device):
    _, program = run(device, step, three_ranks([]))
    _, first, *_, last = program.plan.all_reduces
    assert any(launch.flops for launch in program.plan.launches[first.sent : last.sent])
    assert first.received >= last.sent


def test_a_program_that_is_alone_sums_nothing(device):
    found, program = run(device, step)
    expected, plain = run(device, lambda tensors: step(tensors, lambda x: x))
    assert program.launches == plain.launches
    assert all(np.array_equal(found[name], expected[name]) for name in expected)


def test_a_failed_sum_ends_the_call_and_is_the_last(device):
    calls = []

    def summing(array):
        calls.append(array.size)
        if len(calls) == 2:
            raise ConnectionError("a rank is gone")

    with pytest.raises(ConnectionError):
        run(device, step, summing)
    assert len(calls) == 2
