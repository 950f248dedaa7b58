"""Ranks as users start them, stop them and lose them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from tests.training.listings import write_listings
from tests.training.ranks.cases import CONFIG
from tests.training.ranks.processes import alive_with, environment, under_mpiexec, wait_until
from tests.training.runs import arrays, assert_same_run, contents

pytestmark = pytest.mark.usefixtures("mpi")
CLTRAIN = [sys.executable, "-m", "cltrain"]
FIT = ["fit", "ranks.yaml", "--out", "run"]
TWO = ["--devices", "numpy,numpy"]


@pytest.fixture(autouse=True)
def _with_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A launcher that is killed leaves a folder there.
    Path("ranks.yaml").write_text(CONFIG.replace("epochs: 2", "epochs: 3"))  # Of 4 steps.


def run(command, **variables):
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=300)


def with_mishap(count, rank, what, step, *more):
    return run(under_mpiexec(count, "tests.training.ranks.mishap", rank, what, step, *FIT, *more))


def assert_like_an_unbroken_run(*overrides):
    cltrain.fit("ranks.yaml", overrides, out="unbroken")
    found, expected = (read_checkpoint(Path(each) / "last.h5") for each in ("run", "unbroken"))
    for name, weight in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], weight, rtol=0, atol=1e-5)
    for got, wanted in zip(found.training.record.history, expected.training.record.history, strict=True):
        assert got.metrics == pytest.approx(wanted.metrics, rel=1e-5, abs=1e-5)


def test_devices_starts_ranks_outside_an_activated_environment_and_one_speaks():
    done = run([*CLTRAIN, *FIT, *TWO, "--json"], PATH="/usr/bin:/bin")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ranks"] == 2
    assert done.stderr.count("epoch 1/3") == done.stderr.count("2 ranks: 2 on NumPy") == 1
    assert "batches of 16" in done.stderr
    assert sorted(contents(Path("run"))) == [
        "best.h5",
        "config.yaml",
        "last.h5",
        "metrics.csv",
        "report.html",
    ]
    assert_like_an_unbroken_run()


@pytest.mark.slow
def test_a_killed_rank_stops_all_and_one_process_resumes_in_mid_epoch():
    done = with_mishap(2, 1, "kill", 9, "train.checkpoint_every=1")
    assert done.returncode not in (0, 2)
    assert arrays(Path("run/last.h5"))["step"] in (7, 8)
    cltrain.fit("ranks.yaml", out="run", resume=True)
    assert_like_an_unbroken_run()


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_all_and_more_ranks_resume_without_the_folder():
    done = with_mishap(2, 1, "term", 6)
    assert done.returncode == 143 and done.stdout.count("Interrupted after 6 steps") == 1
    done = with_mishap(3, 1, "elsewhere", 0, "--resume")
    assert done.returncode == 0 and "ranks was 2, and is now 3" in done.stderr
    assert not contents(Path("elsewhere"))
    assert_like_an_unbroken_run()


@pytest.mark.slow
def test_as_many_ranks_resume_to_the_same_bits():
    assert run([*CLTRAIN, *FIT[:-1], "unbroken", *TWO]).returncode == 0
    assert with_mishap(2, 0, "term", 7).returncode == 143
    assert run([*CLTRAIN, *FIT, *TWO, "--resume"]).returncode == 0
    assert_same_run(Path("run"), Path("unbroken"))


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["train.accumulate=2", "data.stream=true"]], ids=" ".join)
def test_several_inputs_and_targets_with_gaps_train_as_in_one_process_and_resume_exactly(more, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(Path("cache").absolute()))
    write_listings("ranks.yaml")
    done = run([*CLTRAIN, *FIT[:-1], "both", *TWO, *more])
    assert done.returncode == 0, done.stderr
    assert with_mishap(2, 1, "term", 4 if more else 8, *more).returncode == 143
    assert arrays(Path("run/last.h5"))["step"] == (4 if more else 8)
    assert run([*CLTRAIN, *FIT, *TWO, "--resume"]).returncode == 0
    assert_same_run(Path("run"), Path("both"))
    assert_like_an_unbroken_run(*more)


@pytest.mark.parametrize("rank", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_failure_is_told_once_and_the_best_epoch_is_saved(rank):
    done = with_mishap(2, rank, "fail", 6)
    assert done.returncode == 1
    assert done.stderr.count("the device fell off the bus.") == 1 and "Traceback" not in done.stderr
    assert ("rank 1 on " in done.stderr) == (rank == 1)
    assert arrays(Path("run/best.h5"))["step"] == 4
    assert not list(Path("run").glob(".*"))


@pytest.mark.slow
def test_a_failure_ends_ranks_that_are_too_busy_to_hear_of_it():
    done = with_mishap(2, 1, "unheard", 2)
    assert done.returncode != 0 and "the device fell off the bus." in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        (["train.epoch=1"], 2, "unknown option 'epoch'"),
        (["data.batch_size=1"], 2, "2 ranks cannot share 1"),
        (["optimizer.lr=1e30"], 1, "training stopped"),
    ],
)
def test_what_all_ranks_find_is_said_once(more, status, message):
    done = run([*CLTRAIN, *FIT, *TWO, *more])
    assert done.returncode == status
    assert done.stderr.count(message) == 1, done.stderr


@pytest.mark.slow
def test_debug_looks_for_the_first_bad_value_in_every_share():
    x = np.ones((32, 4, 4, 3), np.float32)
    x[31] = 3e38  # In the last rank's share.
    np.savez("data.npz", x=x, y=np.arange(32) % 3)
    data = ["data.source={arrays: data.npz}", "data.validation=0", "data.shuffle=false"]
    done = run([*CLTRAIN, *FIT, *TWO, *data, "model=[flatten, dense: 64, dense: $outputs]", "--debug"])
    assert done.returncode == 1 and "not finite are in the output of dense_1" in done.stderr, done.stderr


@pytest.mark.slow
def test_other_data_on_one_machine_is_refused():
    done = with_mishap(2, 1, "other data", 0)
    assert done.returncode == 2 and "split differs from rank 0's" in done.stderr
    assert not Path("run").exists()


@pytest.mark.slow
def test_bench():
    done = run([*CLTRAIN, "bench", "ranks.yaml", *TWO, "--json"])
    report = json.loads(done.stdout)
    assert (report["ranks"], report["batch_size"]) == (2, 16)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
@pytest.mark.parametrize("how", ["Ctrl-C", "the launcher is killed", "a rank is killed"])
def test_no_process_outlives_a_run(how, tmp_path):
    folder = tmp_path / "long"
    command = [*CLTRAIN, "fit", "ranks.yaml", "train.epochs=1000000", "--out", str(folder), *TWO]
    command += ["data.batch_size=128", "data.validation=0"]  # A line after each step, with nobody to read it.
    with Path("said").open("w") as said:
        process = subprocess.Popen(command, env=environment(), stdout=said, stderr=said, process_group=0)
    try:
        wait_until((folder / "last.h5").exists)
        writer = int((folder / ".writer").read_text().split()[1])
        if how == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(process.pid if "launcher" in how else writer, signal.SIGKILL)
        process.wait(120)
        wait_until(lambda: not alive_with(folder))
    finally:
        process.kill()
    steps, text = arrays(folder / "last.h5")["step"], Path("said").read_text()
    if how == "Ctrl-C":
        assert process.returncode == 130 and f"Interrupted after {steps:,} steps" in text
        assert "--resume --devices numpy,numpy" in text
    elif "launcher" in how:
        assert not list(folder.glob(".writer*"))  # Rank 0 has ended in order.
    else:
        assert process.returncode == 1 and "a rank died" in text


@pytest.mark.slow
def test_a_launcher_of_another_mpi_is_refused():
    done = run([*CLTRAIN, *FIT], SLURM_STEP_NUM_TASKS="2")
    assert done.returncode == 2 and "the launcher belongs to another MPI" in done.stderr
