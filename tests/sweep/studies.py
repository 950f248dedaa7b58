"""A small search, and workers in processes of their own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import optuna

from tests.tiny import CONFIG

ROOT = Path(__file__).parents[2]
FOLDER = Path("runs/tiny-sweep")
RATE = "optimizer.lr: {min: 1e-4, max: 1e-1, log: true}"
# A worker whose patience suits a test. With "hang", it stays for ever in its first trial's second epoch.
_WORKER = """
import pathlib, sys, time
from cltrain.cli import main
from cltrain.sweep import study, worker

study.HEARTBEAT_SECONDS, study.SILENCE_SECONDS, worker.WAIT_SECONDS = 0.2, 6, 0.1
epoch_done = worker.TrialRun.epoch_done

def hanging(self, run):
    if len(run.record.history) == 2:
        pathlib.Path("hanging").touch()
        time.sleep(600)
    epoch_done(self, run)

if sys.argv[1] == "hang":
    worker.TrialRun.epoch_done = hanging
sys.exit(main(sys.argv[2:]))
"""


def write_search(*parameters, trials=3, config=CONFIG):
    lines = "".join(f"    {line}\n" for line in parameters or [RATE])
    Path("tiny.yaml").write_text(f"{config}sweep:\n  trials: {trials}\n  parameters:\n{lines}")
    return "tiny.yaml"


def stored(url=f"sqlite:///{FOLDER}/study.db"):
    return optuna.load_study(study_name="tiny", storage=url)


def start_worker(*words, hang=False):
    return subprocess.Popen(
        [sys.executable, "-c", _WORKER, "hang" if hang else "work", "sweep", "tiny.yaml", "--json", *words],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for(name, process):
    deadline = time.monotonic() + 120
    while not Path(name).exists():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def finished(process):
    out, err = process.communicate(timeout=240)
    assert process.returncode == 0, err
    return json.loads(out), err
