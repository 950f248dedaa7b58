import math
import random
import re
import sysconfig
from dataclasses import replace

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.backend import FEWEST_CPU_HALF_FLOPS
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.devices import list_devices
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.kernels.cpu.schedules import AmxTiles, PairTiles, RegisterTiles, WinogradTiles
from cltrain.engine.kernels.cpu.units import AMX, PAIRS
from cltrain.engine.kernels.cpu.winograd import products_along
from cltrain.engine.opencl import cpu_check
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.drivers import index_of
from cltrain.engine.opencl.limits import matrix_units
from cltrain.engine.tracing import with_precision
from cltrain.experiment.config import load_experiment
from tests.conftest import skip_outside_ci
from tests.engine import emulated_amx
from tests.engine.bench_plans import BENCH, CPU
from tests.engine.compare import check, normal_arrays
from tests.engine.kernels.test_contractions import normalised_block, problems_for
from tests.tiny import prepare_step

UNITS = {PairTiles: PAIRS, AmxTiles: AMX}


def random_convolution(chance, for_winograd=False, most_channels=330):
    """All three passes, with a bias, sums in the epilogue and an update in place; and their shapes."""
    channels = chance.choice([chance.randint(1, 7), chance.randint(8, 70), chance.randint(64, most_channels)])
    filters, size = chance.randint(1, 150), (chance.randint(1, 5), chance.randint(1, 5))
    strides, dilation = (chance.choice([1, 1, 2]), chance.choice([1, 2, 3])), (1, chance.choice([1, 1, 2]))
    groups = chance.choice([1, 1, 1, 2]) if channels > 1 else 1
    if for_winograd:
        channels, filters, size = chance.randint(16, 80), chance.randint(16, 80), [max(n, 2) for n in size]
        strides, dilation, groups = (1, 1), (1, 1), 1
    padding = tuple((chance.randint(0, 2), chance.randint(0, 2)) for _ in size)

    def convolve(x, w):
        return e.conv2d(x, w, strides, padding, dilation, groups)

    def function(t):
        y = convolve(t["x"], t["w"])
        by_x, by_w = e.grad((y * t["dy"]).sum(), [t["x"], t["w"]])
        return {"y": y + t["bias"], "variance": e.moments(y, (0, 1, 2))[1], "dx": by_x, "w": t["w"] - by_w}

    x = (chance.randint(1, 4), chance.randint(5, 12), chance.randint(9, 14), channels * groups)
    w = (*size, channels, filters * groups)
    y = convolve(placeholder("x", x), placeholder("w", w))
    return function, {"x": x, "w": w, "bias": w[3:], "dy": y.shape}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 5))])
@pytest.mark.parametrize("kind", [RegisterTiles, WinogradTiles, PairTiles, AmxTiles])
def test_a_random_convolution_in_a_random_schedule(cpu, monkeypatch, kind, seed):
    """Instructions that this processor lacks are emulated."""
    chance, unit = random.Random(f"{kind.template} {seed}"), UNITS.get(kind)
    if unit and unit not in matrix_units(cpu.cl_device):
        emulated_amx.emulate(monkeypatch)
    width, amp = (16, "bf16") if unit else (chance.choice([16, 8, 4]), "off")
    device = cpu.limited(compute_units=4, vector_width=width, matrix_unit=unit)
    function, shapes = random_convolution(chance, kind is WinogradTiles)
    arrays = normal_arrays(**shapes)
    schedules = {
        key: chance.choice([x for x in problem.candidates() if type(x) is kind])
        for key, problem in problems_for(device, function, arrays, amp).items()
    }
    program = check(device.with_schedules(schedules), function, arrays, amp, 2e-3 if unit else 2e-6)
    assert program.plan.schedules == schedules


@pytest.mark.parametrize("unit", [None, PAIRS, AMX])
def test_any_convolution_has_a_schedule_that_fits_a_small_stack(unit):
    target = replace(CPU, private_bytes=384 * 1024, matrix_unit=unit)
    for seed in range(6):
        function, shapes = random_convolution(random.Random(seed), seed % 3 == 0, most_channels=2000)
        graph = function({name: placeholder(name, shape) for name, shape in shapes.items()})
        for launch in make_plan(with_precision(graph, "bf16" if unit else "off"), target).launches:
            arrays = re.findall(r"(float|ushort) \w+((?:\[\d+\])+) ALIGNED", launch.source.text)
            sizes = [math.prod(map(int, re.findall(r"\d+", n))) * (2 + 2 * (x == "float")) for x, n in arrays]
            assert sum(sizes) <= target.private_bytes


@pytest.mark.parametrize("taps", range(1, 8))
def test_winograds_products_make_the_direct_sum(taps):
    pixels, kernel = (np.random.default_rng(n).integers(-9, 10, n) for n in (taps + 1, taps))
    found = sum(np.multiply(x.quad, (pixels @ x.patch) * (kernel @ x.taps)) for x in products_along(taps))
    np.testing.assert_array_equal(found, np.correlate(pixels, kernel))


def test_odd_channels_keep_whole_vectors_except_where_they_are_overwritten(cpu):
    def function(t):
        pooled = e.max_pool(e.tanh(t["x"] * t["gain"]), (2, 2), (2, 2))
        return {"pooled": pooled, "mean": t["long"].mean(0), "kept": t["kept"] + t["shift"]}

    arrays = normal_arrays(x=(3, 6, 4, 37), gain=37, long=(99, 21), kept=(5, 19), shift=19)
    plan = check(cpu.limited(vector_width=16), function, arrays).plan
    text = "".join(launch.source.text for launch in plan.launches)
    assert "666 elements in vectors of 16" in text and "(1, 99, 21), in vectors of 16" in text
    assert "95 elements in vectors of 1," in text


@pytest.mark.parametrize(("model", "amp"), [("mlp", "off"), ("cnn", "off"), ("awkward", "bf16")])
def test_only_models_with_much_to_gain_leave_float32_on_a_cpu(monkeypatch, model, amp):
    device = e.open_device("numpy")
    monkeypatch.setattr("cltrain.engine.backend.FEWEST_CPU_HALF_FLOPS", FEWEST_CPU_HALF_FLOPS)
    monkeypatch.setattr(type(device), "kind", "cpu")
    monkeypatch.setattr(type(device), "fastest_amp", lambda self: "bf16")
    assert prepare_step(load_experiment(BENCH / f"{model}.yaml"), device).amp == amp


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "reason"), [("", "it has only"), ("0xff000000u", "other results")])
def test_the_trial_refuses_instructions_that_are_slow_or_wrong(cpu, monkeypatch, fault, reason):
    monkeypatch.setattr(
        emulated_amx, "EMULATION", emulated_amx.EMULATION.replace("0xffff0000u", fault or "0xffff0000u")
    )
    emulated_amx.emulate(monkeypatch)
    monkeypatch.setattr(cpu_check, "matrix_units", lambda _: [AMX])
    monkeypatch.setattr(cpu_check, "SHAPES", {"a": (32, 256), "b": (256, 32)})

    def opener(cl_device):
        return OpenCLDevice(cl_device).limited(vector_width=16)

    assert reason in cpu_check.cpu_trial(opener, AMX, index_of(cpu.cl_device))


@pytest.mark.slow
@pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="relays call Linux from x86-64")
@pytest.mark.parametrize(("threads", "max_arguments"), [(7, 85), (2, 16)])
def test_a_relay_gives_the_bits_of_separate_launches(threads, max_arguments):
    """Also with more shares than the machine has cores, and at every call."""
    if not any(found.driver == "PoCL" for found in list_devices()):
        skip_outside_ci("PoCL is not installed")
    shapes = {"x": (9, 13, 10, 3), "first": (3, 3, 3, 16), "second": (3, 3, 16, 8), "dy": (9, 7, 5, 8)}
    arrays, results = normal_arrays(**shapes, gamma=16, beta=16), []
    for relays in (False, True):
        device = e.open_device("pocl").limited(
            compute_units=threads, max_arguments=max_arguments, relays=relays
        )
        state = device.state()
        state.update(arrays)
        program = e.jit(normalised_block, state)
        for _ in range(20):
            state.update(arrays)
            state["y"] = np.zeros(shapes["dy"], np.float32)
            program()
        results.append({name: state[name] for name in ("y", "variance", "first", "second", "gamma")})
    assert program.launches < len(program.plan.launches) and (program.launches == 1) == (max_arguments == 85)
    np.testing.assert_equal(*results)
