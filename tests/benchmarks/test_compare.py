"""The benchmark command keeps working. No speed is asserted."""

import json

import pytest

from tests.benchmarks import compare
from tests.benchmarks.sides import TORCH_MODES, TorchStep

QUICK = ["--device", "numpy", "--seconds", "0.01"]
MLP_BYTES = 4 * 535_818


def test_held_out_models_run_only_when_asked_for():
    def models(*words):
        return compare.parse([*words, *QUICK]).models

    held_out = ["long_text", "resnet34", "vgg", "vit"]
    assert models("--held-out") == held_out
    assert models("mlp", "--held-out") == ["mlp", *held_out]
    assert models("vit") == ["vit"]
    assert set(models()) == set(compare.CONFIGS) - set(held_out) - set(models("--transformers"))
    assert "llama_lora" in models("--transformers")


@pytest.mark.slow
def test_the_ratio_is_to_pytorchs_faster_mode(torch, capfd, tmp_path):
    out = tmp_path / "out.json"
    assert compare.main(["mlp", *QUICK, "--task", "train", "--json", "--out", str(out)]) == 0
    output = capfd.readouterr()
    assert json.loads(output.out) == json.loads(out.read_text())
    [row] = json.loads(output.out)["models"]
    times = [
        json.loads(line.partition(":")[2])["ms_per_step"]
        for line in output.err.splitlines()
        if "mlp train pytorch:" in line
    ]
    assert len(times) == 2
    assert row["ratio"] == pytest.approx(min(times) / row["cltrain"]["ms_per_step"])
    assert row["pytorch"]["batch_size"] == row["cltrain"]["batch_size"]
    assert 3 * MLP_BYTES < row["pytorch"]["device_bytes"] < 5 * MLP_BYTES  # Weights, momentum and gradients.


@pytest.mark.slow
def test_a_batch_larger_than_the_configs_data_is_not_cut(capfd):
    assert (
        compare.main(["mlp", *QUICK, "--task", "train", "--torch", "none", "--batch", "1030", "--json"]) == 0
    )
    assert json.loads(capfd.readouterr().out)["models"][0]["cltrain"]["batch_size"] == 1030


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["eager", "bf16"])
def test_lora_in_pytorch_holds_its_base_in_the_modes_precision(torch, monkeypatch, mode):
    from tests.peers.transformer_twins import TRANSFORMER_TWINS, Llama

    monkeypatch.setitem(
        TRANSFORMER_TWINS, "llama_lora", lambda: (Llama(49152, 1024, 8, 2, 1, 8, 1, 2), (1024,))
    )
    step = TorchStep("llama_lora", compare.CONFIGS["llama_lora"], "train", 1, "cpu", TORCH_MODES[mode])
    step()
    layer = step.network.layers[0].narrow
    assert layer.up[0].any()
    assert layer.linear.weight.dtype == (torch.bfloat16 if mode == "bf16" else torch.float32)


@pytest.mark.slow
def test_a_side_that_fails_is_named_and_the_other_is_still_shown(capfd):
    failure = compare.main(["mlp", *QUICK, "--task", "predict", "--torch", "graph"])
    assert failure == "failed: pytorch on mlp predict"
    row = next(line for line in capfd.readouterr().out.splitlines() if line.split()[:2] == ["mlp", "predict"])
    assert "off / -" in row


def test_a_side_that_is_late_is_dropped_and_reused_results_stay(capfd, tmp_path):
    theirs = {"device": "earlier", "ms_per_step": 1.0}
    earlier = {"model": "mlp", "task": "train", "batch_size": 128, "pytorch": theirs}
    (tmp_path / "earlier.json").write_text(json.dumps({"models": [earlier]}))
    flags = ["--task", "train", "--patience", "0", "--json", "--reuse", str(tmp_path / "earlier.json")]
    assert compare.main(["mlp", *QUICK, *flags]) == "failed: cltrain on mlp train"
    output = capfd.readouterr()
    assert "ran out of time" in output.err
    assert json.loads(output.out)["models"] == [earlier | {"cltrain": None, "ratio": None}]
