"""Which weights Muon takes, and whole runs with it. tests/catalogue checks its arithmetic."""

import numpy as np
import pytest

from cltrain.errors import InputError
from cltrain.optim.optimizers import Optimizer
from cltrain.training.plan import plan_run
from tests.language import chats, save_language_model, write_chats
from tests.nn.networks import network_of
from tests.tiny import prepare_step, tiny

CONV = "conv2d: {filters: 4, kernel_size: 3}"
EMBEDDING = "embedding: {input_dim: 9, output_dim: 4"
ATTENTION = {f"a/{name}/kernel": 1 for name in ("query", "key", "value")} | {"a/attention_output/kernel": 2}


@pytest.mark.parametrize(
    ("layers", "shape", "expected"),
    [
        (f"{CONV}, batch_norm, flatten, dense: 5, dense: 4", (8, 8, 3), ["conv2d_1", "dense_1"]),
        (
            f"{CONV}, depthwise_conv2d: 3, conv2d_transpose: {{filters: 2, kernel_size: 2}}, {CONV}",
            (8, 8, 3),
            ["conv2d_1", "conv2d_transpose_1"],
        ),
        (
            f"{CONV}, conv2d: {{filters: 4, kernel_size: 3, groups: 4}}, flatten, dense: 4",
            (8, 8, 3),
            ["conv2d_1"],
        ),
        ("dense: 5, dense: 1, dense: 4, dense: 4", (6,), ["dense_1"]),
        ("dense: {units: 5, trainable: false}, dense: 5, dense: 4", (6,), ["dense_2"]),
        ("dense: {units: 5, trainable: false}, dense: 4, layer_norm", (6,), ["dense_2"]),
        ("ensemble: 3, dense: 5, dense: 5, ensemble_head: 2", (6,), ["dense_1", "dense_2"]),
        ("lstm: 3, dense: 5, dense: 4", (6, 2), ["lstm_1", "dense_1"]),
        (
            f"{EMBEDDING}, name: e}}, dense: 4, dense: 4, {EMBEDDING}, reverse: true, share_weights: e}}",
            (6,),
            ["dense_1", "dense_2"],
        ),
    ],
)
def test_it_takes_the_kernels_before_the_last_layer(layers, shape, expected):
    assert network_of(f"model: [{layers}]", shape).hidden_kernels() == {f"{x}/kernel": -1 for x in expected}


def test_the_heads_of_attention_are_one_matrix():
    text = "model: [multi_head_attention: {num_heads: 2, name: a}, dense: 3]"
    assert network_of(text, (5, 8)).hidden_kernels() == ATTENTION


@pytest.mark.slow
def test_under_lora_it_takes_the_adapters(tmp_path, monkeypatch, image_cache):
    monkeypatch.chdir(tmp_path)
    save_language_model("base", "llama")
    write_chats("chats.jsonl", chats(8))
    source = "data.source={corpus: {path: chats.jsonl, length: 64}}"
    network = plan_run(tiny(source, "model=[pretrained: {weights: base, lora: 2}]")).pipeline.network
    assert list(network.hidden_kernels()) == network.trainable_in(1)


def test_groups_change_whichever_optimizer_has_a_weight():
    entry = {"muon": {"lr": 0.3, "others": {"sgd": 2}, "groups": {"b": {"lr": 5}}}}
    weights = ["a/kernel", "a/bias", "b/kernel", "b/bias"]
    rules = Optimizer.parse(entry).by_weight(weights, lambda: {"a/kernel": -1, "b/kernel": 1})
    found = [(rules[name].type_name, rules[name].lr) for name in weights]
    assert found == [("muon", 0.3), ("sgd", 2), ("muon", 5), ("sgd", 5)]
    assert rules["b/kernel"].input_axes == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optimizer.others=muon"], "cannot train biases"),
        (["optimizer.others.groups={dense_2: {lr: 1}}"], "Move those of 'others' there"),
        (["model=[dense: {units: 3, trainable: false}, layer_norm]"], "Use adamw"),
    ],
)
def test_what_cannot_work(overrides, message):
    with pytest.raises(InputError, match=message):
        prepare_step(tiny("optimizer=muon", *overrides))


@pytest.mark.parametrize(
    "overrides", [[], ["data.validation={share: 0.2, refit: true}"], ["train.accumulate=2"]]
)
def test_a_first_step_is_orthogonal_in_hidden_kernels_and_adams_elsewhere(overrides):
    exact = "{lr: 0.1, weight_decay: 0, ns_steps: 20, ns_coefficients: [1.875, -1.25, 0.375], others: adam}"
    step = prepare_step(tiny(f"optimizer={{muon: {exact}}}", *overrides))
    before = {
        name: step.state[name] for name in step.state if name.endswith("kernel") and "optimizer" not in name
    }
    step.compile()()
    assert len(before) == 2 * step.plan.dataset.holdout.copies
    for name, old in before.items():
        moved = step.state[name] - old
        if "dense_1" in name:
            np.testing.assert_allclose(np.linalg.svd(moved)[1], 0.1 * (8 / 6) ** 0.5, rtol=1e-4)
        else:
            np.testing.assert_allclose(abs(moved), 1e-3, rtol=1e-2)
