"""The reference rounds as the kernels do, so only float32 can tell whether the rounding is well placed."""

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.graph.dtypes import HALVES
from cltrain.engine.graph.primitives import CONTRACTIONS
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import with_precision
from tests.engine.compare import assert_close, normal_arrays
from tests.engine.random_graphs import random_program

SAME = ((1, 1), (1, 1))
BETWEEN = {
    "max_pool": lambda x: e.max_pool(e.tanh(x), (2, 2), (2, 2)),
    "max": lambda x: e.tanh(x).max(1, keepdims=True),
    "min": lambda x: e.tanh(x).min(1, keepdims=True),
    "batch_norm": lambda x: e.relu(e.batch_norm(x, e.full((8,), 1), e.full((8,), 0), 1e-5)[0]),
    "softmax": lambda x: e.softmax(x) * 4,
}


def traced(function, arrays):
    return dict(function({name: placeholder(name, array.shape) for name, array in arrays.items()}))


def two_convolutions(between):
    def function(t):
        y = e.conv2d(
            between(e.conv2d(t["x"], t["first"] * 0.1, padding=SAME)), t["second"] * 0.1, padding=SAME
        )
        loss = e.sin(y).sum()
        return dict(
            zip(["loss", "first", "second"], [loss, *e.grad(loss, [t["first"], t["second"]])], strict=True)
        )

    arrays = normal_arrays(x=(4, 8, 8, 3), first=(3, 3, 3, 8), second=(3, 3, 8, 5))
    return traced(function, arrays), arrays


def assert_near_float32(graph, arrays, amp, tolerance):
    exact, mixed = evaluate(graph, arrays), evaluate(with_precision(graph, amp), arrays)
    for name in graph:
        assert_close(mixed[name], exact[name], tolerance, name)


@pytest.mark.parametrize(("amp", "tolerance"), [("fp16", 0.04), ("bf16", 0.12)])
@pytest.mark.parametrize("name", BETWEEN)
def test_gradients_stay_near_float32(name, amp, tolerance):
    assert_near_float32(*two_convolutions(BETWEEN[name]), amp, tolerance)


def test_random_graphs_stay_near_float32():
    for seed in range(150):
        function, arrays = random_program(seed)
        assert_near_float32(traced(function, arrays), arrays, "fp16", 0.05)


def test_operands_are_16_bit_and_weight_gradients_are_not():
    graph, arrays = two_convolutions(BETWEEN["batch_norm"])
    mixed = with_precision(graph, "bf16")
    products = [node for node in topological(mixed.values()) if node.op in CONTRACTIONS]
    assert len(products) == 5
    assert all(operand.dtype in HALVES for node in products for operand in node.inputs)
    gradient = evaluate({"g": next(n for n in products if n.op == "conv_kernel_gradient")}, arrays)["g"]
    assert np.any(gradient.view(np.uint32) & 0xFFFF)
    assert not any(
        node.op == "cast" and node.inputs[0].op == "conv_kernel_gradient"
        for node in topological(mixed.values())
    )
