import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

import cltrain
from cltrain import files
from cltrain.errors import RunError
from cltrain.training import loop, saver
from cltrain.training.listener import Listener
from tests.tiny import fit, resume, tiny, write_tiny
from tests.training.runs import InterruptAt, arrays, assert_same_run, contents, fit_meddling

CONFIG, RUN = Path("tiny.yaml"), Path("run")
FALLING = "train.monitor=loss"


@pytest.fixture(autouse=True)
def _with_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    write_tiny(tmp_path)


@pytest.fixture
def saved_steps(monkeypatch):
    steps = []

    def write(path, checkpoint):
        if path.name == "last.h5":
            steps.append(checkpoint.training.arrays["step"])

    monkeypatch.setattr(saver, "write_checkpoint", write)
    return steps


def test_checkpoint_every(monkeypatch, saved_steps):
    monkeypatch.setattr(saver, "SHORTEST_PAUSE", 1000)
    fit(tiny("train.checkpoint_every=2"))
    assert saved_steps == [2, 4, 6, 8, 10, 12, 14, 15]


def test_a_long_epoch_is_saved_every_two_minutes(monkeypatch, saved_steps):
    class HalfAMinuteAStep(Listener):
        now = 0

        def progressed(self, run, metrics):
            self.training._saver._wait()
            self.now += 30

        def monotonic(self):
            return self.now

    clock = HalfAMinuteAStep()
    monkeypatch.setattr(saver, "time", clock)
    fit_meddling(tiny("data.batch_size=8", "train.epochs=1"), RUN, clock)
    assert saved_steps[:3] == [4, 8, 10]


def test_an_interrupt_does_not_wait_for_validation():
    result = fit(tiny(), RUN, listener=InterruptAt(5))
    assert (result.steps, result.epochs) == (5, 0)


@pytest.mark.parametrize("refused", ["fsync", "open"])
@pytest.mark.parametrize("in_mid_run", [False, True])
def test_a_full_disk_or_a_read_only_folder_harms_nothing(monkeypatch, refused, in_mid_run):
    fit(tiny(), RUN, listener=InterruptAt(7))
    before, open_file = contents(RUN), Path.open

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def read_only(path, mode="r", *rest, **options):
        if "r" not in mode:
            raise OSError(errno.EACCES, "Permission denied")
        return open_file(path, mode, *rest, **options)

    with monkeypatch.context() as patch:

        class Breaks(Listener):
            def started(self, run):
                patch.setattr(*((os, "fsync", full) if refused == "fsync" else (Path, "open", read_only)))

        if not in_mid_run:
            Breaks().started(None)
        with pytest.raises(RunError, match=r"cannot write .*(No space|Permission)"):
            resume(CONFIG, RUN, (), Breaks())
    assert all(contents(RUN)[name] == before[name] for name in ("best.h5", "last.h5", "config.yaml"))
    assert_same_run(resume(CONFIG, RUN).run, fit(tiny()).run)


def test_a_checkpoint_that_is_open_in_a_viewer():
    fit(tiny(), RUN, listener=InterruptAt(7))
    with h5py.File(RUN / "last.h5") as viewed:
        resume(CONFIG, RUN)
        assert viewed["training/state/step"][()] == 7
    assert_same_run(resume(CONFIG, RUN).run, fit(tiny()).run)


def test_files_that_windows_keeps_for_a_viewer(monkeypatch, caplog):
    fit(tiny(FALLING), RUN, [FALLING], InterruptAt(7))
    for file in RUN.iterdir():
        os.utime(file, (0, 0))
    replace = Path.replace

    def busy(source, target):
        if target.name in ("best.h5", "last.h5"):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", busy)
        patch.setattr(files, "_PAUSES", ())
        resume(CONFIG, RUN, (), InterruptAt(12))
    assert "last.new.h5 stands in" in caplog.text
    assert (arrays(RUN / "last.h5")["step"], arrays(RUN / "last.new.h5")["step"]) == (7, 12)
    assert arrays(cltrain.load(RUN, device="numpy").loaded.path)["step"] == 10
    assert_same_run(resume(CONFIG, RUN).run, fit(tiny(FALLING)).run)


def test_metrics_that_a_spreadsheet_keeps_catch_up(monkeypatch, caplog):
    open_file = Path.open

    def busy(path, *rest, **options):
        if path.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return open_file(path, *rest, **options)

    class Viewed(Listener):
        def epoch_done(self, run):
            monkeypatch.setattr(Path, "open", busy if len(run.record.history) == 1 else open_file)

    assert_same_run(fit(tiny(), RUN, listener=Viewed()).run, fit(tiny()).run)
    assert "close it there" in caplog.text


STUCK_DISK = """\
import sys, time
import cltrain.cli, cltrain.training.saver as saver
saver.SHORTEST_PAUSE = 1000
saver.write_checkpoint = lambda *_: (print("saving", flush=True), time.sleep(1000))
sys.exit(cltrain.cli.main(["fit", "tiny.yaml", "train.epochs=9999", "--out", "my run"]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_second_ctrl_c_leaves_at_once():
    environment = os.environ | {"PYTHONPATH": str(Path(cltrain.__file__).parents[1])}
    command = [sys.executable, "-c", STUCK_DISK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            for awaited in ("epoch", "saving"):
                next(line for line in process.stdout if line.startswith(awaited))
                process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert "cltrain fit tiny.yaml --out 'my run' --resume" in process.stdout.read()
