import subprocess
import sys
from types import SimpleNamespace

import pytest

from cltrain.engine import devices
from cltrain.engine.devices import choose_device, driver_advice, open_device
from cltrain.errors import InputError, RunError

pytestmark = pytest.mark.filterwarnings("error")

GEFORCE = ("NVIDIA GeForce RTX 4090", "gpu", "NVIDIA CUDA", None)
RADEON = ("gfx1100", "gpu", "rusticl", None)
BROKEN_GPU = ("Fiji", "gpu", "Clover", "error: no target")
POCL = ("pthread-znver3", "cpu", "PoCL", None)


@pytest.fixture
def machine(monkeypatch):
    def with_devices(*rows):
        found = [
            SimpleNamespace(index=index, name=name, kind=kind, driver=driver, fault=fault)
            for index, (name, kind, driver, fault) in enumerate(rows)
        ]
        monkeypatch.setattr(devices, "list_devices", lambda: found)

    return with_devices


@pytest.mark.parametrize(
    ("choice", "index"),
    [("auto", 0), ("gpu", 0), ("CPU", 2), (1, 1), ("2", 2), ("rtx", 0), (4090, 0), ("1100", 1), ("pocl", 2)],
)
def test_choice(machine, choice, index):
    machine(GEFORCE, RADEON, POCL, BROKEN_GPU)
    assert choose_device(choice).index == index


def test_auto_passes_over_a_broken_device_and_says_so(machine):
    machine(BROKEN_GPU, POCL)
    with pytest.warns(UserWarning, match=r"device 0 \(Fiji\) cannot run kernels: error: no target"):
        assert choose_device("auto").index == 1


def test_without_a_driver_auto_is_numpy_and_names_a_command(machine):
    machine()
    with pytest.warns(UserWarning, match="runs on NumPy.* run: .*install"):
        assert open_device("auto").kind == "numpy"


@pytest.mark.parametrize("choice", ["gpu", 1, -1, "radeon", ""])
def test_a_missing_device_is_an_error_that_lists_the_others(machine, choice):
    machine(POCL)
    with pytest.raises(InputError, match=f"(?s)no device matches '{choice}'.*0: pthread-znver3"):
        open_device(choice)


@pytest.mark.parametrize("choice", ["gpu", 0, "fiji"])
def test_a_broken_device_that_was_asked_for_is_an_error(machine, choice):
    machine(BROKEN_GPU, POCL)
    with pytest.raises(RunError, match="no target"):
        open_device(choice)


@pytest.mark.parametrize(
    ("processor", "installed", "command"),
    [
        ("x86_64", {"pip"}, "-m pip install intel-opencl-rt~=2026.2.1 intel-cmplr-lib-rt~=2026.2.1"),
        (
            "x86_64",
            {"pip", "intel-opencl-rt"},
            "-m pip install intel-opencl-rt~=2026.2.1 intel-cmplr-lib-rt~=2026.2.1",
        ),
        ("x86_64", set(), "uv pip install --python"),
        ("x86_64", {"pip", "intel-opencl-rt", "intel-cmplr-lib-rt"}, "apt-get install pocl-opencl-icd"),
        ("aarch64", {"pip"}, "apt-get install pocl-opencl-icd"),
    ],
)
def test_advice_fits_the_machine(monkeypatch, processor, installed, command):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(devices.platform, "machine", lambda: processor)
    monkeypatch.setattr(devices.shutil, "which", lambda program: program)
    monkeypatch.setattr(devices, "_is_installed", installed.__contains__)
    assert command in driver_advice()


def test_numpy_does_not_load_opencl():
    code = "import sys, cltrain.engine as e; e.open_device('numpy'); sys.exit('pyopencl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
