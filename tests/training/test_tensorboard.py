"""The events are read back by TensorBoard itself."""

import csv
import shutil
import sys
from pathlib import Path

import pytest

from tests.tiny import write_tiny

FIT = ("fit", "tiny.yaml", "--out", "run")


@pytest.fixture(autouse=True)
def _with_a_config(cli):
    write_tiny(".")


@pytest.fixture
def reader():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return lambda **options: EventAccumulator("run/tensorboard", **options)


def assert_logged_as_in_the_csv(events, epochs):
    rows = list(csv.DictReader(Path("run/metrics.csv").read_text().splitlines()))
    assert set(events.Reload().Tags()["scalars"]) == {"lr", "loss", "accuracy", "val_loss", "val_accuracy"}
    for name in events.Tags()["scalars"]:
        assert [each.step for each in events.Scalars(name)] == list(range(1, epochs + 1))
        assert [x.value for x in events.Scalars(name)] == pytest.approx([float(row[name]) for row in rows])


def test_resuming_logs_each_epoch_once(cli, reader):
    cli(*FIT, "train.tensorboard=true", "train.epochs=2")
    shutil.copytree("run", "earlier")
    watching = reader()
    assert_logged_as_in_the_csv(watching, 2)
    cli(*FIT, "--resume", "train.epochs=4")
    assert_logged_as_in_the_csv(watching, 4)
    assert_logged_as_in_the_csv(reader(purge_orphaned_data=False), 4)
    for name in ("last.h5", "best.h5"):  # As after a kill that came between a log and a save.
        shutil.copy(Path("earlier", name), "run")
    cli(*FIT, "--resume", "train.epochs=3", "optimizer.lr=0.1")
    assert_logged_as_in_the_csv(reader(), 3)
    assert_logged_as_in_the_csv(watching, 3)


def test_it_can_be_switched_on_afterwards(cli, reader):
    cli(*FIT)
    assert not Path("run/tensorboard").exists()
    cli(*FIT, "--resume", "train.tensorboard=true")
    assert_logged_as_in_the_csv(reader(), 3)


def test_an_epoch_whose_log_was_cut_short_is_logged_again(cli, reader):
    cli(*FIT, "train.tensorboard=true")
    [file] = Path("run/tensorboard").iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    cli(*FIT, "--resume")
    assert_logged_as_in_the_csv(reader(purge_orphaned_data=False), 3)


def test_a_failure_to_log_is_one_warning(cli):
    cli(*FIT, "train.epochs=1")
    Path("run/tensorboard").touch()
    assert cli(*FIT, "--resume", "train.tensorboard=true", "train.epochs=3").err.count("cannot write") == 1
    assert "epoch 3/3" in cli.out


def test_without_the_extra_nothing_starts(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert "pip install tensorboardX" in cli(*FIT, "train.tensorboard=true", status=2).err
    assert not Path("run").exists()
