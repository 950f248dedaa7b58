import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from cltrain.engine.devices import choose_device
from cltrain.engine.opencl import drivers

GPU, CPU = cl.device_type.GPU, cl.device_type.CPU


def fake_platform(name, *devices):
    platform = SimpleNamespace(name=name, version="OpenCL 3.0")
    platform.get_devices = lambda: [
        SimpleNamespace(
            name=device,
            type=kind,
            host_unified_memory=unified,
            max_compute_units=units,
            max_clock_frequency=1000,
            platform=platform,
        )
        for device, kind, unified, units in devices
    ]
    return platform


def test_ranking_and_repeats():
    nvidia = fake_platform("NVIDIA CUDA", ("small", GPU, False, 20), *[("large", GPU, False, 80)] * 2)
    platforms = [
        fake_platform("rusticl", ("llvmpipe", CPU, True, 64), ("layered", GPU, False, 99)),
        fake_platform("Portable Computing Language", ("pocl", CPU, True, 64)),
        fake_platform("Intel(R) OpenCL", ("intel", CPU, True, 64)),
        fake_platform("Intel(R) OpenCL Graphics", ("integrated", GPU, True, 96)),
        fake_platform("Intel(R) OpenCL Graphics", ("arc", GPU, False, 32)),
        fake_platform("FPGA Emulation", ("emulator", cl.device_type.ACCELERATOR, True, 64)),
        fake_platform("Clover"),
        nvidia,
        nvidia,
    ]
    ranked = sorted(drivers.distinct_devices(platforms), key=drivers.merit, reverse=True)
    expected = ["large", "large", "arc", "small", "layered", "integrated", "intel", "pocl", "llvmpipe"]
    assert [device.name for device in ranked] == expected


@pytest.mark.skipif(sys.platform != "linux", reason=".icd files are Linux's way")
def test_nvidias_library_is_added_only_where_no_icd_file_names_it(monkeypatch, tmp_path):
    monkeypatch.setattr(drivers, "SYSTEM_VENDORS", tmp_path)
    assert drivers.NVIDIA_LIBRARY in drivers.unregistered_libraries()
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    assert drivers.NVIDIA_LIBRARY not in drivers.unregistered_libraries()


@pytest.fixture
def cl_device(device_choice):
    found = choose_device(device_choice)
    if found is None:
        pytest.skip("CLTRAIN_TEST_DEVICE is not an OpenCL device")
    return found.cl_device


def test_probe_accepts_a_working_device(cl_device):
    assert drivers.probe(cl_device) is None


@pytest.mark.parametrize(("wrong", "fault"), [("undeclared", "undeclared"), ("2.0f", "wrong numbers")])
def test_probe_reports_a_failed_build_and_a_wrong_result(cl_device, monkeypatch, wrong, fault):
    monkeypatch.setattr(drivers, "PROBE_SOURCE", drivers.PROBE_SOURCE.replace("3.0f", wrong))
    assert fault in drivers.probe(cl_device)


def test_intels_faulty_pass_is_off_and_no_other_runtime_is_told(cl_device):
    context, numbers = drivers.context_of(cl_device), np.int32([5, -7, 0])
    assert "CL_CONFIG_LLVM_OPTIONS" not in os.environ
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=numbers)
    program = cl.Program(context, "kernel void k(global int *x) { x[2] = ~min(x[0], x[1]); }")
    program.build(cache_dir=False).k(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, numbers, buffer)
    assert numbers[2] == 6


def working_drivers(*wrapper, prelude="", **environment):
    """In a new process, since the loader reads its list only once."""
    code = f"""import json, cltrain.engine.opencl.drivers as drivers
{prelude}
print(json.dumps([found.driver for found in drivers.find_devices() if found.fault is None]))"""
    command = [*wrapper, sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


@pytest.mark.skipif(sys.platform != "linux", reason="OCL_ICD_VENDORS is Linux's way")
def test_no_driver_gives_no_devices(tmp_path):
    hide_ours = "drivers.unregistered_libraries = list"
    assert working_drivers(prelude=hide_ours, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="") == []


@pytest.mark.skipif(not any(distributions(name="intel-opencl-rt")), reason="the cpu extra is not installed")
@pytest.mark.parametrize("also_registered", [False, True])
def test_the_cpu_extra_is_found_once(tmp_path, also_registered):
    if also_registered:
        (tmp_path / "intel.icd").write_text(drivers.unregistered_libraries()[-1])
    assert working_drivers(OCL_ICD_VENDORS=str(tmp_path)).count("Intel(R) OpenCL") == 1


def test_under_oclgrind_its_simulator_is_the_only_device(oclgrind):
    assert working_drivers(oclgrind) == ["Oclgrind"]
