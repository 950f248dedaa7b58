import random
from itertools import chain

import pytest

from cltrain.engine.compiler import in_place
from cltrain.engine.compiler.recompute import recomputing
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.kernel import Body, Parameter
from tests.engine.compare import check, normal_arrays, on_target

# A CPU's vectors would overlap at the end of rows of this length.
ARRAYS = normal_arrays(x=(67, 16), wide=(16, 67), square=(67, 67), narrow=(67, 2))


def centred(y):
    return y - y.mean(0)


def with_residual(y, t):
    return y + (y @ t["narrow"]) @ t["narrow"].mT


# What is made of y, and how many tensors of its size are then held at once.
USES = {
    "a map": (lambda y, t: centred(y), 1),
    "an epilogue": (with_residual, 1),
    "both": (lambda y, t: with_residual(centred(y), t), 1),
    "a map that transposes": (lambda y, t: centred(y) + y.mT, 2),
    "a product": (lambda y, t: y @ t["square"] + y, 2),
    "two readers in a launch": (lambda y, t: centred(y) @ t["narrow"] @ (y[:2] * y.mean(0)), 2),
    "a map, and y again": (lambda y, t: y.mT @ (centred(y) @ t["narrow"]) @ t["narrow"].mT, 2),
}


@pytest.fixture(autouse=True)
def _for_any_saving(monkeypatch):
    monkeypatch.setattr(in_place, "LEAST_SAVING_BYTES", 1)


@pytest.mark.parametrize("target", ["native", "gpu"])
@pytest.mark.parametrize("use", USES)
def test_a_result_overwrites_only_what_is_no_longer_needed(device, use, target):
    made, held = USES[use]

    def function(t):
        return {"out": made(t["x"] @ t["wide"], t) @ t["narrow"]}

    plan = check(on_target(device, target), function, ARRAYS).plan
    assert sum(plan.memory.arenas) // ARRAYS["square"].nbytes == held


def chain_that_overwrites(draw):
    """A forward and a backward pass, in which some kernels store their result in their operand."""

    def body(reads, result):
        parameters = {x: Parameter("x", "float32", written=x is result) for x in (*reads, result)}
        stages.append([Body(f"{len(stages)}", "in place" * (result in reads), "", parameters, {}, 1, 1)])
        return result

    def new():
        return Tensor("copy", [], (1024,), "float32")

    stages = []
    kept = [body(["in"], new())]
    for _ in range(12):
        made = body(kept[-2:], new())
        if len(kept) > 1 and draw.random() < 0.3:
            body([made, kept[-2]], kept[-2])
        kept.append(made)
    gradient = kept.pop()
    for x in reversed(kept):
        gradient = body([gradient, x], x if draw.random() < 0.2 else new())
    body([gradient], "out")
    return stages


def outcome(stages):
    """Each value is a hash of its kernel and of the values that it read."""
    values = {"in": 0}
    for (body,) in stages:
        read = tuple(values[x] for x, each in body.parameters.items() if body.summary or not each.written)
        values |= {x: hash((body.name, read)) for x, each in body.parameters.items() if each.written}
    return values["out"]


def test_no_kernel_runs_again_on_what_was_overwritten():
    reruns = 0
    for seed in range(40):
        stages = chain_that_overwrites(random.Random(seed))
        for option in recomputing(stages):
            assert outcome(chain(*option)) == outcome(stages), seed
            reruns += sum(map(len, option)) - len(stages)
    assert reruns > 100
