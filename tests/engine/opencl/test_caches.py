from contextlib import closing
from functools import partial

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.kernels.portable.schedules import LocalTiles
from cltrain.engine.opencl import plan_cache, self_check
from cltrain.engine.opencl.builder import fill_cache
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.engine.opencl.drivers import index_of
from cltrain.engine.opencl.tuned import write_tuned
from cltrain.engine.opencl.tuner import problems_of
from cltrain.processes import Workers
from tests.engine.compare import check, normal_arrays


@pytest.fixture
def reopen(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path))
    return lambda: OpenCLDevice(device.cl_device)


def product(tensors):
    return {"y": tensors["x"] @ tensors["x"]}


def test_tuned_schedules_are_used_and_damaged_files_are_not(reopen):
    first, arrays = reopen(), normal_arrays(x=(48, 48))
    (problem,) = problems_of(first, product({"x": placeholder("x", (48, 48))}))
    default, other = problem.candidates()[:2]
    assert write_tuned(first.cache, {problem.key: other})
    assert check(reopen(), product, arrays).plan.schedules == {problem.key: other}
    check(first, product, arrays)
    for path in first.cache.folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert check(reopen(), product, arrays).plan.schedules == {problem.key: default}


def test_an_unwritable_cache_only_costs_time(reopen, tmp_path):
    (tmp_path / "devices").write_text("a file where the folder should be")
    check(reopen(), product, normal_arrays(x=(5, 5)))


def test_another_process_fills_the_cache(reopen):
    device, source = reopen(), "kernel void launch(global int *x) { *x = 1; }"
    if "Portable" in device.cl_device.platform.name:
        pytest.skip("PoCL keeps its own cache")
    with closing(Workers()) as workers:
        workers.start(1)
        assert workers.run(partial(fill_cache, index_of(device.cl_device)), ["not a kernel", source]) == [
            None,
            None,
        ]
    assert device.cache.get(device.builder._key(source)) is not None


@pytest.mark.parametrize("wrong", [False, True])
def test_a_fast_target_is_used_only_if_it_matches(reopen, monkeypatch, recwarn, wrong):
    device = reopen()
    faster = device.limited(kind="gpu", max_group_size=64).target
    monkeypatch.setattr(self_check, "_steps", lambda _: [(faster, LocalTiles(32, 32, 8, 1, 4, 4))])
    if wrong:
        build = device.builder._build

        def faulty(source):
            return build(source.replace("mad(a[", "mad(-a[") if "groups of 64" in source else source)

        monkeypatch.setattr(device.builder, "_build", faulty)
    assert device.half_target("bfloat16") == (device.target if wrong else faster)
    assert any("is wrong by" in str(warning.message) for warning in recwarn) == wrong


@pytest.mark.parametrize("wrong", [False, True])
def test_fused_attention_is_used_only_if_its_causal_form_matches(reopen, monkeypatch, recwarn, wrong):
    device = reopen()
    target = device.half_target("bfloat16")
    if not target.nvidia_arch:
        pytest.skip("needs an NVIDIA GPU with tensor cores")
    if wrong:
        build = device.builder._build

        def faulty(source):
            return build(source.replace("= seen ?", "= true ?") if "turns = min(" in source else source)

        monkeypatch.setattr(device.builder, "_build", faulty)
    assert self_check.with_attention(device, "bfloat16", target).fused_attention != wrong
    assert any("is wrong by" in str(warning.message) for warning in recwarn) == wrong


def test_programs_share_a_state_and_run_in_order(device):
    state = device.state()
    state["x"] = np.arange(4.0)
    double, bump = e.jit(lambda t: {"x": t["x"] * 2}, state), e.jit(lambda t: {"x": t["x"] + 1}, state)
    for _ in range(10):
        double()
        bump()
    np.testing.assert_array_equal(state["x"], np.arange(4) * 1024 + 1023)


def test_a_cached_plan_is_used_for_the_same_graph_alone(reopen, monkeypatch):
    planned = []
    monkeypatch.setattr(plan_cache, "MIN_NODES", 1)
    monkeypatch.setattr(
        plan_cache, "make_plan", lambda *arguments: planned.append(1) or make_plan(*arguments)
    )
    arrays, table = normal_arrays(x=2000), np.arange(2000.0)
    for scale, middle, plans in [(2.0, 0, 1), (2.0, 0, 1), (3.0, 0, 2), (3.0, 1e6, 3), (2.0, 0, 3)]:
        table[1000] = middle
        check(reopen(), lambda t, scale=scale: {"y": t["x"] * scale + table}, arrays)
        assert len(planned) == plans


def test_runs_on_one_gpu_share_a_limit_on_the_processes_that_compile(reopen, monkeypatch):
    started = []
    monkeypatch.setattr(Workers, "start", lambda self, count, prepare: started.append(count))
    monkeypatch.setattr("cltrain.engine.opencl.builder._MEMORY_PER_PROCESS", 1)
    first, second, third = builders = [reopen().builder for _ in range(3)]
    for each in builders:
        each._compiles_serially, each._threads = True, 8
    with first.building(), second.building(), third.building():
        for each in builders:
            each.start_processes(5)
    with third.building():
        third.start_processes(99)
    assert started == [5, 3, 8]
