"""Fixtures for what a machine may lack. CI must have them all, except the optional shared data."""

import os
import shutil
from pathlib import Path

import pytest

from cltrain.engine.devices import list_devices, open_device


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "device_choice" in item.fixturenames:
            item.add_marker("on_device")


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI may not skip these tests", pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def device_choice():
    """What to give `device=` or `--device`: CLTRAIN_TEST_DEVICE, else the best OpenCL device's index."""
    if choice := os.environ.get("CLTRAIN_TEST_DEVICE"):
        return choice
    best = next((found for found in list_devices() if found.fault is None), None)
    if best is None:
        skip_outside_ci("no OpenCL driver works")
    return str(best.index)


@pytest.fixture(scope="session")
def device(device_choice):
    return open_device(device_choice)


@pytest.fixture
def cpu(device):
    if device.target.kind != "cpu":
        pytest.skip("needs a CPU driver")
    return device


@pytest.fixture(scope="session")
def torch():
    try:
        import torch
    except ModuleNotFoundError:
        skip_outside_ci("PyTorch is not installed")
    return torch


@pytest.fixture(scope="session")
def sklearn():
    import sklearn.metrics
    import sklearn.neighbors
    import sklearn.preprocessing

    return sklearn


@pytest.fixture(scope="session")
def oclgrind():
    """The path of the simulator that finds races and out-of-bounds accesses."""
    return shutil.which("oclgrind") or skip_outside_ci("Oclgrind is not installed")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and other programs' files beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture
def image_cache(tmp_path, monkeypatch):
    """Keeps decoded images and tokenized texts out of the user's own cache."""
    for module in ("data.row_file", "caches"):
        monkeypatch.setattr(f"cltrain.{module}.cache_root", lambda: tmp_path / ".cache")
    return tmp_path / ".cache/data/images"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, image_cache):
    """Runs commands in an empty folder."""
    from tests.photos import Cli

    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


@pytest.fixture(autouse=True, scope="session")
def init_proposes_its_smallest_models():
    """Most tests train on NumPy, so `init` is to propose what it does offline and without a device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cltrain.scaffold.table_recipe.list_devices", tuple)
        patch.setattr("cltrain.interop.huggingface.hub.can_fetch", lambda name: False)
        yield


@pytest.fixture(autouse=True)
def small_graphs_are_planned_afresh(monkeypatch):
    """Tests patch the compiler, which a plan's key in the cache knows nothing of."""
    monkeypatch.setattr("cltrain.engine.opencl.plan_cache.MIN_NODES", 500)


@pytest.fixture(autouse=True, scope="session")
def auto_means_float32_on_any_cpu():
    """Otherwise a test would mean something else on a processor with bf16. Tests of bf16 ask for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cltrain.engine.backend.FEWEST_CPU_HALF_FLOPS", float("inf"))
        yield
