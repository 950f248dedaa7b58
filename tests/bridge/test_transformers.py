"""Tiny models of `transformers`, unchanged but for dropout."""

import pytest

from cltrain.engine.graph.traversal import topological
from tests.bridge.eager import Pair, torch

pytest.importorskip("transformers")
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_a_step_matches_and_attention_stays_whole(name, padded):
    from tests.benchmarks.bridge import language_model

    torch.manual_seed(0)
    model, (x, _), loss_fn = language_model(name, width=16, depth=1, length=6, batch=2, words=20)
    if not padded:
        del x["attention_mask"]
    step = Pair(model, loss_fn).check(x, steps=2).step
    composites = [node.attrs for node in topological(step.program._graph.values()) if node.op == "composite"]
    assert [each["causal"] for each in composites if each["name"] == "attention"] == [name != "bert"]
