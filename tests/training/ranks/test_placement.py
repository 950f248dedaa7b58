"""What needs no second process."""

import os
import sys
from types import SimpleNamespace

import pytest

from cltrain.cli import main
from cltrain.data.feeding.ranks import Ranks
from cltrain.errors import InputError
from cltrain.training.ranks import environment
from tests.tiny import prepare_step, tiny, write_tiny


@pytest.mark.parametrize(
    ("cores_by_rank", "threads"),
    [
        ([range(16)] * 4, 4),
        ([range(4), range(4, 8)], 4),
        ([range(8), range(8), range(8, 16)], 4),
        ([[0]] * 3, 1),
    ],
)
def test_ranks_split_the_cores_that_they_share(monkeypatch, cores_by_rank, threads):
    monkeypatch.setattr(os, "environ", {"LP_NUM_THREADS": "7"})
    environment.share_cores(list(map(frozenset, cores_by_rank)), 0)
    assert os.environ == dict.fromkeys(environment.THREAD_COUNTS, str(threads)) | {"LP_NUM_THREADS": "7"}


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("auto", [0, 1, 0]), ("gpu", [0, 1, 0]), (1, [1, 1, 1]), ("cpu", [3, 3, 3]), ("numpy", ["numpy"] * 3)],
)
def test_gpus_are_dealt_out_by_local_rank(monkeypatch, choice, expected):
    kinds = [("gpu", "NVIDIA"), ("gpu", "NVIDIA"), ("gpu", "rusticl"), ("cpu", "Intel"), ("cpu", "PoCL")]
    devices = [
        SimpleNamespace(index=index, kind=kind, driver=driver, name="", fault=None)
        for index, (kind, driver) in enumerate(kinds)
    ]
    monkeypatch.setattr("cltrain.engine.devices.list_devices", lambda: devices)
    assert [environment.device_by_rank(choice, rank) for rank in range(3)] == expected


def test_a_batch_script_is_no_rank_until_srun_makes_it_one(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert environment.launched_count() == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert environment.launched_count() == 8


def test_without_the_extra_one_device_trains_and_two_ask_for_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    fit = ["fit", str(write_tiny(tmp_path)), "--out", str(tmp_path / "run"), "--devices"]
    assert main([*fit, "numpy,numpy"]) == 2
    assert "pip install mpi4py mpich" in capsys.readouterr().err
    assert main([*fit, "numpy"]) == 0


def test_auto_is_float32_unless_every_device_gains(monkeypatch):
    monkeypatch.setattr("cltrain.engine.reference.device.NumpyDevice.fastest_amp", lambda self: "bf16")
    ranks = Ranks(0, 2)
    assert prepare_step(tiny(), ranks=ranks).amp == "bf16"
    ranks.from_all = lambda amp: [amp, "off"]
    assert prepare_step(tiny(), ranks=ranks).amp == "off"


def test_batch_norm_needs_samples_on_each_rank(caplog):
    prepare_step(tiny(), ranks=Ranks(0, 2))
    prepare_step(tiny("model.1.trainable=false"), ranks=Ranks(0, 16))
    assert not caplog.text
    prepare_step(tiny(), ranks=Ranks(0, 4))
    assert "4 of 16: its statistics are noisy" in caplog.text
    with pytest.raises(InputError, match="cannot normalise one"):
        prepare_step(tiny(), ranks=Ranks(0, 16))


@pytest.mark.parametrize("accumulate", [1, 4])
def test_a_small_model_is_summed_once_a_step(accumulate):
    ranks, sums = Ranks(0, 2), []
    ranks.add_up = sums.append
    prepare_step(tiny(f"train.accumulate={accumulate}"), ranks=ranks).compile()()
    assert len(sums) == 1
