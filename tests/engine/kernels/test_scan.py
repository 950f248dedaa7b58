"""The loop's kernels against the reference."""

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.scan import scan
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.kernels.target import Target
from cltrain.errors import ShapeError, TooLarge
from tests.engine.compare import check, normal_arrays, on_target


def cell(product, states, given):
    [gate, new], [counts] = given
    memory = e.sigmoid(product[0] + gate) * states[1] + e.tanh(product[1] * new + new)
    return [[e.where(counts, e.tanh(memory), states[0]), memory]]


def step(t, reverse=False):
    units = t["w"].shape[0]
    counts = (t["x"][..., :1] > -1).broadcast_to(t["dy"].shape)
    y = scan(cell, t["w"] * (0.5 * units**-0.5), [t["x"], counts], 2, reverse)
    return dict(zip(("y", "dx", "dw"), [y, *e.grad((y * t["dy"]).sum(), [t["x"], t["w"]])], strict=True))


def shapes(batch, steps, units):
    return {"x": (batch, steps, 2 * units), "w": (units, 2 * units), "dy": (batch, steps, units)}


@pytest.mark.parametrize(("target", "sizes"), [("gpu", (9, 5, 13)), ("narrow cpu", (3, 4, 6))])
def test_values_and_gradients(device, target, sizes):
    check(on_target(device, target), lambda t: step(t, reverse=True), normal_arrays(**shapes(*sizes)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "sizes", "amp"),
    [
        ("native", (1, 1, 1), "off"),
        ("native", (301, 3, 50), "off"),
        ("native", (16, 6, 64), "bf16"),
        ("gpu", (37, 3, 150), "off"),
        ("gpu", (3, 3, 160), "off"),
        ("small gpu", (5, 4, 41), "off"),
    ],
)
def test_other_sizes(device, target, sizes, amp):
    check(on_target(device, target), step, normal_arrays(**shapes(*sizes)), amp)


def plan(steps, kind, units=16):
    held = {name: placeholder(name, shape) for name, shape in shapes(8, steps, units).items()}
    return make_plan(step(held), Target(kind, compute_units=4))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_code_does_not_grow_with_the_length(kind):
    short, long = ([x.source.text for x in plan(n, kind).launches if "scan" in x.name] for n in (16, 4096))
    assert len(short) == len(long) == 2
    assert len("".join(long)) < 1.1 * len("".join(short))


def test_refusals():
    with pytest.raises(TooLarge, match="4,096 units does not fit"):
        plan(2, "gpu", 4096)
    x, w = placeholder("x", (2, 3, 4)), placeholder("w", (4, 4))
    with pytest.raises(ShapeError, match="elementwise"):
        scan(lambda product, states, given: [[product[0] * np.ones(4)]], w, [x])
    with pytest.raises(ShapeError, match="cannot scan"):
        scan(cell, w, [x[..., :3]])
