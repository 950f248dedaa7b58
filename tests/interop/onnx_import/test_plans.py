"""Layout changes cancel: an imported model compiles to the same work as the built-in one."""

import pytest

from cltrain.engine import open_device
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.engine.tracing import with_precision
from cltrain.training.plan import plan_run
from cltrain.training.step import TrainingStep
from tests.benchmarks.imported import NATIVE, experiment, write_resnet18
from tests.engine.bench_plans import CPU, H100
from tests.interop.onnx_import.files import saved
from tests.interop.onnx_import.test_exporters import keras_model
from tests.nn.networks import network_of


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return NATIVE, f"[onnx: {write_resnet18(tmp_path_factory.mktemp('plans') / 'resnet18.onnx')}]"


def work(graph, target):
    plan = make_plan(graph, target)
    return [(each.flops, each.bytes_moved) for each in plan.launches], plan.scratch_bytes


def inference(model, shape):
    network = network_of(f"model: {model}", shape, outputs=1000)
    weights = {name: placeholder(name, each.shape) for name, each in network.weights.items()}
    return network.forward(weights, {"input": placeholder("x", (32, *shape))}).outputs


@pytest.mark.parametrize(
    ("amp", "target"), [pytest.param("off", CPU, marks=pytest.mark.slow), ("bf16", H100)]
)
def test_resnet18_predicts_with_the_same_launches_and_bytes(models, amp, target):
    native, imported = (
        work(with_precision(inference(model, (224, 224, 3)), amp), target) for model in models
    )
    assert imported == native


@pytest.mark.slow
def test_resnet18_trains_with_the_same_launches_and_bytes(models):
    """In fp16, where a built-in model's gradients are checked, as an imported one's always are."""
    steps = (
        TrainingStep(plan_run(experiment(model, 32, 224, "fp16")), open_device("numpy")) for model in models
    )
    native, imported = (
        work(with_precision(dict(each.function({}, each.state.tensors)), "fp16"), H100) for each in steps
    )
    assert imported == native


def test_a_channels_last_file_loses_its_transposes_and_its_pad_before_a_convolution(tmp_path):
    graph = inference(f"[onnx: {saved(tmp_path / 'm.onnx', keras_model())}]", (9, 9, 3))
    nodes = topological(graph.values())
    assert "permute" not in [node.op for node in nodes]
    assert [node.inputs[0].op for node in nodes if node.op == "conv"] == ["mul", "composite"]
