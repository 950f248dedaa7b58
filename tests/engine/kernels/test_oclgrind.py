"""Runs every kernel family in a simulator that reports races and out-of-bounds accesses."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cltrain.engine as e
from cltrain.engine.graph.attention import attention
from cltrain.engine.kernels.matrix_unit import DPAS_8, RDNA3
from tests.engine.compare import TARGETS, check, normal_arrays
from tests.engine.kernels import test_portable, test_scan
from tests.engine.kernels.test_contractions import SAME, convolution, normalised_block
from tests.engine.random_graphs import random_program

pytestmark = pytest.mark.slow

# Each temporary gets an arena to itself, so that running off its end is seen.
OWN_ARENAS = {"max_buffer_bytes": 2**20, "alignment": 2**20}


def simulate(oclgrind, log, *arguments):
    """The simulator exits with 0 whatever it finds, so its log is the result."""
    command = [oclgrind, "--data-races", "--uniform-writes", sys.executable, "-m", __name__, *arguments]
    environment = os.environ | {"OCLGRIND_LOG": str(log)}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[3], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-500:]
    return log.read_text()


@pytest.mark.parametrize(
    ("target", "program"),
    [
        ("gpu", "block"),
        ("gpu", "classifier"),
        ("small gpu", "random"),
        ("narrow cpu", "block"),
        ("gpu", "loop"),
        ("gpu", "matrix units"),
        ("gpu", "attention"),
    ],
)
def test_no_race_and_no_access_out_of_bounds(oclgrind, tmp_path, target, program):
    assert simulate(oclgrind, tmp_path / "log", target, program)[:2000] == ""


def test_the_simulator_reports_a_missing_barrier(oclgrind, tmp_path):
    assert "data race" in simulate(oclgrind, tmp_path / "log", "gpu", "without barriers")


def block(device):
    shapes = {"x": (2, 5, 6, 3), "first": (3, 3, 3, 8), "second": (3, 3, 8, 5), "dy": (2, 3, 3, 5)}
    check(device, normalised_block, normal_arrays(**shapes, gamma=8, beta=8))


def causal_attention(device):
    step = test_portable.step(lambda q, k, v: attention(q, k, v, causal=True))
    check(device, step, normal_arrays(**dict.fromkeys(["q", "k", "v", "dy"], (1, 37, 1, 6))))


def loop(device):
    check(device, test_scan.step, normal_arrays(**test_scan.shapes(9, 3, 13)))


def classifier(device):
    def step(t):
        scattered = e.scatter_add(t["w"], e.iota(96) * 7 % 11, 13)
        pooled = e.max_pool(e.relu(t["x"]), (3, 3), (2, 2), SAME).reshape(5, -1)
        loss = -(e.log_softmax(pooled @ t["w"] * 0.1) * t["y"]).mean()
        by_x, by_w = e.grad(loss, [t["x"], t["w"]])
        return {
            "loss": loss,
            "scattered": scattered,
            "x": t["x"] - by_x,
            "w": t["w"] - by_w,
            "spread": e.moments(t["long"], 0)[1],
        }

    check(device, step, normal_arrays(x=(5, 7, 6, 8), w=(96, 10), y=(5, 10), long=(4099, 6)), "bf16")


def random_programs(device):
    for seed in range(3):
        check(device, *random_program(seed, steps=5), tolerance=1e-4)


def matrix_units(device):
    """The instruction is left out, since the barriers of its emulation would hide a race."""
    build, stub = device.builder._build, r"\1 sums += (float)(a.s0 + b.s3)"
    device.builder._build = lambda source: build(
        re.sub(r"(#define MULTIPLY\w+\(a, b, sums\)).*", stub, re.sub(r".*intel_reqd.*", "", source))
    )
    function, arrays = convolution((1, 5, 4, 8), (3, 2, 8, 3), {"strides": (2, 1), "padding": SAME})
    for unit in (RDNA3, DPAS_8):
        state = device.limited(matrix_unit=unit, max_group_size=64).state()
        state.update(arrays)
        e.jit(function, state, "bf16")()
        state.wait()


def without_barriers(device):
    build = device.builder._build
    device.builder._build = lambda source: build("#define barrier(flags)\n" + source)
    state = device.state()
    state.update(normal_arrays(x=(3, 100)))
    e.jit(lambda t: {"sums": t["x"].sum(1)}, state)()
    state.wait()


if __name__ == "__main__":
    programs = {"block": block, "classifier": classifier, "random": random_programs, "loop": loop}
    programs |= {"matrix units": matrix_units, "attention": causal_attention}
    simulated = e.open_device("oclgrind").limited(**TARGETS[sys.argv[1]] | OWN_ARENAS)
    programs.get(sys.argv[2], without_barriers)(simulated)
