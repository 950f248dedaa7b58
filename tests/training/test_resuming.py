import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.cli import main
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.opencl.tuned import from_entries
from cltrain.engine.reference.device import NumpyDevice
from cltrain.errors import InputError, RunError
from cltrain.experiment.config import load_experiment
from cltrain.training import loop, saver
from cltrain.training.listener import Listener
from tests.photos import class_folders, photo
from tests.tiny import fit, resume, tiny, write_tiny
from tests.training.runs import InterruptAt, arrays, assert_same_run, contents, fit_meddling

CONFIG = Path("tiny.yaml")
OVERFITS = ("train.epochs=12", "model.0.units=64", "optimizer.lr=0.03")
EVERY_FEATURE = (
    *OVERFITS,
    "train={epochs: 30, accumulate: 2, ema: 0.5, clip_norm: 0.5, early_stopping: 4}",
    "scheduler={plateau: {patience: 0, factor: 0.8, cooldown: 1}}",
    "optimizer.groups={dense_2: {lr: 0.1}}",
    "model.1.trainable={from_epoch: 3}",
)


@pytest.fixture(autouse=True)
def _with_a_config(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    caplog.set_level(logging.INFO, "cltrain")
    write_tiny(tmp_path)


def stopped(step, *overrides):
    return fit(tiny(*overrides), None, overrides, InterruptAt(step)).run


def unbroken(*overrides):
    return cltrain.fit(CONFIG, overrides, out="unbroken").run


@pytest.mark.parametrize(
    ("overrides", "stop"),
    [
        *((["scheduler={cosine: 1}", "train.epochs=4"], stop) for stop in (7, 10, 20)),
        (["data.stream=true", "data.validation=0"], 8),
        *(((*EVERY_FEATURE, "amp=fp16"), stop) for stop in (3, 4, 9)),
        (EVERY_FEATURE, 5),
    ],
)
def test_an_interrupted_run_goes_on_to_the_same_bits(overrides, stop):
    run = stopped(stop, *overrides)
    assert arrays(run / "last.h5")["step"] == stop
    assert resume(CONFIG).run == run
    assert_same_run(run, unbroken(*overrides))


def test_more_epochs(caplog):
    run = cltrain.fit(CONFIG, ["train.epochs=2"]).run
    assert cltrain.fit(CONFIG, ["train.epochs=4"], resume=True).epochs == 4
    assert "train.epochs was 2, and is now 4, so the schedule stretches" in caplog.text
    assert_same_run(run, unbroken("train.epochs=4"))


@pytest.mark.parametrize("overrides", [OVERFITS, ("train.epochs=12", "train.monitor=loss")])
def test_an_epoch_that_max_steps_cut_short_leaves_no_trace(overrides):
    for steps in (3, 7, 9, 10, 14, 22, "null"):
        run = resume(CONFIG, None, [*overrides, f"train.max_steps={steps}"]).run
    assert_same_run(run, unbroken(*overrides))


def test_the_best_whole_epoch_comes_back_when_the_part_that_beat_it_goes_on():
    run = cltrain.fit(CONFIG, ["train.monitor=loss", "train.max_steps=14", "model.3=relu"]).run
    assert arrays(run / "best.h5")["step"] == 14
    resume(CONFIG, None, ["train.max_steps=null"], InterruptAt(15))
    assert arrays(run / "best.h5")["step"] == 10


def test_a_finished_run_stays_as_it_is(capsys):
    run = cltrain.fit(CONFIG).run
    assert main(["fit", "tiny.yaml", "--resume"]) == 0
    assert "is finished. To train on, raise train.epochs" in capsys.readouterr().out
    assert_same_run(run, unbroken())


def test_the_newest_run_of_the_name_is_taken():
    stopped(2)
    newest = stopped(3, "seed=1")
    stopped(4, "name=tiny-big")
    assert resume(CONFIG).run == newest


@pytest.mark.parametrize("out", [None, Path("new")])
def test_with_no_run_it_says_so_and_starts_one(caplog, out):
    assert resume(CONFIG, out).steps == 15
    assert "starts afresh" in caplog.text


def test_a_folder_that_is_no_run_is_left_alone():
    Path("config.yaml").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        resume(CONFIG, Path())
    assert Path("config.yaml").read_text() == "mine"


@pytest.mark.parametrize("lost", [["last.h5"], ["last.h5", "best.h5"], ["config.yaml", "metrics.csv"]])
def test_what_is_left_of_a_run_is_enough(lost):
    run = stopped(12, "seed=3")
    for name in lost:
        (run / name).unlink()
    assert_same_run(resume(CONFIG, run).run, unbroken("seed=3"))


def test_a_run_resumes_from_its_own_edited_config():
    run = stopped(7, "train.epochs=2")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("epochs: 2", "epochs: 4"))
    assert_same_run(resume(config, run).run, unbroken("train.epochs=4"))


def test_keys_that_the_config_omits_keep_the_run_s_values():
    """As if the defaults had been these when the run began."""
    plain = CONFIG.read_text()
    spelled = (
        plain.replace("  batch_size: 16\n", "  batch_size: 10\n  shuffle: false\n")
        .replace("{lr: 0.01}", "{lr: 0.01, weight_decay: 0.3}")
        .replace("epochs: 3", "epochs: 3\n  clip_norm: 0.2\n  ema: 0.9")
    )
    CONFIG.write_text(spelled + "seed: 4\nscheduler: cosine\nloss: {cross_entropy: {label_smoothing: 0.1}}\n")
    expected, run = unbroken(), fit(load_experiment(CONFIG), listener=InterruptAt(11)).run
    CONFIG.write_text(plain.replace("  batch_size: 16\n", "") + "loss: cross_entropy\n")
    resume(CONFIG, run)
    assert_same_run(run, expected)
    assert (run / "config.yaml").read_text() == (expected / "config.yaml").read_text()


def samples(path="data.npz", count=100, spoil=0.0, classes=3):
    x = np.random.default_rng(0).normal(size=(count, 6)).astype("float32")
    x[0, 0] += spoil
    np.savez(path, x=x, y=np.arange(count) % classes)
    return f"data.source={{arrays: {path}}}"


def test_earlier_overrides_keep_their_folder_and_may_complete_the_config(tmp_path, monkeypatch):
    CONFIG.write_text("device: numpy\nmodel: [dense: 3]")
    run = cltrain.fit(CONFIG, [samples(), "train.epochs=1"]).run.absolute()
    assert resume(CONFIG, None, ["train.epochs=2"]).epochs == 2
    monkeypatch.chdir(run)
    assert resume(tmp_path / CONFIG, run, ["train.epochs=3"]).epochs == 3


def test_data_may_move():
    run = stopped(7, samples())
    shutil.move("data.npz", "moved.npz")
    resume(CONFIG, None, ["data.source.path=moved.npz"])
    assert_same_run(run, unbroken(samples()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.0.units=9", r"model\[0\].dense.units was 8, and is now 9"),
        ("model.2=relu", r"model\[2\] was silu, and is now relu"),
        ("model=[dense: 3]", r"model\[0\]"),
        ("seed=1", "seed was 0, and is now 1"),
        ("data.batch_size=8", "data.batch_size was 16, and is now 8"),
        ("data.source.samples=101", "samples was 100, and is now 101"),
        ("optimizer=sgd", "optimizer was {adamw"),
        ("optimizer.amsgrad=true", "(?s)amsgrad was false.*largest_square"),
        ("train.ema=0.9", "train.ema was not set"),
        ("train.monitor=loss", "train.monitor was val_loss"),
        ("train.epochs=1", "taken 7 steps"),
    ],
)
def test_a_changed_run_is_refused_and_left_alone(change, message):
    run = stopped(7)
    before = contents(run)
    with pytest.raises(InputError, match=message):
        resume(CONFIG, None, [change])
    assert contents(run) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spoil": 1e-3}, "split still has [28]0 samples, but other values"),
        ({"count": 110}, "train split had 80 samples, and now has 90"),
        ({"classes": 4}, r"classes\[3\] was not set, and is now 3"),
    ],
)
def test_changed_data_is_refused(change, message):
    stopped(7, samples())
    samples(**change)
    with pytest.raises(InputError, match=message):
        resume(CONFIG)


@pytest.mark.parametrize(("before", "after"), [("off", "fp16"), ("fp16", "bf16")])
def test_the_rate_and_the_precision_may_change(caplog, before, after):
    run = stopped(7, f"amp={before}")
    assert resume(CONFIG, None, ["optimizer.lr=0.5", f"amp={after}"]).amp == after
    assert arrays(run / "last.h5")["learning_rate"] == 0.5
    assert "optimizer.adamw.lr was 0.01, and is now 0.5" in caplog.text


@pytest.mark.parametrize(
    ("before", "name", "amp"), [("auto", None, "off"), ("off", None, "bf16"), ("auto", "another", "bf16")]
)
def test_auto_keeps_a_run_in_float32_on_its_own_device(monkeypatch, before, name, amp):
    """A new release, or a trial that ends otherwise, may find bf16 faster there."""
    stopped(7, f"amp={before}")
    monkeypatch.setattr(NumpyDevice, "fastest_amp", lambda self: "bf16")
    monkeypatch.setattr(NumpyDevice, "name", name or NumpyDevice.name)
    assert resume(CONFIG, None, ["amp=auto"]).amp == amp


@pytest.mark.parametrize("name", ["last.h5", "best.h5"])
def test_a_damaged_checkpoint_is_named(name):
    run = stopped(7)
    (run / name).write_bytes((run / name).read_bytes()[:-100])
    with pytest.raises(InputError, match=f"(?s){name}: .*move it out"):
        resume(CONFIG)
    (run / name).unlink()
    assert resume(CONFIG).steps == 15
    assert (run / name).exists()


@pytest.mark.parametrize("edited", ["train/red/0.png", "val/red/0.png"])
def test_images_are_the_same_if_their_files_are(cli, image_cache, monkeypatch, edited):
    for split in ("train", "val"):
        class_folders(Path("d", split), count=2)
    cli.fit("{image_folder: d}", "train.epochs=1")
    shutil.rmtree(image_cache)
    monkeypatch.setattr("cltrain.data.images.decode._resized", lambda image, *_: image.point(lambda x: x + 1))
    assert cli.json("fit", "tiny.yaml", "--resume", "--out", "run", "train.epochs=2")["epochs"] == 2
    photo(Path("d", edited))
    assert (
        "other values" in cli("fit", "tiny.yaml", "--resume", "--out", "run", "train.epochs=3", status=2).err
    )


def test_half_a_step_is_not_saved(monkeypatch):
    class Fails(Listener):
        def epoch_done(self, run):
            program = self.training._program

            def torn():
                program()
                raise RunError("the data's disk is gone")

            self.training._program = torn

    monkeypatch.setattr(saver, "SHORTEST_PAUSE", 1000)
    with pytest.raises(RunError, match="disk is gone"):
        fit_meddling(tiny(), Path("run"), Fails())
    assert arrays(Path("run/last.h5"))["step"] == 5


def test_another_device(device_choice, caplog):
    stopped(7)
    result = resume(CONFIG, None, [f"device={device_choice}", "amp=off"])
    assert result.metrics == pytest.approx(cltrain.fit(CONFIG).metrics, abs=1e-4)
    assert ("rounding differs" in caplog.text) == (device_choice != "numpy")


def test_a_run_keeps_its_schedules_when_the_tuning_changes(device, device_choice, monkeypatch):
    if device.kind == "numpy":
        pytest.skip("NumPy has no schedules")
    problems = {}

    def planned(graph, target, tuned, *_):
        plan = make_plan(graph, target, tuned)
        problems.update(plan.problems)
        return plan

    monkeypatch.setattr("cltrain.engine.opencl.state.fitting_plan", planned)
    monkeypatch.setattr("cltrain.training.fit.open_device", lambda _: device)

    def schedules(run):
        return read_checkpoint(run / "last.h5").training.record.kernels.schedules

    wide = "model.0.units=320"  # Smaller products have only one schedule on a CPU.
    run = stopped(7, wide)
    first = schedules(run)
    key, problem = next((key, each) for key, each in problems.items() if len(each.candidates()) > 1)
    used = from_entries(first)[key]
    monkeypatch.setattr(device, "tuned", {key: next(each for each in problem.candidates() if each != used)})
    assert schedules(resume(CONFIG).run) == first != schedules(stopped(1, wide))
