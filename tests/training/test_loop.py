import csv
import errno
import signal

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.errors import InputError, RunError
from cltrain.experiment.config import load_experiment
from cltrain.training import loop, saver
from cltrain.training.listener import Listener
from tests.tiny import fit, tiny, write_tiny
from tests.training.runs import InterruptAt, arrays, fit_meddling

# Labels are noise, so validation gets worse once the model has begun to learn them by heart.
OVERFITS = ("train.epochs=12", "model.0.units=64", "optimizer.lr=0.03")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class After(Listener):
    def __init__(self, epoch, action):
        self.epoch, self.action = epoch, action

    def epoch_done(self, run):
        if len(run.record.history) == self.epoch:
            self.action(self)


def rows(run):
    with (run / "metrics.csv").open() as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def test_a_run_folder():
    result = fit(tiny())
    names = sorted(file.name for file in result.run.iterdir())
    assert (result.run.as_posix(), names) == (
        "runs/tiny-1",
        ["best.h5", "config.yaml", "last.h5", "metrics.csv"],
    )
    assert (result.epochs, result.steps) == (3, 15)
    assert list(result.metrics) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert rows(result.run)[2] == {"epoch": 3, "step": 15, "lr": 0.01, **result.metrics}


def test_a_run_s_config_repeats_it_bit_for_bit_and_another_seed_does_not():
    first = fit(tiny()).run
    again, other = (fit(load_experiment(first / "config.yaml", [f"seed={n}"])).run for n in (0, 1))
    np.testing.assert_equal(arrays(again / "last.h5"), arrays(first / "last.h5"))
    assert rows(again) == rows(first) != rows(other)


def test_each_epoch_is_reshuffled():
    orders = []

    class Orders(Listener):
        def epoch_done(self, run):
            orders.append(tuple(self.training.step.state["data/train/order"]))

    fit_meddling(tiny(), None, Orders())
    assert len(set(orders)) == 3


def test_runs_are_numbered_and_never_overwritten(tmp_path):
    for name in ("tiny-7", "tiny-big-9"):
        (tmp_path / "runs" / name).mkdir(parents=True)
    run = fit(tiny()).run
    assert run.name == "tiny-8"
    before = {file: file.read_bytes() for file in run.iterdir()}
    for taken in (run, run / "best.h5"):
        with pytest.raises(InputError, match="Choose another"):
            fit(tiny("seed=1"), out=taken)
    assert {file: file.read_bytes() for file in run.iterdir()} == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.monitor=val_acuracy"], "Did you mean 'val_accuracy'"),
        (["train.monitor=val_loss", "data.validation=0"], "needs validation samples"),
        (["optimizer.groups={head: {lr: 1}}"], "matches no trainable layer"),
        (["model.4.units=2"], "a score for each class"),
    ],
)
def test_a_run_that_cannot_start_leaves_nothing(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        fit(tiny(*overrides))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("pause", [0, 1000])
@pytest.mark.parametrize("device_copy_bytes", [0, 2**20])
def test_best_holds_the_best_epoch_and_last_the_last(monkeypatch, pause, device_copy_bytes):
    monkeypatch.setattr(saver, "SHORTEST_PAUSE", pause)
    monkeypatch.setattr(saver, "LONGEST_PAUSE", pause)
    monkeypatch.setattr(saver, "DEVICE_COPY_BYTES", device_copy_bytes)
    result = fit(tiny(*OVERFITS))
    losses = [row["val_loss"] for row in rows(result.run)]
    assert result.best_epoch == np.argmin(losses) + 1 < 12
    assert cltrain.load(result.run, device="numpy").evaluate()["loss"] == min(losses)
    assert cltrain.load(result.run / "last.h5", device="numpy").evaluate()["loss"] == losses[-1]
    stopped_there = fit(tiny(*OVERFITS, f"train.max_steps={5 * result.best_epoch}")).run
    np.testing.assert_equal(arrays(result.run / "best.h5"), arrays(stopped_there / "last.h5"))
    assert read_checkpoint(result.run / "last.h5").training.record.best_score == min(losses)


@pytest.mark.parametrize(("pause", "saved"), [(0, True), (1000, False)])
def test_saves_during_a_run_are_limited_by_time(monkeypatch, pause, saved):
    monkeypatch.setattr(saver, "SHORTEST_PAUSE", pause)
    steps = []
    monkeypatch.setattr(saver, "write_checkpoint", lambda _, new: steps.append(new.training.arrays["step"]))
    fit(tiny("train.monitor=loss"))
    assert (5 in steps, steps[-1]) == (saved, 15)


@pytest.mark.parametrize(
    ("override", "column", "best"),
    [("train.monitor=val_accuracy", "val_accuracy", np.argmax), ("data.validation=0", "loss", np.argmin)],
)
def test_the_monitor_has_a_direction(override, column, best):
    result = fit(tiny(*OVERFITS, override))
    assert result.best_epoch == best([row[column] for row in rows(result.run)]) + 1


@pytest.mark.parametrize("monitor", ["val_loss", "val_accuracy"])
def test_early_stopping_waits_for_its_patience_after_the_best_epoch(monitor):
    result = fit(tiny(*OVERFITS, "train.epochs=40", "train.early_stopping=3", f"train.monitor={monitor}"))
    assert (result.stopped_early, result.epochs) == (True, result.best_epoch + 3)
    assert arrays(result.run / "last.h5")["step"] == 5 * result.epochs
    assert not fit(tiny("train.early_stopping=1", "train.monitor=loss")).stopped_early


def test_a_gain_below_min_delta_does_not_count():
    result = fit(tiny(*OVERFITS, "train.monitor=loss", "train.early_stopping={patience: 2, min_delta: 9}"))
    assert (result.stopped_early, result.epochs) == (True, 3)


def test_plateau_cuts_the_rate_after_the_warm_up_when_the_monitor_stalls():
    # A threshold that no epoch meets.
    plateau = "scheduler={plateau: {patience: 1, factor: 0.5, threshold: 0.99, warmup_epochs: 2}}"
    rates = [row["lr"] for row in rows(fit(tiny("train.epochs=8", plateau)).run)]
    assert rates == pytest.approx([0.005, 0.01, 0.01, 0.01, 0.01, 0.005, 0.005, 0.0025])


def test_the_average_is_what_is_validated_and_saved():
    plain, averaged = (fit(tiny(f"train.ema={ema}")) for ema in ("false", 0.9))
    assert averaged.metrics["loss"] == plain.metrics["loss"]
    assert averaged.metrics["val_loss"] != plain.metrics["val_loss"]
    assert (
        cltrain.load(averaged.run / "last.h5", device="numpy").evaluate()["loss"]
        == averaged.metrics["val_loss"]
    )
    kept, trained = arrays(averaged.run / "last.h5"), arrays(plain.run / "last.h5")
    np.testing.assert_equal(kept["unaveraged/dense_1/kernel"], trained["dense_1/kernel"])


def test_a_layer_thaws_at_the_start_of_its_epoch():
    thaw = "model.1.trainable={from_epoch: 2}"
    for name in ("batch_norm_1/gamma", "batch_norm_1/moving_variance"):
        before, after = (
            arrays(fit(tiny(thaw, f"train.max_steps={n}")).run / "last.h5")[name] for n in (5, 6)
        )
        assert (before == 1).all()
        assert (after != 1).all()


def test_max_steps_leaves_the_schedule_alone():
    whole, cut = (fit(tiny("scheduler=cosine", f"train.max_steps={n}")).run for n in (99, 7))
    assert [row["step"] for row in rows(whole)] == [5, 10, 15]
    assert [row["step"] for row in rows(cut)] == [5, 7]
    assert rows(cut)[0] == rows(whole)[0]


def test_one_validation_sample_and_one_sample_over():
    result = fit(tiny("data.source.samples=34", "data.validation=0.01", "data.batch_size=32"))
    assert result.steps == 3
    assert result.metrics["val_accuracy"] in (0, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_after_the_step_and_saves_it(monkeypatch, number):
    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    handler = signal.getsignal(number)
    result = fit(tiny(), listener=InterruptAt(7, number))
    assert (result.signal, result.steps, result.epochs) == (number, 7, 1)
    assert (arrays(result.run / "last.h5")["step"], arrays(result.run / "best.h5")["step"]) == (7, 5)
    assert signal.getsignal(number) is handler


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has none")
@pytest.mark.parametrize(
    ("handler", "steps"), [(lambda *_: None, 5), (signal.SIG_IGN, 15)], ids=["", "nohup"]
)
def test_a_closed_terminal_saves_the_run(handler, steps):
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        result = fit(tiny(), listener=After(1, lambda _: [signal.raise_signal(signal.SIGHUP) for _ in "12"]))
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert arrays(result.run / "last.h5")["step"] == steps


def test_from_python_ctrl_c_saves_and_then_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    monkeypatch.setattr("cltrain.report.reporter.Reporter", lambda: InterruptAt(2))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        cltrain.fit(write_tiny(tmp_path), out="run")
    signal.signal(signal.SIGINT, previous)
    assert read_checkpoint(cltrain.load("run").loaded.path).training.arrays["step"] == 2


@pytest.mark.parametrize(
    ("spoiled", "pause"), [("weights/dense_2/bias", 1000), ("optimizer/square/dense_2/bias", 0)]
)
def test_divergence_names_the_step_and_keeps_the_good_checkpoints(tmp_path, monkeypatch, spoiled, pause):
    monkeypatch.setattr(saver, "SHORTEST_PAUSE", pause)
    # An infinite mean square leaves the loss finite: only the look at the snapshot finds it.
    spoil = After(1, lambda it: it.training.step.state.update({spoiled: np.full(3, np.inf)}))
    with pytest.raises(RunError, match=r"(?s)at step \d+.*lower optimizer\.lr.*best\.h5"):
        fit_meddling(tiny("train.monitor=loss", "train.epochs=2"), tmp_path / "run", spoil)
    for name in ("best.h5", "last.h5"):
        kept = arrays(tmp_path / "run" / name)
        assert kept["step"] == 5
        assert all(np.isfinite(array).all() for array in kept.values())


def test_a_full_disk_is_reported_and_harms_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "SHORTEST_PAUSE", 0)
    writes = []

    def fsync(_):
        writes.append(1)
        if len(writes) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(RunError, match="No space left"):
        fit(tiny(), tmp_path / "run")
    assert arrays(tmp_path / "run" / "last.h5")["step"] == 5
    assert len(list((tmp_path / "run").iterdir())) == 4


def test_a_best_epoch_that_could_not_be_written_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "SHORTEST_PAUSE", 0)
    faults = [OSError(errno.ENOSPC, "No space left on device")]

    def fsync(_):
        if faults and (tmp_path / "run" / "config.yaml").exists():
            raise faults.pop()

    monkeypatch.setattr("os.fsync", fsync)
    result = fit(tiny("train.epochs=1"), tmp_path / "run")
    assert not faults
    assert arrays(result.run / "best.h5")["step"] == 5


def test_it_learns():
    result = fit(
        tiny("data.source=fashion_mnist_sample", "model=[flatten, dense: 10]", "data.batch_size=128")
    )
    assert cltrain.load(result.run, device="numpy").evaluate()["accuracy"] > 0.75


@pytest.mark.parametrize(("amp", "tolerance"), [("off", 1e-4), ("fp16", 1e-2)])
def test_a_run_on_the_device_matches_numpy(device_choice, amp, tolerance):
    reference, result = (fit(tiny(f"amp={amp}", f"device={on}")) for on in ("numpy", device_choice))
    assert result.best_epoch == reference.best_epoch
    for file in ("best.h5", "last.h5"):
        expected = arrays(reference.run / file)
        for name, array in arrays(result.run / file).items():
            np.testing.assert_allclose(array, expected[name], tolerance, tolerance, err_msg=name)
    assert result.metrics["val_loss"] == pytest.approx(reference.metrics["val_loss"], abs=tolerance)
