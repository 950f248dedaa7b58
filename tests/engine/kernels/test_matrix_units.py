"""AMD's and Intel's matrix units, with their instructions emulated, and the self-check that admits them."""

import os
import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pyopencl as cl
import pytest

from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.kernels.matrix.schedules import MatrixTiles
from cltrain.engine.kernels.matrix_unit import DPAS_8, DPAS_16, RDNA3, RDNA4
from cltrain.engine.opencl import checkup, limits, matrix_check, self_check
from cltrain.engine.opencl.device import OpenCLDevice
from tests.engine.bench_plans import CHIPS, bench_graph
from tests.engine.compare import check, normal_arrays
from tests.engine.emulated_units import EmulatingDevice
from tests.engine.kernels.test_contractions import (
    CONVOLUTIONS,
    MATMULS,
    case,
    convolution,
    normalised_block,
    problems_for,
)

UNITS = {"rdna3": RDNA3, "rdna4": RDNA4, "dpas8": DPAS_8, "dpas16": DPAS_16}
TINY = ((1, 4, 4), 8, 8)


def program_of(name):
    """Products are compared before they are rounded, so nothing but float32's error is allowed."""
    if name == "block":
        shapes = {"x": (2, 9, 10, 8), "first": (3, 3, 8, 24), "second": (3, 3, 24, 8), "dy": (2, 5, 5, 8)}
        return normalised_block, normal_arrays(**shapes, gamma=24, beta=24), None
    if name in CONVOLUTIONS:
        return *convolution(*CONVOLUTIONS[name]), 2e-5
    return *case(lambda x, w: x @ w, *MATMULS[name.removesuffix(" product")]), 2e-5


def check_random_schedules(device, unit, name, amp, seed):
    device = EmulatingDevice(device.cl_device).limited(matrix_unit=UNITS[unit])
    (function, arrays, tolerance), choose = program_of(name), random.Random(seed).choice
    problems = problems_for(device, function, arrays, amp)
    schedules = {key: choose(problem.candidates()) for key, problem in problems.items()}
    assert {type(schedule) for schedule in schedules.values()} == {MatrixTiles}
    assert (
        check(device.with_schedules(schedules), function, arrays, amp, tolerance).plan.schedules == schedules
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "name", "amp"),
    [
        ("rdna3", "strided", "fp16"),
        ("rdna3", "prime product", "bf16"),
        ("rdna4", "block", "bf16"),
        ("dpas8", "strided", "bf16"),
        ("dpas8", "prime product", "fp16"),
        ("dpas16", "strided", "fp16"),
    ],
)
def test_values_match_the_reference(device, unit, name, amp):
    check_random_schedules(device, unit, name, amp, seed=unit)


def test_channels_are_padded_for_any_matrix_unit():
    graph = bench_graph("awkward", "bf16", "data.batch_size=100")
    for chip, channels in ("gfx1030", 3), ("dg2", 8):
        first = next(iter(make_plan(graph, CHIPS[chip]).problems.values()))
        assert first.node.inputs[0].shape[3] == channels


@pytest.mark.parametrize(
    ("name", "extensions", "units"),
    [
        ("gfx1030", "cl_amd_device_attribute_query", []),
        ("gfx1151", "cl_amd_device_attribute_query", [RDNA3]),
        ("gfx1201:xnack-", "cl_khr_fp16 cl_amd_device_attribute_query", [RDNA4]),
        ("gfx1100", "cl_khr_fp16", []),
        ("Intel(R) Arc(TM) B580", "cl_intel_subgroup_matrix_multiply_accumulate", [DPAS_8, DPAS_16]),
        ("Intel(R) UHD Graphics 620", "cl_intel_subgroups", []),
    ],
)
def test_which_units_a_device_may_have(monkeypatch, name, extensions, units):
    found = SimpleNamespace(name=name, extensions=extensions, type=cl.device_type.GPU)
    assert limits.matrix_units(found) == units
    monkeypatch.setenv("CLTRAIN_PORTABLE", "1")
    assert limits.matrix_units(found) == []


@pytest.fixture
def with_units(device, tmp_path, monkeypatch):
    """Opens the device afresh, as one that may have these units."""
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(matrix_check, "LARGE", TINY)
    monkeypatch.setattr(self_check, "_steps", lambda _: [])  # NVIDIA's own units would come first.

    def opened(*units, kind=OpenCLDevice):
        monkeypatch.setattr(matrix_check, "matrix_units", lambda _: list(units))
        return kind(device.cl_device)

    return opened


@pytest.mark.parametrize(
    ("outcomes", "unit"),
    [([2.0], DPAS_8), (["no such size", 1.5], DPAS_16), ([1.05], None), ([None, "wrong"], None)],
)
def test_a_verdict_stands_until_the_device_is_tested(with_units, monkeypatch, recwarn, outcomes, unit):
    left = [*outcomes, 3.0, 3.0]
    monkeypatch.setattr(matrix_check, "in_another_process", lambda *_: left.pop(0))
    for _ in range(2):
        device = with_units(DPAS_8, DPAS_16)
        assert device.half_target("bfloat16").matrix_unit == unit
        assert device.fastest_amp() == ("bf16" if unit else device.limited().fastest_amp())
    assert sum("is not used, since" in str(each.message) for each in recwarn) == (unit is None)
    assert "used, since it has 3.00" in checkup.retry_matrix_units(device.cl_device)[f"{DPAS_8.name}, fp16"]
    assert with_units(DPAS_8, DPAS_16).half_target("bfloat16").matrix_unit == DPAS_8


class Failing(OpenCLDevice):
    """Only in the other process."""

    def limited(self, **limits):
        return os._exit(1) if os.environ["FAILURE"] == "crash" else time.sleep(600)


@pytest.mark.slow
@pytest.mark.parametrize(("failure", "seconds"), [("crash", 600), ("hang", 2)])
def test_a_driver_that_crashes_or_hangs_leaves_the_portable_kernels(
    with_units, monkeypatch, failure, seconds
):
    monkeypatch.setenv("FAILURE", failure)
    monkeypatch.setattr(matrix_check, "SECONDS", seconds)
    with pytest.warns(UserWarning, match="crashed or took over"):
        assert with_units(RDNA3, kind=Failing).half_target("bfloat16").matrix_unit is None


class Unknowing(EmulatingDevice):
    rewrite = staticmethod(lambda source: source.replace("wmma", "unknown"))


MISDESCRIBED = replace(RDNA3, builtin=replace(RDNA3.builtin, row_steps=RDNA4.builtin.row_steps))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "kind", "reason"),
    [
        (RDNA3, Unknowing, "failed"),
        (MISDESCRIBED, EmulatingDevice, "is wrong by"),
        (RDNA4, EmulatingDevice, "times the portable kernels' speed"),
    ],
    ids=["unknown to the compiler", "wrong", "right"],
)
def test_the_self_check_says_why_it_refuses(with_units, monkeypatch, unit, kind, reason):
    monkeypatch.setattr(matrix_check, "LEAST_GAIN", float("inf"))
    with pytest.warns(UserWarning, match=reason):
        assert with_units(unit, kind=kind).half_target("bfloat16").matrix_unit is None
