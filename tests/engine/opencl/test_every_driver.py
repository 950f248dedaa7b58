"""Every kernel family, with the CPU's schedules and the GPU's, on each driver that runs without a GPU."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.opencl.checks import checks_for
from cltrain.errors import InputError, RunError
from tests.conftest import skip_outside_ci
from tests.engine.kernels.test_oclgrind import OWN_ARENAS

ABSENT = 77
TEMPLATES = {
    "cpu": ["register_tiles", "winograd_tiles", "depthwise_tiles", "attention"],
    "gpu": ["local_tiles", "depthwise_tiles"],
}


def run_on(driver, work, launcher=(), **variables):
    done = subprocess.run(
        [*launcher, sys.executable, "-m", "tests.engine.opencl.test_every_driver", driver, work],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"RUSTICL_ENABLE": "llvmpipe"} | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode == ABSENT:
        skip_outside_ci(f"the driver {driver} is not installed")
    assert done.returncode == 0, done.stdout + done.stderr[-1000:]
    assert all(template in done.stdout for template in TEMPLATES.get(work, []))


@pytest.mark.parametrize(
    ("driver", "kind"), [*product(["pocl", "intel(r) opencl"], TEMPLATES), ("llvmpipe", "gpu")]
)
@pytest.mark.slow
def test_every_family_and_schedule(driver, kind):
    """llvmpipe never gets the CPU's schedules, and would compile them for minutes."""
    run_on(driver, kind)


@pytest.mark.parametrize("kind", TEMPLATES)
@pytest.mark.slow
def test_every_family_and_schedule_in_the_simulator(oclgrind, tmp_path, kind):
    log = tmp_path / "log"
    run_on("oclgrind", kind, [oclgrind, "--data-races", "--uniform-writes"], OCLGRIND_LOG=str(log))
    assert log.read_text()[:2000] == ""


def test_a_loop_that_llvmpipe_cuts_short_is_an_error():
    run_on("llvmpipe", "long loop")


def long_loop(device):
    def count(rows):
        state = device.state()
        state["ones"] = np.ones((rows, 1), np.float32)
        e.jit(lambda t: {"counts": e.scatter_add(t["ones"], e.iota(rows) % 2, 2)}, state)()
        return state["counts"].sum()

    assert count(20_000) == 20_000
    with pytest.raises(RunError, match="ended a long loop early"):
        count(600_000)


if __name__ == "__main__":
    driver, work = sys.argv[1:]
    try:
        device = e.open_device(driver)
    except InputError:
        sys.exit(ABSENT)
    if work == "long loop":
        long_loop(device)
    else:
        device = device.limited(kind=work, compute_units=2, **OWN_ARENAS if driver == "oclgrind" else {})
        for check in checks_for(device):
            print(check.name, flush=True)
            check.run(device)
