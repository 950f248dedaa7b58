"""Weights that never change lie in panels on a CPU."""

import numpy as np
import pytest

from cltrain.engine import concat, conv2d, jit
from cltrain.engine.compiler.fixed import FixedWeights
from cltrain.engine.compiler.precision import without_widening
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate

CASES = {
    "joined, with ragged rows": ((13, 256), (256, 32), lambda x, w: x @ concat([w, w * 2], 1) + 1),
    "tied, transposed and padded": (
        (1, 37),
        (521, 37),
        lambda x, w: (x + placeholder(w.attrs["name"], w.shape)[520]) @ w.mT,
    ),
    "of a transposed input": ((40, 70), (40, 96), lambda x, w: x.mT @ w),
    "a convolution": ((2, 7, 5, 16), (3, 3, 16, 128), lambda x, w: conv2d(x, w, (2, 1), ((1, 1), (1, 1)))),
    "in planes": ((2, 7, 5, 48), (3, 3, 48, 192), lambda x, w: conv2d(x, w, padding=((1, 1), (1, 1)))),
    "in planes, channels-first": (
        (1, 16, 6, 9),
        (2, 3, 16, 32),
        lambda x, w: conv2d(x.permute(0, 2, 3, 1), w),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("width", "is_half"), [(16, False), (16, True), (8, False), (4, False)])
def test_products_are_exact_and_read_nothing_but_the_panels(cpu, width, is_half):
    """Small integers have exact sums in any order."""
    state, random = cpu.limited(vector_width=width).state(), np.random.default_rng(0)
    graph, inputs, weights = {}, {}, {}
    for name, (x, w, product) in CASES.items():
        inputs[f"x {name}"], weights[f"w {name}"] = (np.float32(random.integers(-3, 4, n)) for n in (x, w))
        graph[name] = product(placeholder(f"x {name}", x), placeholder(f"w {name}", w))
    state.update(inputs)
    fixed = FixedWeights(state, weights)
    bound = fixed.uploaded(fixed.in_panels(graph), state.put_exact if is_half else state.__setitem__)
    jit(lambda _: without_widening(bound), state)()
    for name, expected in evaluate(graph, inputs | weights).items():
        np.testing.assert_array_equal(state[name], expected, name)
    assert [each.template for each in state.schedules.values()].count("winograd_tiles") == 2
    assert not weights.keys() & set(state)


def test_programs_share_what_is_stored():
    fixed, w = FixedWeights(None, {"w": None}), placeholder("w", (4, 4))
    first, same, other = (fixed.stored(x).attrs["name"] for x in (w.mT * 2, w.mT * 2, w.mT * 3))
    assert first == same != other
