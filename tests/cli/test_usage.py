import importlib.metadata
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import cltrain
from cltrain.experiment.config import parse_experiment
from tests.tiny import CONFIG

ROOT = Path(cltrain.__file__).parents[1]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--epochs 3", "train.epochs=3"),
        ("--max-epochs=3", "train.epochs=3"),
        ("--batch-size 8 --seed 1", "data.batch_size=8 seed=1"),
        ("--learning_rate 1e-3 --weight-decay 0", "optimizer.lr=1e-3 optimizer.weight_decay=0"),
        ("--train.clip-norm 1", "train.clip_norm=1"),
        ("--optimizer sgd --momentum 0.9", "optimizer=sgd optimizer.momentum=0.9"),
        ("--warmup-epochs 1", "scheduler.warmup_epochs=1"),
        ("--dataset fashion_mnist", "data.source=fashion_mnist"),
        ("--no-shuffle --ema seed=1", "data.shuffle=false train.ema=true"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "check"])
def test_a_flag_that_is_a_config_key_leads_to_its_override(cli, command, typed, meant):
    advised = re.findall("Write: (.*)", cli(command, "any.yaml", *shlex.split(typed), status=2).err)
    assert advised == meant.split()
    parse_experiment(CONFIG, overrides=advised)


def test_other_unknown_flags_are_typers_to_explain(cli):
    assert "--resume" in cli("fit", "any.yaml", "--resum", status=2).err


@pytest.mark.parametrize("usage", ["fit CONFIG [KEY=VALUE]...", "eval [MODEL]", "predict MODEL INPUT..."])
def test_the_usage_line(cli, usage):
    assert f"Usage: cltrain {usage} [OPTIONS]" in cli(usage.split()[0], "--help").out


def test_the_version_needs_no_installation(cli, monkeypatch):
    monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **_: iter(()))
    assert cli("--version").out == f"cltrain {cltrain.__version__}\n"


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"]])
def test_help_shows_no_value_after_a_switch(cli, command):
    text = cli(*command, "--help").out
    assert "--debug" in text
    assert "bool" not in text.lower()


@pytest.mark.parametrize("command", [[], ["fit"]])
def test_help_into_a_closed_pipe_is_no_error(command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        words = [sys.executable, "-m", "cltrain", *command, "--help"]
        done = subprocess.run(words, stdout=closed, stderr=subprocess.PIPE, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_during_the_imports_shows_no_traceback(module):
    script = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == "{module}" and signal.raise_signal(2))
runpy.run_module("cltrain", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script, "schema"], capture_output=True, cwd=ROOT)
    assert (done.returncode, done.stderr.strip()) == (130, b"")
