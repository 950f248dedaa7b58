"""A checkpoint of the first format must load, predict and resume in every later version."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import FORMAT_VERSION
from cltrain.cli import main

FOLDER = Path(__file__).parent / "format_1"


def images():
    return (np.arange(2 * 28 * 28) ** 2 % 251).astype("uint8").reshape(2, 28, 28, 1)


def expected(key):
    return json.loads((FOLDER / "expected.json").read_text())[key]


@pytest.fixture
def run(tmp_path):
    shutil.copyfile(FOLDER / "last.h5", tmp_path / "last.h5")
    return tmp_path


def test_it_predicts(run):
    with h5py.File(run / "last.h5") as file:
        assert (file.attrs["format_version"], file["training/state/step"][()]) == (1, 15)
    outputs = cltrain.load(run / "last.h5", device="numpy").predict(images())
    np.testing.assert_allclose(outputs, expected("outputs"), atol=1e-4)


def test_it_resumes(run, caplog):
    caplog.set_level("INFO", "cltrain")
    result = cltrain.fit(FOLDER / "config.yaml", out=run, resume=True)
    assert "after step 15" in caplog.text
    assert (result.steps, result.epochs) == (20, 2)
    assert result.metrics == pytest.approx(expected("metrics"), abs=4e-3)


@pytest.mark.parametrize("command", ["eval", "fit"])
def test_a_newer_format_is_refused_with_advice(run, capsys, command):
    with h5py.File(run / "last.h5", "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    resuming = [str(FOLDER / "config.yaml"), "--resume", "--out"] if command == "fit" else []
    assert main([command, *resuming, str(run)]) == 2
    assert "Upgrade cltrain" in capsys.readouterr().err
