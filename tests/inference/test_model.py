import json
import os
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint, write_checkpoint
from cltrain.checkpoint.locate import find_checkpoint
from cltrain.cli import main
from cltrain.data.sources import Random
from cltrain.errors import InputError
from cltrain.experiment.dataset import load_dataset
from tests.datasets import only
from tests.tiny import write_tiny

X = np.random.default_rng(1).normal(size=(37, 6))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return cltrain.fit(write_tiny(folder), {"data.transforms": ["normalize"]}, out=folder / "run")


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copy(run.run / "best.h5", tmp_path / "copy.h5")


def load(model):
    return cltrain.load(model, device="numpy")


@pytest.mark.parametrize("amp", ["off", "bf16"])
def test_eval_says_why_its_scores_are_not_those_of_fit(tmp_path, capsys, amp):
    result = cltrain.fit(write_tiny(tmp_path), {"amp": amp, "train.epochs": 1}, out=tmp_path / "run")
    for option in {"off", amp}:
        assert main(["eval", str(result.run), "--device", "numpy", "--amp", option, "--json"]) == 0
        printed = capsys.readouterr()
        is_same = json.loads(printed.out)["metrics"]["loss"] == pytest.approx(result.best["val_loss"])
        assert is_same == (option == amp) != ("`fit` were in bf16" in printed.err)


@pytest.mark.slow
def test_a_cpu_that_chose_bf16_still_gives_evals_scores(tmp_path, capsys, monkeypatch, device, device_choice):
    monkeypatch.setattr(type(device), "amp_for", lambda self, flops: "bf16")
    overrides = {"amp": "auto", "device": device_choice, "train.epochs": 1}
    result = cltrain.fit(write_tiny(tmp_path), overrides, out=tmp_path / "run")
    assert result.amp == "bf16" and main(["eval", str(result.run), "--device", device_choice, "--json"]) == 0
    printed = capsys.readouterr()
    is_same = json.loads(printed.out)["metrics"]["loss"] == pytest.approx(result.best["val_loss"])
    assert is_same == (device.kind == "cpu") != ("`fit` were in bf16" in printed.err)


def test_the_layout_is_plain_hdf5_in_keras_s_names(copy):
    with h5py.File(copy) as file:
        assert dict(file.attrs) == {"format": "cltrain", "format_version": 2}
        assert set(file["weights/batch_norm_1"]) == {"gamma", "beta", "moving_mean", "moving_variance"}
        kernel = file["weights/dense_1/kernel"]
        assert (kernel.shape, kernel.dtype) == ((6, 8), np.float32)


def test_predict_is_the_arithmetic_that_the_file_describes(copy):
    saved = read_checkpoint(copy)
    w, (normalize,) = saved.weights, only(saved.schema.transforms)
    h = (X - normalize.mean) / normalize.std @ w["dense_1/kernel"]
    h = (h - w["batch_norm_1/moving_mean"]) / np.sqrt(w["batch_norm_1/moving_variance"] + 1e-5)
    h = h * w["batch_norm_1/gamma"] + w["batch_norm_1/beta"]
    expected = h / (1 + np.exp(-h)) @ w["dense_2/kernel"] + w["dense_2/bias"]
    model = load(copy)
    for count in (37, 1, 3, 16):
        np.testing.assert_allclose(model.predict(X[:count]), expected[:count], atol=1e-5)


def test_predictions_on_the_device_match_numpy(run, device_choice):
    on_device = cltrain.load(run, device=device_choice)
    np.testing.assert_allclose(on_device.predict(X), load(run).predict(X), atol=1e-5)


@pytest.mark.parametrize("split", ["validation", "train"])
def test_evaluation_counts_each_sample_once(run, split):
    model = load(run)
    samples = load_dataset(model.loaded.experiment).splits[split]
    logits = model.predict(only(samples.inputs)).astype(float)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(samples)), only(samples.targets)]
    expected = {"loss": losses.mean(), "accuracy": (logits.argmax(1) == only(samples.targets)).mean()}
    assert model.evaluate(split) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("split", "message"), [("test", "no test split"), ("trian", "Did you mean 'train'")])
def test_a_split_that_is_not_there(run, split, message):
    with pytest.raises(InputError, match=message):
        load(run).evaluate(split)


def test_data_that_has_none_of_the_validation_samples_is_not_scored(run, monkeypatch, caplog):
    load(run).evaluate()
    assert not caplog.records
    original = Random.load
    monkeypatch.setattr(Random, "load", lambda self, seed: original(self, seed + 1))
    with pytest.raises(InputError, match="--data"):
        load(run).evaluate()
    assert "has changed" in caplog.text


def test_a_saved_model_leaves_the_optimizer_out(run, tmp_path):
    load(run).export(tmp_path / "model.h5")
    assert read_checkpoint(tmp_path / "model.h5").training is None
    np.testing.assert_array_equal(load(tmp_path / "model.h5").predict(X), load(run).predict(X))


def test_a_checkpoint_that_is_open_in_a_viewer(copy):
    with h5py.File(copy):
        write_checkpoint(copy, replace(load(copy).loaded.checkpoint, training=None))
    assert read_checkpoint(copy).training is None


def replace_bias(value):
    def change(file):
        del file["weights/dense_2/bias"]
        file["weights/dense_2/bias"] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.attrs.modify("format_version", 3), "Upgrade cltrain"),
        (lambda file: file.attrs.pop("format"), "another program's"),
        (lambda file: file.pop("config"), "lacks the text /config"),
        (lambda file: file.pop("weights/dense_2/bias"), "dense_2/bias is missing"),
        (replace_bias(np.zeros(4, "f4")), r"should be float32 \(3,\)"),
        (replace_bias(np.full(3, np.nan, "f4")), "not finite"),
        (replace_bias(h5py.ExternalLink("other.h5", "/bias")), "is a link"),
    ],
)
def test_a_checkpoint_that_does_not_fit(copy, change, message):
    with h5py.File(copy, "r+") as file:
        change(file)
    with pytest.raises(InputError, match=message):
        load(copy)


def test_a_damaged_checkpoint(copy):
    content = copy.read_bytes()
    saved = read_checkpoint(copy)
    parts = saved.weights["dense_1/kernel"].tobytes(), str(only(saved.schema.transforms)[0].std[0]).encode()
    flipped = [
        content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in map(content.index, parts)
    ]
    for damaged in (b"", content[: len(content) // 2], *flipped):
        copy.write_bytes(damaged)
        with pytest.raises(InputError, match=r"copy\.h5: .*damaged"):
            load(copy)


def test_the_newest_run_goes_by_time_and_has_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no trained run"):
        find_checkpoint(None)
    for when, name in enumerate(["b-9/best.h5", "a-1/best.h5", "a-1/last.h5", "c-1/config.yaml"]):
        file = tmp_path / "runs" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        os.utime(file, (when, when))
    assert find_checkpoint(None).as_posix() == "runs/a-1/best.h5"


def test_the_public_bases_are_those_of_their_kinds():
    bases = ["Layer", "Loss", "Metric", "Optimizer", "Scheduler", "Source", "Transform", "Task", "Feature"]
    assert [getattr(cltrain, name).kind for name in bases] == [name.lower() for name in bases]
