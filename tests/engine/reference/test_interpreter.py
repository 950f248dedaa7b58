"""The reference is every other test's oracle, so its own values are pinned here."""

import numpy as np
import pytest

from cltrain import engine as e
from cltrain.engine.reference.interpreter import evaluate, round_to_bfloat16

NAN, INF = float("nan"), float("inf")
CUBE = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
c = e.constant


def value(tensor):
    result = evaluate({"result": tensor}, {})["result"]
    assert result.shape == tensor.shape
    return result


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1, ::-2, None, 1:4],
        lambda x: x[..., -1],
        lambda x: x[:, 2:0:-1, 4::-3],
        lambda x: x.mT.reshape(5, -1),
        lambda x: x.sum((0, 2)) + x.mean((0, 2)) + x.max((0, 2)) * x.min((0, 2)),
        lambda x: x @ x.mT,
        lambda x: x[0, 0] @ x.mT,
        lambda x: 2 ** (x / 8) - 3 / (1 + abs(-x)) + x**2,
        lambda x: (x.astype("int32") - 15) // 4 * 10 + (x.astype("int32") - 15) % 4,
        lambda x: (x.astype("int32") - 15).min(1) >> 1,
        lambda x: ~(x > 3) | (x >= 9) & (x <= 20) ^ (x < 12),
    ],
)
def test_operators_follow_numpy(function):
    class Array(np.ndarray):
        mT = property(lambda self: self.swapaxes(-1, -2))  # NumPy has it only from 2.0.

    np.testing.assert_allclose(value(function(c(CUBE))), function(CUBE.view(Array)), rtol=1e-6)


KNOWN = {
    "gather clamps": (e.gather(c([10, 20, 30]), np.array([-1, 1, 7])), [10, 20, 30]),
    "gather on an inner axis": (e.gather(c(CUBE), np.array([[2], [0]]), 1), np.take(CUBE, [[2], [0]], 1)),
    "scatter adds and clamps": (e.scatter_add(c([1, 2, 4, 8]), np.array([0, 9, 0, -3]), 3), [13, 0, 2]),
    "pad between elements": (e.pad(c([1, 2]), [(1, 2, 1)], 9), [9, 1, 9, 2, 9, 9]),
    "concat promotes": (e.concat([c([1, 2]), c([0.5])], 0), [1, 2, 0.5]),
    "argmax takes the first": (e.argmax(c([[1.0, 5, 5], [-INF, -INF, -INF]])), [1, 0]),
    "argmax of NaN": (e.argmax(c([NAN, 9, 1])), 2),
    "one_hot outside the classes": (e.one_hot(c([1, 2, -1]), 2), [[0, 1], [0, 0], [0, 0]]),
    "NaN passes relu": (e.relu(c([NAN, -1, 2])), [NAN, 0, 2]),
    "NaN passes max": (c([[1, NAN], [1, 2]]).max(1), [NAN, 2]),
    "is_finite": (e.is_finite(c([NAN, INF, -INF, 3e38])), [0, 0, 0, 1]),
    "casts truncate and saturate": (c([-1.5, 1.9, 300, NAN]).astype("uint8"), [0, 1, 255, 0]),
    "uint8 sums do not wrap": (c(np.uint8([200, 200])).sum(), 400),
    "uint32 wraps": (c(np.uint32([2**31, 1])) * 2 + 1, [1, 3]),
    "unsigned min": (c(np.uint8([3, 0, 200])).min(), 0),
    "float16 overflows": (c([1 + 2**-11, 7e4]).astype("float16"), [1, INF]),
    "softmax of large and masked logits": (e.softmax(c([1e4, 1e4, -INF])), [0.5, 0.5, 0]),
    "log_softmax of large logits": (e.log_softmax(c([0, 1e4])), [-1e4, 0]),
    "sigmoid saturates": (e.sigmoid(c([-1e4, 0, 1e4])), [0, 0.5, 1]),
    "variance beside a large mean": (e.moments(c([1e6 - 1, 1e6 + 1]), 0)[1], 1),
    "long sums stay accurate": (e.full((2**20, 2), 0.1).sum(0), [np.float32(0.1) * 2**20] * 2),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_value(name):
    tensor, expected = KNOWN[name]
    np.testing.assert_array_equal(value(tensor), expected)


def test_bfloat16_rounding_matches_pytorch(torch):
    bits = np.random.default_rng(0).integers(2**32, size=10_000, dtype=np.uint32)
    ties = bits & np.uint32(0xFFFF0000) | np.uint32(0x8000)
    x = np.concatenate([bits.view(np.float32), ties.view(np.float32), np.float32([INF, -INF, 3.4e38])])
    np.testing.assert_array_equal(round_to_bfloat16(x), torch.tensor(x).bfloat16().float().numpy())


def test_a_program_reads_the_state_as_it_was_before_the_call():
    state = e.open_device("numpy").state()
    state.update({"a": 1, "b": 2})
    program = e.jit(lambda t: {"a": t["b"], "b": t["a"] + t["b"]}, state)
    program()
    program()
    assert (state["a"], state["b"]) == (3, 5)
