"""What Windows does differently, imitated."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cltrain import files
from cltrain.errors import RunError
from cltrain.training.interrupts import StopRequest
from tests.tiny import write_tiny


def test_a_run_survives_a_legacy_console_and_names_the_encoding_of_every_file(tmp_path):
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    arguments = ["fit", write_tiny(tmp_path), "--out", tmp_path / "données 猫"]
    done = subprocess.run(
        [sys.executable, *strict, "-m", "cltrain", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert "données \\u732b" in done.stdout.decode("cp1252")
    assert b"'encoding' argument" not in done.stderr


@pytest.mark.parametrize(("refusals", "kept"), [(2, b"new"), (99, b"old")])
def test_a_file_that_another_program_has_open(tmp_path, monkeypatch, refusals, kept):
    path, replace, attempts = tmp_path / "last.h5", Path.replace, []
    path.write_bytes(b"old")

    def busy(source, target):
        attempts.append(target)
        if len(attempts) <= refusals:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", busy)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)
    try:
        with files.replacing(path) as file:
            file.write(b"new")
    except RunError as error:
        assert kept == b"old" and "Access is denied" in str(error)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [kept]


def test_ctrl_break_asks_to_stop(monkeypatch):
    if not hasattr(signal, "SIGBREAK"):
        monkeypatch.setattr(signal, "SIGBREAK", signal.SIGWINCH, raising=False)
    with StopRequest() as stop:
        signal.raise_signal(signal.SIGBREAK)
    assert stop.signal == signal.SIGBREAK
