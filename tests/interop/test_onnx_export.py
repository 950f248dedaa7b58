import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from cltrain import engine as e
from cltrain.engine.graph.primitives import MARKERS, PRIMITIVES
from cltrain.engine.graph.spatial import Window, windows
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment
from cltrain.interop.onnx.exporter import to_onnx
from cltrain.interop.onnx.exporter.evaluator import run_onnx
from cltrain.interop.onnx.exporter.operators import PRIMITIVE_RULES
from cltrain.nn.layer import Layer
from tests.catalogue.test_layers import EVERY_CASE, network_for
from tests.nn.networks import build_network, forward, random_weights, samples

CONFIGS = Path(__file__).parents[2] / "configs"
SHAPE = (9, 8, 4)
KERNEL = e.constant(samples(3, 2, 4, 4))


def ints(x):
    return (x * 5).astype("int32")


def convolved(x):
    """A tensor that ONNX holds channels-first."""
    return e.conv2d(x, KERNEL, padding=((1, 1), (0, 1)))


EXPRESSIONS = {
    "unary": lambda x: e.erf(-x) + e.sin(x) * e.cos(x) - e.tanh(x) / e.exp(x) + e.floor(x),
    "logs": lambda x: e.log(abs(x) + 1) + e.log1p(e.sqrt(abs(x))) + abs(x) ** 1.5 + (2 - x),
    "choices": lambda x: e.where((x < 0) ^ (x >= 1) | ~e.is_finite(1 / e.floor(x)), e.maximum(x, 0.5), 3),
    "booleans": lambda x: e.where(x > 0, x > 1, x < -1) & e.equal(e.minimum(x, 2), x),
    "integers": lambda x: ints(x) // 3 + ints(x) % 4 + (ints(x) >> 1) + (~ints(x) & 6),
    "reductions": lambda x: sum(e.moments(convolved(x), (1, 3))) + x.max((1, 3)) + x.min(1).sum(-1),
    "argmax": lambda x: e.one_hot(e.argmax(x, 2), 8),
    "softmax": lambda x: e.softmax(convolved(x), 1) + e.log_softmax(convolved(x)) + e.sigmoid(x),
    "views": lambda x: convolved(x).permute(0, 3, 1, 2)[:, ::-1, 1:7:2, None, -2],
    "pad": lambda x: e.pad(x, [(0, 0), (1, 2, 2), (0, 1), (0, 0)], 7),
    "concat": lambda x: e.concat([convolved(x), x, e.full((*x.shape[:3], 2), 1)], -1),
    "broadcast": lambda x: x[:, :1, :, :1].broadcast_to(x.shape),
    "learned token": lambda x: e.concat([KERNEL[:1, :1].broadcast_to((x.shape[0], 1, 4, 4)), x[:, :, :4]], 1),
    "attention": lambda x: e.softmax(x @ x.mT) @ x @ KERNEL[0, 0],
    "gather": lambda x: e.gather(KERNEL[0, 0], ints(x)) + e.gather(x, np.array([3, 9, 0, 0]), 3)[..., None],
    "scatter": lambda x: e.scatter_add(x.permute(1, 0, 2, 3), np.arange(9) % 4, 3).permute(1, 0, 2, 3),
    "batch positions": lambda x: e.gather(x, e.iota(x.shape[0])),
    "windows": lambda x: windows(x, Window((2, 3), (2, 1), ((1, 0), (0, 0)), (1, 2))),
    "transposed": lambda x: e.conv2d_transpose(x, KERNEL, (2, 3), ((1, 0), (0, 1)), output_padding=(1, 2)),
    "counted padding": lambda x: e.avg_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)), count_padding=True),
    "no batch": lambda x: x * e.stop_gradient(KERNEL.sum((0, 1, 2))),
}


def function_to_onnx(function, weights, shape):
    return to_onnx(lambda held, given: function(held, given["input"]), weights, {"input": (shape, "float32")})


def inference(network):
    return lambda weights, x: {"output": forward(network, weights, x)[0]}


def network_to_onnx(network, weights):
    return function_to_onnx(inference(network), weights, network.inputs["input"].shape)


def assert_exports(function, weights, shape, draw=samples):
    model = function_to_onnx(function, weights, shape)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    held = {name: placeholder(name, value.shape) for name, value in weights.items()}
    for batch in (1, 7):
        x = draw(batch, *shape)
        expected = evaluate(function(held, placeholder("x", x.shape)), {"x": x, **weights})["output"]
        (found,) = session.run(None, {"input": x})
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=1e-4)
    checked = run_onnx(model, {"input": x})["output"]  # What export's own check computes.
    np.testing.assert_allclose(checked.astype(float), found.astype(float), rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name):
    assert_exports(lambda weights, x: {"output": EXPRESSIONS[name](x)}, {}, SHAPE)


@pytest.mark.parametrize("layer", EVERY_CASE)
def test_layers(layer):
    network = network_for(layer)
    assert_exports(
        inference(network), random_weights(network), network.inputs["input"].shape, EVERY_CASE[layer].draw
    )


def test_every_layer_is_among_them():
    ours = {name for name, layer in Layer.registered().items() if layer.__module__.startswith("cltrain.")}
    # These need a file or a source's own input, and are exported in the tests of those.
    ours -= {"onnx", "pretrained", "predict_boxes", "forecaster", "masking", "lstm", "gru"}
    assert ours <= {re.match(r"\w+", case)[0] for case in EVERY_CASE}


@pytest.mark.parametrize("name", ["cnn", "mobilenet_v2", "unet", "bench/awkward", "bench/resnet18"])
def test_shipped_models_keep_their_layout_between_convolutions(name):
    experiment = load_experiment(CONFIGS / f"{name}.yaml")
    network = build_network(experiment, getattr(experiment.data.source, "shape", (28, 28, 1)), 10)
    weights = {name: np.ones(weight.shape, "f4") for name, weight in network.weights.items()}
    model = network_to_onnx(network, weights)
    operators = [node.op_type for node in model.graph.node]
    assert operators.count("Transpose") <= 2
    assert "Expand" not in operators


def test_only_the_primitives_of_gradients_have_no_rule():
    leaves = {"input", "constant", "full"}
    assert PRIMITIVES - MARKERS - leaves - set(PRIMITIVE_RULES) == {"fold", "conv_kernel_gradient"}


@pytest.mark.parametrize("function", [lambda x: x - x.mean(0), lambda x: x[1:], lambda x: x[::-1]])
def test_what_depends_on_the_batch_size_is_refused(function):
    with pytest.raises(InputError, match="depends on the batch size"):
        function_to_onnx(lambda weights, x: {"output": function(x)}, {}, (3,))
