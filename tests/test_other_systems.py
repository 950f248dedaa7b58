"""What Windows, macOS and other vendors' drivers do, imitated."""

import json
import os
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cltrain import cli, files
from cltrain.data.images.cache import RowCache
from cltrain.engine import devices, jit, tanh
from cltrain.engine.opencl import builder, checkup, drivers, self_check
from cltrain.engine.opencl.failures import driver_failure
from cltrain.errors import for_shell


@pytest.fixture
def mapped_files_stay(monkeypatch, image_cache):
    """Windows refuses to rename or replace a file that is mapped."""
    maps, real_map, real_replace = weakref.WeakValueDictionary(), np.memmap, Path.replace

    class Mapping(real_map):
        def __new__(cls, file, *arguments, **options):
            array = super().__new__(cls, file, *arguments, **options)
            maps[os.fstat(file.fileno()).st_ino, id(array)] = array
            return array

    def replace(source, target):
        if {x.stat().st_ino for x in (source, target) if x.exists()} & {inode for inode, _ in maps}:
            raise PermissionError(13, "sharing violation")
        return real_replace(source, target)

    monkeypatch.setattr(np, "memmap", Mapping)
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(files, "_PAUSES", ())


def test_the_image_cache_is_written_and_grows_where_mapped_files_cannot_be_renamed(
    mapped_files_stay, image_cache
):
    cache, decoded = RowCache(("photos",), (2,)), []

    def rows(*items):
        return cache.rows(items, lambda item: decoded.append(item) or np.full(2, item), items).rows

    assert rows(1, 2)[:, 0].tolist() == [1, 2]
    held = rows(3, 1, 2)
    assert held[:, 0].tolist() == [3, 1, 2] and decoded.count(1) == 1
    assert rows(4, 1)[:][:, 0].tolist() == [4, 1] and held[0, 0] == 3  # As while another run trains.
    assert [each.suffix for each in image_cache.iterdir()] == [".rows"]


def test_windows_gets_its_wildcards_expanded_and_its_own_quotes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b [1].jpg", "a [1].jpg", "a 1.jpg"):
        Path(name).touch()
    monkeypatch.setattr(sys, "argv", ["cltrain", "* [1].jpg", "model[0].x=*", "*.png"])
    monkeypatch.setattr(sys, "platform", "linux")
    assert cli._typed() == sys.argv[1:] and for_shell("fit", "my run") == "fit 'my run'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert cli._typed() == ["a [1].jpg", "b [1].jpg", "model[0].x=*", "*.png"]
    assert for_shell("fit", r"my runs\a", r"runs\b") == r'fit "my runs\a" runs\b'


def test_an_administrator_is_told_how_to_register_the_cpu_driver(monkeypatch):
    library = SimpleNamespace(name="intelocl64.dll", locate=lambda: "/env/intelocl64.dll")
    monkeypatch.setattr(devices, "_is_installed", lambda package: True)
    monkeypatch.setattr(devices.importlib.metadata, "files", lambda package: [library])
    monkeypatch.setattr(sys, "platform", "win32")
    assert "intelocl64.dll /t REG_DWORD /d 0" in devices.driver_advice()


def test_our_intel_runtime_takes_the_place_of_another(monkeypatch):
    listed = os.pathsep.join(["/oneapi/libintelocl.so.2023", "/gpu/libigdrcl.so"])
    monkeypatch.setenv("OCL_ICD_FILENAMES", listed)
    with drivers._also_loading(["/env/libintelocl.so"]):
        assert os.environ["OCL_ICD_FILENAMES"].split(os.pathsep) == [
            "/gpu/libigdrcl.so",
            "/env/libintelocl.so",
        ]
    with drivers._also_loading([]):
        assert os.environ["OCL_ICD_FILENAMES"] == listed


def test_an_amd_card_is_found_by_its_own_name_and_its_chips():
    card = SimpleNamespace(
        name="gfx1100", extensions="cl_amd_device_attribute_query", board_name_amd="Radeon RX 7900"
    )
    found = SimpleNamespace(name=drivers.name_of(card), driver="AMD Accelerated Parallel Processing")
    assert [devices._fits(found, each) for each in ("radeon", "7900", "gfx1100", "rtx")] == [True] * 3 + [
        False
    ]


def test_a_tanh_that_overflows_is_not_reached(device):
    if device.kind == "numpy":
        pytest.skip("NumPy compiles nothing")
    device = device.limited()
    device.builder = builder.Builder(
        device.context,
        device.cl_device,
        SimpleNamespace(get=lambda key: None, put=lambda *_: None, path=Path),
    )
    device.builder._compiles_serially = False
    overflowing = "".join(
        f"__attribute__((overloadable)) float{n} faulty(float{n} x)"
        f" {{ return 1 - 2 / (exp(2 * x) + 1) * exp(x) / exp(x); }}\n"
        for n in ("", 2, 4, 8, 16)
    )
    device.builder._prelude = overflowing + builder.SAFE_TANH.replace("(tanh)", "faulty")
    state = device.state()
    state["x"] = x = np.resize(np.float32([-500, -3, 0, 0.5, 11, 500, np.inf, np.nan]), 67)
    jit(lambda now: {"y": tanh(now["x"])}, state)()
    np.testing.assert_allclose(state["y"], np.tanh(x), atol=1e-6)


def test_one_setting_turns_the_vendors_paths_off(monkeypatch, device):
    if device.kind == "numpy":
        pytest.skip("NumPy has no such paths")
    monkeypatch.setattr(self_check, "nvidia_arch", lambda _: 90)
    assert any(target.chains for target, _ in self_check._steps(device))
    monkeypatch.setenv("CLTRAIN_PORTABLE", "1")
    assert self_check.checked_target(device, "bfloat16") == device.target
    assert "CLTRAIN_PORTABLE" in str(driver_failure("a GPU", "clFinish failed: OUT_OF_RESOURCES"))


@pytest.mark.slow
def test_the_report_has_speeds_and_nothing_personal(device_choice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        checkup, "run_checkup", lambda index: [checkup.CheckResult(str(Path.home() / "k.cl"), 0.0)]
    )
    monkeypatch.setenv("CLTRAIN_PORTABLE", "0")
    assert cli.main(["devices", "--report", "--device", device_choice]) == 0
    written = json.loads(Path("cltrain-devices.json").read_text())
    [report, *_] = written["devices"]
    assert written["system"]["CLTRAIN_PORTABLE"] == "0"
    assert report["checks"][0]["name"] == "~/k.cl" and report["limits"]["local_bytes"]
    assert {"matmul_float32_gflops", "memory_gb_per_second", "launch_microseconds"} <= report["speeds"].keys()
