"""Several ranks against one, and against each other."""

import subprocess

import numpy as np
import pytest

from cltrain.checkpoint.format import read_checkpoint
from cltrain.engine.devices import list_devices
from tests.tiny import fit
from tests.training.ranks.cases import CASES, experiment
from tests.training.ranks.processes import environment, under_mpiexec
from tests.training.runs import arrays

EXACT = [case for case in CASES if case not in ("fp16", "batch norm")]


def train_cases(folder, count, devices, cases):
    command = under_mpiexec(count, "tests.training.ranks.cases", folder, devices, *cases)
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def trained(request, mpi, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    train_cases(folder, request.param, "numpy", CASES)
    return folder, request.param


def assert_like_one_rank(folder, case, alone, tolerance=1e-5, weights_only=False):
    fit(experiment(case), alone)
    for name in ("last.h5", "best.h5"):
        found, expected = (read_checkpoint(each / name) for each in (folder / case, alone))
        for key, weight in expected.weights.items():
            np.testing.assert_allclose(found.weights[key], weight, rtol=0, atol=tolerance, err_msg=key)
        for got, wanted in zip(found.training.record.history, expected.training.record.history, strict=True):
            assert (got.step, got.lr) == (wanted.step, wanted.lr)
            assert weights_only or got.metrics == pytest.approx(wanted.metrics, rel=tolerance, abs=tolerance)


def assert_same_bits(folder, case, count):
    lead, *others = (np.load(folder / f"{case}-{rank}.npz") for rank in range(count))
    for other in others:
        assert [name for name in lead if lead[name].tobytes() != other[name].tobytes()] == []
    return bool(lead["drift"])


@pytest.mark.parametrize("case", EXACT)
def test_ranks_match_one_rank(trained, case, tmp_path):
    assert_like_one_rank(trained[0], case, tmp_path)


def test_ranks_hold_the_same_bits_without_copying(trained):
    assert not any(assert_same_bits(trained[0], case, trained[1]) for case in CASES)


def test_early_stopping_has_ended_that_run(trained):
    assert len(read_checkpoint(trained[0] / "stopped early" / "last.h5").training.record.history) < 9


def test_fp16_skips_the_same_steps(trained, tmp_path):
    assert_like_one_rank(trained[0], "fp16", tmp_path, 2e-3, weights_only=True)
    found, expected = arrays(trained[0] / "fp16" / "last.h5"), arrays(tmp_path / "last.h5")
    assert 0 < found["optimizer/updates"] == expected["optimizer/updates"] < expected["step"]
    assert found["loss_scale/value"] == expected["loss_scale/value"]


def test_batch_norm_keeps_the_statistics_of_all_ranks(trained, tmp_path):
    fit(experiment("batch norm"), tmp_path)
    found, expected = arrays(trained[0] / "batch norm" / "last.h5"), arrays(tmp_path / "last.h5")
    mean, variance = "batch_norm_1/moving_mean", "batch_norm_1/moving_variance"
    np.testing.assert_allclose(found[mean], expected[mean], atol=1e-6)
    np.testing.assert_allclose(found[variance], expected[variance], rtol=0.1)


@pytest.mark.slow
def test_on_a_device(mpi, device_choice, tmp_path):
    cases = ["accumulated", "pairs"]
    train_cases(tmp_path, 3, device_choice, cases)
    for case in cases:
        assert_like_one_rank(tmp_path, case, tmp_path / f"{case} alone")
        assert not assert_same_bits(tmp_path, case, 3)


@pytest.mark.slow
def test_devices_that_round_differently_end_alike(mpi, device_choice, tmp_path):
    working = [str(each.index) for each in list_devices() if each.fault is None][:2]
    train_cases(tmp_path, 3, ",".join(["numpy", *working]), ["odd batch"])
    assert_like_one_rank(tmp_path, "odd batch", tmp_path / "alone")
    assert assert_same_bits(tmp_path, "odd batch", 3)
