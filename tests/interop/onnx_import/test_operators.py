"""What the onnx package's cases leave open: gradients, overflow, free channels and fused attention."""

import numpy as np
import onnx
import pytest

from cltrain import load
from cltrain.engine import constant, grad
from cltrain.engine.graph.attention import is_attention
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.interop.onnx.importer.reading import read_graph
from cltrain.interop.onnx.importer.running import apply_graph
from cltrain.interop.onnx.importer.values import Permuted
from tests.interop.onnx_import.files import assert_matches, draw, parsed, saved
from tests.interop.onnx_import.running import run_model


def test_the_gradient_of_a_length_is_zero_at_zero():
    graph = read_graph(parsed("(float[N, 2] x) => (float[N, 1] y) { y = ReduceL2 <axes = [1]> (x) }"))
    x = placeholder("x", (2, 2))
    [y] = apply_graph(graph, [Permuted.plain(x)], {})
    [slope] = grad(y.tensor.sum(), [x])
    found = evaluate({"y": y.tensor, "slope": slope}, {"x": np.array([[0, 0], [3, -4]], "f4")})
    np.testing.assert_allclose(found["y"], [[0], [5]])
    np.testing.assert_allclose(found["slope"], [[0, 0], [0.6, -0.8]])


NUMBERS = np.array([[0, 127, 128, 200, 256, -1, -128, -129, 40_000, 70_000, -40_000, 2**31 - 1]], "i4")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_a_cast_to_a_narrow_integer_wraps(dtype):
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    body = f"a = Cast <to = {to}> (x)\n b = Cast <to = {to}> (stored)\n c = CastLike (x, like)"
    outputs = ", ".join(f"{dtype}[N, 12] {name}" for name in "abc")
    text = f"(int32[N, 12] x) => ({outputs}) {{ {body} }}"
    model = parsed(text, 15, stored=NUMBERS, like=np.zeros(1, dtype))
    for found in run_model(model, {"x": NUMBERS}).values():
        np.testing.assert_array_equal(found, NUMBERS.astype(dtype))


def test_a_cast_wraps_on_the_device(device):
    model = parsed("(int32[N, 12] x) => (int8[N, 12] y) { y = Cast <to = 3> (x) }")
    np.testing.assert_array_equal(run_model(model, {"x": NUMBERS}, device)["y"], NUMBERS.astype("i1"))


@pytest.mark.parametrize(
    ("declared", "first", "kernel", "shape"),
    [
        ("N, C, H, W", "Identity", (4, 3, 2, 2), (3, 224, 224)),
        ("N, C, H, W", "Identity", (4, 1, 2, 2), (1, 224, 224)),
        ("N, C, 6, 6", "Identity", (4, 5, 2, 2), (5, 6, 6)),
        ("N, 6, 6, C", "Transpose <perm = [0, 3, 1, 2]>", (4, 3, 2, 2), (6, 6, 3)),
        ("N, C, 9", "Identity", (4, 2, 3), (2, 9)),
    ],
)
def test_the_first_convolution_decides_free_channels(tmp_path, declared, first, kernel, shape):
    body = f"t = {first} (x)\n c = Conv (t, w)\n p = GlobalMaxPool (c)\n y = Flatten (p)"
    path = saved(
        tmp_path / "m.onnx", parsed(f"(float[{declared}] x) => (float[N, 4] y) {{ {body} }}", w=kernel)
    )
    assert [each.shape for each in load(path, device="numpy").loaded.schema.features.values()] == [shape]
    assert_matches(path, draw(2, *(min(n, 9) for n in shape)))


def test_free_channels_that_no_convolution_decides_are_three(tmp_path):
    body = "p = ReduceMax <axes = [2, 3]> (x)\n y = Flatten (p)"
    path = saved(tmp_path / "m.onnx", parsed(f"(float[N, C, H, W] x) => (float[N, C] y) {{ {body} }}"))
    [feature] = load(path, device="numpy").loaded.schema.features.values()
    assert feature.shape == (3, 224, 224)


def attending(batch, attributes="", mask=""):
    body = f"y = Attention <q_num_heads = 2, kv_num_heads = 2 {attributes}> (x, x, x {mask})"
    text = f"(float[{batch}, 5, 8] x) => (float[{batch}, 5, 8] y) {{ {body} }}"
    return parsed(text, 23, **({"m": np.r_[[[-np.inf] * 5], np.zeros((4, 5))]} if mask else {}))


def test_attention_is_fused_and_runs_at_any_batch(tmp_path):
    model = attending(1, ", is_causal = 1, scale = 0.3")
    [y] = apply_graph(read_graph(model), [Permuted.plain(placeholder("x", (3, 5, 8)))], {})
    assert any(map(is_attention, topological([y.tensor])))
    assert_matches(saved(tmp_path / "m.onnx", model), draw(3, 5, 8))


def test_a_query_that_sees_nothing_has_a_gradient():
    x = placeholder("x", (1, 5, 8))
    [y] = apply_graph(read_graph(attending("N", mask=", m")), [Permuted.plain(x)], {})
    [slope] = grad((y.tensor * constant(draw(1, 5, 8, seed=1))).sum(), [x])
    found = evaluate({"y": y.tensor, "slope": slope}, {"x": draw(1, 5, 8)})
    assert not found["y"][0, 0].any()
    assert np.isfinite(found["slope"]).all()
    assert found["slope"].any()
