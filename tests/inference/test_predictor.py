import numpy as np
import pytest

from cltrain.engine import jit
from cltrain.engine.compiler.precision import only_rounded
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.tracing import with_precision
from cltrain.experiment.config import parse_experiment
from cltrain.experiment.pipeline import put_weights
from cltrain.inference.predictor import Predictor
from cltrain.training.plan import plan_run

CONFIG = """\
data: {source: {random: {shape: [6, 8], classes: 3, samples: 8}}, validation: 0, transforms: []}
model:
  - multi_head_attention: {num_heads: 2, key_dim: 4}
  - global_avg_pool
  - dense: $outputs
"""


@pytest.mark.parametrize(("amp", "half"), [("bf16", "bfloat16"), ("fp16", "float16")])
def test_weights_that_are_rounded_once_give_the_same_bits(device, amp, half):
    pipeline = plan_run(parse_experiment(CONFIG)).pipeline
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(size=x.shape).astype(np.float32) / 2
        for name, x in pipeline.network.initial_weights(0).items()
    }
    samples = random.normal(size=(4, 6, 8)).astype(np.float32)
    state = device.state()
    put_weights(state, weights)
    state["samples"] = samples
    jit(lambda t: pipeline.predict(pipeline.weights_in(t), {"input": t["samples"]}), state, amp)()

    predictor = Predictor(device, pipeline, weights, 4, amp)
    np.testing.assert_array_equal(predictor({"input": samples})["output"], state["output"])
    halves = {name for name, x in predictor.state.tensors.items() if x.dtype == half}
    assert halves == {f"weights/{name}" for name in weights if name.endswith("kernel")}


def test_an_array_that_is_also_read_exactly_stays_float32():
    x, tied, plain, returned = (placeholder(name, (8, 8)) for name in ("x", "tied", "plain", "returned"))
    graph = {"y": (x * 2) @ tied @ plain.mT @ returned + tied, "copy": returned.mT}
    assert only_rounded(with_precision(graph, "bf16")) == {"plain": "bfloat16"}
