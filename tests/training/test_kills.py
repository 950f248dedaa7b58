"""Training is killed at seeded random moments and resumed, and must end with an unbroken run's bits.

CLTRAIN_TEST_KILLS=50 python -m pytest tests/training/test_kills.py -s
"""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cltrain
from tests.training.runs import arrays, assert_same_run

KILLS = int(os.environ.get("CLTRAIN_TEST_KILLS", "4"))
AHEAD = int(os.environ.get("CLTRAIN_TEST_KILLS_AHEAD", "1"))
"""So many processes import their libraries while another trains. That is most of a short life."""
CONFIG = """\
data:
  source: {arrays: images.npz}
  batch_size: 8
  validation: 0.2
  transforms: [to_float]
  augment: [random_flip, {random_crop: 1}]
model:
  - conv2d: {filters: 4, kernel_size: 3, use_bias: false}
  - batch_norm
  - relu
  - flatten
  - dropout: 0.25
  - dense: $outputs
optimizer: {adamw: {lr: 0.003}}
scheduler: {cosine: 1}
amp: fp16
train: {accumulate: 2, ema: 0.9, checkpoint_every: 3}
"""
STEPS_PER_EPOCH = 7
# The command line, which says when it has come to a chosen moment. After a step it runs on a little.
VICTIM = """\
import os, sys, time
import cltrain.cli, cltrain.cli.progress, cltrain.training.fit
from cltrain.training import loop
if sys.argv[-1] != "numpy":
    import cltrain.engine.opencl.device

moment, count = sys.stdin.readline().split()
left = {moment: int(count)}

def reach(name):
    if name in left:
        left[name] -= 1
        if left[name] == 0:
            os.write(1, b"\\nNOW\\n")
            if name != "step":
                time.sleep(600)

def noting(name, function):
    return lambda *arguments: (reach(name), function(*arguments))[1]

def progressed(self, run, metrics):
    reach("step")
    if left.get("step", 0) < -5:
        time.sleep(600)

loop.POLL_SECONDS = 0
cltrain.cli.progress.Lines.progressed = progressed
os.fsync = noting("flush", os.fsync)
cltrain.files._replace = noting("rename", cltrain.files._replace)
sys.exit(cltrain.cli.main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_kills_change_no_bit(tmp_path, device_choice):
    pixels, draw = np.random.default_rng(0), random.Random(0)
    np.savez(
        tmp_path / "images.npz", x=pixels.integers(0, 256, (140, 8, 8, 1), "uint8"), y=np.arange(140) % 3
    )
    config, run = tmp_path / "kills.yaml", tmp_path / "run"
    config.write_text(CONFIG)
    epochs = f"train.epochs={3 * KILLS + 2}"  # More than the killed processes can reach together.
    unbroken = cltrain.fit(config, [epochs, f"device={device_choice}"], out=tmp_path / "unbroken").run

    def start():
        arguments = ["fit", config, epochs, "--out", run, "--resume", "--device", device_choice]
        return subprocess.Popen(
            [sys.executable, "-c", VICTIM, *arguments],
            cwd=Path(__file__).parents[2],
            text=True,
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
        )

    waiting, reached, in_saves = [], [], 0
    with ThreadPoolExecutor(1) as reader:
        try:
            for kill in range(KILLS):
                waiting += [start() for _ in range(min(AHEAD + 1, KILLS - kill) - len(waiting))]
                moment = ("step", "flush", "step", "rename")[kill % 4]
                count = draw.randint(5, 14) if moment == "step" else draw.randint(1, 6)
                process, printed = waiting[0], []
                print(moment, count, file=process.stdin, flush=True)
                assert reader.submit(_reaches_its_moment, process, printed).result(120), "".join(printed)
                time.sleep(draw.uniform(0, 0.01))
                _kill(waiting.pop(0))
                in_saves += any(run.glob(".*.h5.*.partial"))
                if (run / "last.h5").exists():
                    reached.append(int(arrays(run / "last.h5")["step"]))
        finally:
            for process in waiting:
                _kill(process)
    print(f"\n{KILLS} kills, {in_saves} of them in a save; last.h5 was at steps {reached}")
    assert reached == sorted(reached) and any(step % STEPS_PER_EPOCH for step in reached)
    assert in_saves
    assert cltrain.fit(config, out=run, resume=True).steps > reached[-1]
    assert_same_run(run, unbroken)


def _reaches_its_moment(process, printed):
    for line in process.stdout:
        if line == "NOW\n":
            return True
        printed.append(line)
    return False


def _kill(process):
    process.kill()
    process.wait()
    process.stdin.close()
    process.stdout.close()
