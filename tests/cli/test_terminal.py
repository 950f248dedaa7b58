"""Output on a real pseudo-terminal, drawn by an emulator, and into pipes."""

import errno
import io
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyte
import pytest

import cltrain
from cltrain.cli import main
from cltrain.cli.output import wrapped
from tests.tiny import write_tiny

COLOUR = re.compile(r"\x1b\[(?:\d+;)*[349][0-8][;m]")
FIT = ["fit", "tiny.yaml", "--out", "run", "train.early_stopping=9"]  # The last makes it warn.


@pytest.fixture(autouse=True)
def _with_a_config(cli, monkeypatch):
    for name in ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PYTHONPATH", str(Path(cltrain.__file__).parents[1]))
    write_tiny(".")


def on_a_terminal(width, *commands):
    """What one process sent for these commands, and the rows that this leaves on the screen."""
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (200, width))
    script = f"from cltrain.cli import main; raise SystemExit(max(map(main, {commands})))"
    sent = b""
    # The environment is given, since readline sets COLUMNS behind Python's back.
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ, **streams) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                sent += chunk
    os.close(ours)
    assert process.returncode == 0, sent
    screen = pyte.Screen(width, 200)
    pyte.ByteStream(screen).feed(sent)
    assert not screen.cursor.hidden
    return sent.decode(), [row.rstrip() for row in screen.display if row.strip()]


def test_a_narrow_terminal_splits_no_word_and_no_figure(cli):
    others = ["eval", "run", "--device", "numpy"], ["check", "tiny.yaml"]
    sent, rows = on_a_terminal(34, FIT, *others)
    assert COLOUR.search(sent)
    assert "━" in sent
    assert not {"━", "…"} & set("".join(rows))
    assert "…" not in sent
    words = " ".join(rows).split()
    for line in Path("run/metrics.csv").read_text().splitlines()[1:]:
        assert any(f"val_accuracy {float(line.split(',')[-1]):.4f}" in row for row in rows)
    piped = "".join(cli(*command).out for command in others) + cli(*FIT[:3], "again", FIT[4]).err
    assert set(piped.split()) <= set(words)


@pytest.mark.slow
def test_no_color(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    sent, rows = on_a_terminal(100, FIT, ["check", "tiny.yaml"], ["--help"])
    assert not COLOUR.search(sent)
    assert sum(row.startswith("epoch") and "val_accuracy" in row for row in rows) == 3
    assert any(row.startswith("warning:") for row in rows)


def test_a_pipe_gets_whole_lines_and_names_stay_text(cli):
    names = np.array(["[red]" + "long " * 30 + "name", "\x1b[2Jb"])
    np.savez("d.npz", x=np.arange(240.0).reshape(40, 6), y=names[np.arange(40) % 2])
    cli(*FIT, "data.source={arrays: d.npz}")
    for out in (cli("eval", "run").out, cli("check", "run/config.yaml").out):
        assert "\x1b" not in out
        assert f"\n{names[0]}  " in out
        assert "\n\\x1b[2Jb  " in out


def test_closed_pipes_cost_neither_the_run_nor_the_status():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "cltrain", *FIT, "--json"], stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 0
    assert Path("run/report.html").exists()


@pytest.mark.parametrize("command", ["schema", "predict run x.npy --device numpy"])
def test_a_reader_may_leave_early(cli, monkeypatch, command):
    cli(*FIT)
    np.save("x.npy", np.zeros((2, 6), "f4"))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(command.split()) == 0


def test_a_failing_disk_is_no_reader_that_left(monkeypatch):
    class Failing(io.FileIO):
        def write(self, text):
            raise OSError(errno.EIO, "Input/output error")

    with Failing("schema.json", "w") as file:
        monkeypatch.setattr(sys, "stdout", file)
        assert main(["schema"]) == 1


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("fits  as   it is", ["fits  as   it is"]),
        ("epoch 1/3  loss 0.5  val_loss 0.7", ["epoch 1/3  loss 0.5", "  val_loss 0.7"]),
        ("see /a/very/long/path/to/file now", ["see", "  /a/very/long/path/to/file", "  now"]),
        ("To go on: cltrain fit a.yaml --resume", ["To go on:", "  cltrain fit a.yaml --resume"]),
        ("猫猫猫猫猫猫 犬犬犬犬犬犬", ["猫猫猫猫猫猫", "  犬犬犬犬犬犬"]),
    ],
)
def test_wrapping(text, lines):
    assert wrapped(text, 20).splitlines() == lines
