import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.tracing import with_precision
from tests.engine.bench_plans import H100
from tests.engine.compare import check, normal_arrays, on_target

SAME = ((1, 1), (1, 1))


def with_gradients(y, tensors):
    gradients = e.grad((y * y).sum(), list(tensors.values()))
    return {"y": y} | {f"by {name}": g for name, g in zip(tensors, gradients, strict=True)}


def skip_connection(t):
    first = e.tanh(e.conv2d(t["x"], t["first"]))
    joined = e.concat([e.conv2d(first, t["second"], padding=SAME), first], 3)
    return with_gradients(e.conv2d(joined, t["last"], padding=SAME), t)


def nested_and_repeated(t):
    """The inner concatenation is an operand too, and the outer one is also read from an odd column on."""
    a, b = e.tanh(t["x"] @ t["a"]), (t["x"] @ t["b"])[:, 8:]
    inner = e.concat([a, b], 1)
    outer = e.concat([inner, a, inner @ t["c"]], 1)
    return with_gradients((outer @ t["last"]) * outer[:, 3:35], t)


def projected_attention(t):
    """The gradient of the split is a concatenation."""
    projected = t["x"] @ t["kernel"] + t["bias"]
    heads = (projected[..., start : start + 32].reshape(2, 40, 2, 16) for start in (0, 32, 64))
    return with_gradients(attention(*heads), t)


CASES = {
    skip_connection: {
        "x": (2, 8, 8, 8),
        "first": (1, 1, 8, 40),
        "second": (3, 3, 40, 24),
        "last": (3, 3, 64, 64),
    },
    nested_and_repeated: {"x": (70, 8), "a": (8, 16), "b": (8, 32), "c": (40, 8), "last": (64, 32)},
    projected_attention: {"x": (2, 40, 8), "kernel": (8, 96), "bias": (96,)},
}


def reads_parts(plan):
    return any(" ? in" in launch.source.text for launch in plan.launches)


@pytest.mark.parametrize(("target", "amp"), [("gpu", "off"), ("gpu", "bf16"), ("native", "bf16")])
@pytest.mark.parametrize("function", CASES)
def test_operands_are_read_from_their_parts(device, function, target, amp):
    if target == "native" and device.kind != "gpu":
        pytest.skip("a CPU copies them")
    arrays = {name: x / 3 for name, x in normal_arrays(**CASES[function]).items()}
    plan = check(on_target(device, target), function, arrays, amp).plan
    assert reads_parts(plan) or function is projected_attention


@pytest.mark.parametrize("amp", ["off", "bf16"])
def test_a_concatenation_that_other_readers_need_whole_is_stored(device, amp):
    def function(t):
        joined = e.concat([t["x"] @ t["a"], t["x"] @ t["b"]], 3)
        repeated = joined[None].broadcast_to((3, *joined.shape))
        return {"y": joined @ t["w"], "pooled": e.max_pool(joined, (3, 3), (1, 1)), "z": repeated @ t["v"]}

    arrays = normal_arrays(x=(2, 8, 8, 8), a=(8, 8), b=(8, 8), w=(16, 8), v=(3, 2, 8, 16, 4))
    check(on_target(device, "gpu"), function, arrays, amp)


def test_the_gradients_of_fused_attention_are_not_copied():
    tensors = {name: placeholder(name, shape) for name, shape in CASES[projected_attention].items()}
    assert reads_parts(make_plan(with_precision(projected_attention(tensors), "bf16"), H100))


def test_the_whole_takes_no_memory():
    x, kernel = placeholder("x", (4096, 64)), placeholder("kernel", (64, 64))
    y = e.concat([x @ kernel, x @ kernel.mT], 1) @ placeholder("last", (128, 8))
    assert sum(make_plan({"y": y}, H100).memory.arenas) < 2.1 * x.nbytes
