"""Every gradient rule against finite differences, in float64 on the reference."""

import numpy as np
import pytest

from cltrain import engine as e
from cltrain.engine.graph import gradients, primitives
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.composites import cross_entropy, gelu, tanh_gelu
from cltrain.engine.graph.dtypes import FLOATS
from cltrain.engine.graph.ops import roundable
from cltrain.engine.graph.spatial import Window, fold, windows
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.reference.interpreter import INTERPRETED, evaluate
from cltrain.errors import ShapeError

UNEVEN = ((1, 0), (2, 1))
WINDOW = Window((2, 3), strides=(2, 1), padding=UNEVEN, dilation=(1, 2))
ROWS = np.array([[2, 0], [2, 9]])  # A repeat, and an index that is clamped.


def positive(x):
    return x * x + 0.5


def kernel_gradient(x, y):
    kernel = placeholder("unread", (3, 2, 2, 6))
    return e.grad((e.conv2d(x, kernel, (2, 1), UNEVEN, groups=2) * y).sum(), [kernel])[0]


# name: (function, the shapes of its arguments...)
CASES = {
    "neg": (lambda x: -x, (3, 5)),
    "abs": (abs, (3, 5)),
    "exp": (e.exp, (3, 5)),
    "log": (lambda x: e.log(positive(x)), (3, 5)),
    "log1p": (lambda x: e.log1p(positive(x)), (3, 5)),
    "sqrt": (lambda x: e.sqrt(positive(x)), (3, 5)),
    "tanh": (e.tanh, (3, 5)),
    "erf": (e.erf, (3, 5)),
    "sin": (e.sin, (3, 5)),
    "cos": (e.cos, (3, 5)),
    "floor": (lambda x: x * e.floor(3 * x), (3, 5)),
    "add, broadcast both ways": (lambda a, b: a + b, (3, 1, 5), (2, 1)),
    "sub": (lambda a, b: a - b, (3, 5), (5,)),
    "mul by a scalar": (lambda a, b: a * b, (3, 5), ()),
    "div": (lambda a, b: a / positive(b), (3, 5), (3, 1)),
    "pow": (lambda a, b: positive(a) ** b, (3, 5), (3, 5)),
    "pow of negative bases": (lambda x: x**3, (3, 5)),
    "pow of a number": (lambda x: 2.0**x, (7,)),
    "maximum": (e.maximum, (3, 5), (5,)),
    "minimum": (e.minimum, (3, 5), (5,)),
    "where": (lambda a, b: e.where(a > b, a * 2, b), (3, 5), (5,)),
    "cast through integers": (lambda x: x * (3 * x).astype("int32"), (3, 5)),
    "roundable": (roundable, (3,)),
    "one tensor read many times": (lambda x: x * e.tanh(x) + x[0] * x.sum(), (3, 5)),
    "reshape": (lambda x: x.reshape(5, -1), (3, 5, 2)),
    "permute": (lambda x: x.permute(1, 2, 0), (2, 3, 5)),
    "slice": (lambda x: x[1:, None, ::2, -1], (3, 7, 2)),
    "slice backwards": (lambda x: x[::-1, 5:0:-3], (3, 7)),
    "slice of one, with a step": (lambda x: x[1::5, 2::-4], (3, 7)),
    "pad": (lambda x: e.pad(x, [(1, 2), (0, 1, 2)], 3.0), (3, 5)),
    "concat": (lambda a, b: e.concat([a, b, a], -1), (3, 2), (3, 5)),
    "sum": (lambda x: x.sum([0, 2]), (2, 3, 5)),
    "mean": (lambda x: x.mean(1, keepdims=True), (2, 3, 5)),
    "max": (lambda x: x.max([0, 2]), (2, 3, 5)),
    "min": (lambda x: x.min(-1), (3, 5)),
    "moments": (lambda x: e.concat(e.moments(x, [0, 2]), 0), (2, 3, 5)),
    "gather": (lambda x: e.gather(x, ROWS), (4, 3)),
    "gather on an inner axis": (lambda x: e.gather(x, ROWS, 1), (2, 4, 3)),
    "scatter": (lambda x: e.scatter_add(x, ROWS, 4), (2, 2, 3)),
    "matmul": (lambda a, b: a @ b, (3, 5), (5, 2)),
    "matmul of a vector": (lambda a, b: a @ b, (5,), (3, 5, 2)),
    "matmul, batches broadcast": (lambda a, b: a @ b, (2, 1, 3, 5), (3, 5, 2)),
    "windows": (lambda x: windows(x, WINDOW), (2, 5, 7, 3)),
    "fold": (lambda taps: fold(taps, WINDOW, (2, 5, 7, 3)), (2, 3, 6, 6, 3)),
    "conv": (e.conv2d, (2, 5, 7, 3), (3, 3, 3, 2)),
    "conv with every option": (
        lambda x, w: e.conv2d(x, w, (2, 3), UNEVEN, (2, 1), 2),
        (2, 7, 6, 4),
        (3, 2, 2, 6),
    ),
    "depthwise conv": (lambda x, w: e.conv2d(x, w, (2, 1), UNEVEN, groups=3), (2, 5, 7, 3), (3, 2, 1, 6)),
    "transposed conv": (
        lambda x, w: e.conv2d_transpose(x, w, (2, 3), UNEVEN, (2, 1), 2, (1, 2)),
        (2, 3, 4, 4),
        (3, 2, 3, 4),
    ),
    "a conv's kernel gradient": (kernel_gradient, (2, 6, 5, 4), (2, 3, 7, 6)),
    "relu": (e.relu, (3, 5)),
    "attention": (attention, (2, 3, 2, 4), (2, 5, 2, 4), (2, 5, 2, 3)),
    "gelu": (gelu, (3, 5)),
    "tanh_gelu": (tanh_gelu, (3, 5)),
    "cross_entropy": (lambda x: cross_entropy(x, 200 * e.iota(2)), (2, 256)),
    "sigmoid": (e.sigmoid, (3, 5)),
    "softmax": (lambda x: e.softmax(x, 0), (3, 5)),
    "log_softmax": (e.log_softmax, (3, 5)),
    "standardize": (lambda x: e.standardize(x, (0, 2), 0.1), (3, 2, 5)),
    "clip": (lambda x: e.clip(x, -0.5, 0.7), (3, 5)),
    "resize": (lambda x: e.resize(e.resize(x, (6, 4), "bilinear"), (5, 7), "bilinear"), (2, 3, 2, 2)),
    "max_pool": (lambda x: e.max_pool(x, (2, 2), (2, 2)), (2, 5, 7, 3)),
    "max_pool, overlapping": (lambda x: e.max_pool(x, (3, 3), (2, 1), UNEVEN), (2, 5, 7, 3)),
    "max_pool of over 256 taps": (lambda x: e.max_pool(x, (17, 19), (1, 1)), (2, 17, 19, 8)),
    "avg_pool": (lambda x: e.avg_pool(x, (3, 3), (2, 1), UNEVEN), (2, 5, 7, 3)),
    "avg_pool, counting padding": (lambda x: e.avg_pool(x, (3, 3), (2, 1), UNEVEN, True), (2, 5, 7, 3)),
    "batch_norm of images": (lambda *a: e.batch_norm(*a, 1e-2)[0], (2, 3, 5, 4), (4,), (4,)),
    "batch_norm of rows": (lambda *a: e.batch_norm(*a, 1e-5)[0], (7, 3), (3,), (3,)),
}
# Where the gradient is a convention, or finite differences cannot see it: (function, x, gradient of its sum)
CONVENTIONS = {
    "stop_gradient": (lambda x: x * e.stop_gradient(x), [2, -3], [2, -3]),
    "16-bit rounding": (lambda x: x.astype("bfloat16").astype("float32") * 3, [1.001, 2], [3, 3]),
    "relu at zero": (e.relu, [-1, 0, 1], [0, 0, 1]),
    "abs at zero": (abs, [-1, 0, 1], [-1, 0, 1]),
    "maximum at a tie": (lambda x: e.maximum(x, 1.0), [0, 1, 2], [0, 0.5, 1]),
    "minimum at a tie": (lambda x: e.minimum(x, 1.0), [0, 1, 2], [1, 0.5, 0]),
    "max at a tie": (lambda x: x.max(), [2, 1, 2], [0.5, 0, 0.5]),
    "max_pool at a tie": (
        lambda x: e.max_pool(x.reshape(1, 2, 2, 1), (2, 2), (2, 2)),
        [0, 3, 3, 3],
        [0, 1, 0, 0],
    ),
    "zero to the power zero": (lambda x: x**0, [0, 2], [0, 0]),
    "powers of zero": (lambda x: 0.0**x, [1, 2], [0, 0]),
    "saturated sigmoid": (e.sigmoid, [-1e4, 1e4], [0, 0]),
    "saturated log_softmax": (lambda x: e.log_softmax(x)[0], [-1e4, 1e4], [1, -1]),
    "batch_norm's statistics": (
        lambda x: sum(e.batch_norm(x[:, None], x[:1], x[:1], 0.1)[1:]),
        [1, 3],
        [0, 0],
    ),
}
# These never give a float, or read none.
NOT_DIFFERENTIABLE = primitives.LEAVES | {"is_finite", "less", "less_equal", "equal"}
NOT_DIFFERENTIABLE |= {"floordiv", "mod", "and", "or", "xor", "not", "shift_right"}


def trace(function, *shapes):
    arguments = [placeholder(str(position), shape) for position, shape in enumerate(shapes)]
    return function(*arguments), arguments


def in_float64(tensor, arrays):
    return evaluate({"result": tensor}, arrays, float_type=np.float64)["result"]


@pytest.mark.parametrize("name", CASES)
def test_gradient_matches_finite_differences(name):
    rng = np.random.default_rng(0)
    result, arguments = trace(*CASES[name])
    # Random weights, since a plain sum has no gradient through a softmax or a norm.
    loss = (result * placeholder("weights", result.shape)).sum()
    arrays = {x.attrs["name"]: rng.normal(size=x.shape) for x in arguments}
    arrays["weights"] = rng.normal(size=result.shape)
    step = 1e-6
    for x, gradient in zip(arguments, e.grad(loss, arguments), strict=True):
        key, direction = x.attrs["name"], rng.normal(size=x.shape)
        above, below = (in_float64(loss, arrays | {key: arrays[key] + s * direction}) for s in (step, -step))
        slope = (above - below) / (2 * step)
        assert gradient.shape == x.shape
        assert abs(slope) > 1e-4
        assert (in_float64(gradient, arrays) * direction).sum() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("name", CONVENTIONS)
def test_gradient_convention(name):
    function, values, expected = CONVENTIONS[name]
    result, [x] = trace(function, (len(values),))
    [gradient] = e.grad(result.sum(), [x])
    np.testing.assert_allclose(evaluate({"g": gradient}, {"0": np.float32(values)})["g"], expected)


@pytest.fixture(scope="module")
def covered():
    """The float nodes of all cases that a gradient reaches: not those inside a composite with a rule."""
    results = [trace(*case)[0] for case in CASES.values()]
    results += [trace(function, (len(x),))[0] for function, x, _ in CONVENTIONS.values()]

    def sources(node):
        has_rule = node.op == "composite" and node.attrs["name"] in gradients.COMPOSITE_RULES
        return node.inputs[1:] if has_rule else node.inputs

    return [node for node in topological(results, sources) if node.dtype in FLOATS]


@pytest.mark.parametrize("primitive", sorted(primitives.PRIMITIVES))
def test_primitive_has_a_reference_a_rule_and_a_case(primitive, covered):
    assert primitive in INTERPRETED
    if primitive not in NOT_DIFFERENTIABLE:
        assert primitive in {*gradients.RULES, *gradients.FLAT, "composite"}
        assert primitive in {node.op for node in covered}


def test_no_rule_or_reference_is_without_its_primitive():
    assert {*gradients.RULES, *gradients.FLAT, *INTERPRETED} <= primitives.PRIMITIVES


def test_every_composite_rule_has_a_case(covered):
    # tests/catalogue/test_sequences.py compares the gradients of `scan` with PyTorch's.
    assert set(gradients.COMPOSITE_RULES) - {"scan"} <= {
        node.attrs["name"] for node in covered if node.op == "composite"
    }


def test_unused_tensor_gets_zeros():
    x, unused = placeholder("x", (2,)), placeholder("unused", (3,))
    assert in_float64(e.grad(x.sum(), [unused])[0], {}).tolist() == [0, 0, 0]


def test_gradient_of_an_intermediate_and_of_its_source():
    x = placeholder("x", ())
    y = 3 * x
    assert [in_float64(g, {"x": np.array(2.0)}) for g in e.grad(y * y, [y, x])] == [12, 36]


def test_graph_deeper_than_the_recursion_limit():
    y = x = placeholder("x", ())
    for _ in range(3000):
        y = y + x
    assert in_float64(e.grad(y, [x])[0], {"x": np.array(1.0)}) == 3001


@pytest.mark.parametrize("value", [placeholder("x", (2,)), placeholder("x", (), "int32")])
def test_grad_refuses_all_but_one_float(value):
    with pytest.raises(ShapeError, match="needs one float"):
        e.grad(value, [value])
