import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.reference.interpreter import evaluate
from tests.engine.compare import check, normal_arrays, on_target

SPECIAL = [
    0.0,
    -0.0,
    np.nan,
    np.inf,
    -np.inf,
    1.5,
    -2.5,
    255.9,
    300.0,
    3e9,
    -3e9,
    1.0,
    65520.0,
    1e-30,
    -1.0,
    7.0,
]


@pytest.mark.parametrize("length", [16, 15])
def test_special_floats(device, length):
    def function(t):
        x, y = t["x"], t["x"][::-1]
        return {
            "maximum": e.maximum(x, y),
            "minimum": e.minimum(x, y),
            "relu": e.relu(x),
            "finite": e.is_finite(x),
            "largest": x.max(),
            "first largest": e.argmax(e.where(e.is_finite(x), e.minimum(x, 7.0), 0.0)),
            **{dtype: x.astype(dtype) for dtype in ("bool", "uint8", "int32", "uint32")},
        }

    check(device, function, {"x": np.float32(SPECIAL[:length])}, tolerance=1e-30)


@pytest.mark.parametrize("length", [16, 15])
def test_integers_and_booleans(device, length):
    def function(t):
        a, b, byte, flag = t["a"], t["b"], t["byte"], t["flag"]
        word = a.astype("uint32")
        return {
            "quotient": a // b,
            "remainder": a % b,
            "bits": (abs(a) >> 1 | b) ^ ~a & -b,
            "unsigned": (word * 0x846CA68B >> 3) // 7 + word % 5,
            "bytes": e.where(flag, ~byte, a.astype("uint8")),
            "logic": (flag & (a <= b)) | (~flag ^ e.equal(a, 3)),
            "sums": flag.sum() + byte.sum() + a.min() + byte.max(),
            "scaled": byte / 255 + flag,
        }

    random = np.random.default_rng(0)
    arrays = {
        "a": random.integers(-500, 500, length, np.int32),
        "b": np.arange(length, dtype=np.int32) - 7,
        "byte": random.integers(0, 256, length, np.uint8),
        "flag": random.random(length) < 0.5,
    }
    check(device, function, arrays)


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@pytest.mark.parametrize("length", [4096, 4095])
def test_rounding_to_16_bits_is_exact(device, half, length):
    bits = np.random.default_rng(0).integers(0, 2**32, length, np.uint32)
    bits[:1024] &= 0xFFFF9000  # Ties of both types.
    bits[(bits & 0x7F800000) == 0] = 0  # A device may flush float32 subnormals.
    x = bits.view(np.float32)
    x[: len(SPECIAL)] = SPECIAL
    bits[-1] = 0x7FFFFFFF  # The NaN whose rounding would carry into the sign.
    state = device.state()
    state["x"] = x
    graph = {"y": state.tensors["x"].astype(half).astype("float32")}
    e.jit(lambda _: graph, state)()
    np.testing.assert_array_equal(state["y"], evaluate(graph, {"x": x})["y"])


@pytest.mark.parametrize("target", ["native", "gpu", "small gpu"])
@pytest.mark.parametrize("shape", [(1, 30011, 1), (1, 5003, 6), (3, 1031, 8), (67, 37, 1)])
def test_long_reductions_beside_a_large_mean(device, target, shape):
    def function(t):
        variance = e.moments(t["x"], 1)[1]
        return {"variance": variance, "largest": (-t["x"]).max(1), "mean": t["x"].mean(1)}

    arrays = {"x": normal_arrays(x=shape)["x"] + np.float32(3000)}
    check(on_target(device, target), function, arrays, tolerance=2e-4)


@pytest.mark.parametrize("target", ["native", "gpu"])
@pytest.mark.parametrize(("rows", "width"), [(50_000, 64), (3, 5)])
def test_scatter_with_repeated_and_unused_rows(device, target, rows, width):
    tokens = np.random.default_rng(0).integers(-rows, rows + 2, (16, 101), np.int32)
    arrays = normal_arrays(values=(16, 101, width)) | {"tokens": tokens}
    check(
        on_target(device, target), lambda t: {"y": e.scatter_add(t["values"] * 2, t["tokens"], rows)}, arrays
    )


def test_a_body_with_barriers_shares_a_launch_unless_the_driver_would_miscompile_it(device):
    def function(t):
        return {"sum": t["x"].sum(), "double": t["y"] * 2}

    program = check(on_target(device, "small gpu"), function, normal_arrays(x=12, y=63))
    assert program.launches == (2 if "Portable Computing" in device.cl_device.platform.name else 1)
