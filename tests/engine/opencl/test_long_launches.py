"""Launches that a watchdog would end, and the order of groups that a chained launch needs."""

import random
from dataclasses import replace

import pyopencl as cl
import pytest

import cltrain.engine as e
from cltrain.engine.kernels import watchdog
from cltrain.engine.kernels.kernel import Body
from cltrain.engine.opencl import launch_list, self_check, start_order
from cltrain.engine.opencl.device import OpenCLDevice
from cltrain.errors import RunError
from tests.engine.bench_plans import CHIPS, H100, PORTABLE_GPU
from tests.engine.compare import check, normal_arrays, on_target


@pytest.mark.parametrize("seed", range(20))
def test_pieces_hold_every_group_once_and_little_work(seed):
    draw = random.Random(seed).randint
    sizes = [(draw(1, 500), draw(0, 10 ** draw(8, 13))) for _ in range(draw(1, 4))]
    bodies = [Body("", "", "", {}, {}, groups, 256, flops=flops) for groups, flops in sizes]
    work = [flops / groups for groups, flops in sizes for _ in range(groups)]
    pieces = watchdog.pieces(bodies, replace(PORTABLE_GPU, compute_units=3))
    assert [group for piece in pieces for group in piece] == [*range(len(work))]
    for piece in pieces:
        assert 0 < len(piece) <= 3 or 0 < sum(work[group] + 1 for group in piece) <= 3.001e10
    assert len(pieces) <= 1 + 2 * sum(work) / 3e10


@pytest.mark.parametrize(
    ("target", "name", "count"),
    [(CHIPS["dg2"], "attention", 8), (CHIPS["dg2"], "matmul", 1), (H100, "attention", 1)],
)
def test_only_what_runs_on_matrix_units_gets_longer_pieces(target, name, count):
    body = Body(name, "", "", {}, {}, 8000, 256, flops=75 * 10**9 * target.compute_units)
    assert len(watchdog.pieces([body], target)) == count


def test_a_launch_in_pieces_gives_the_same_results(device, monkeypatch):
    monkeypatch.setattr(watchdog, "FLOPS_PER_UNIT", 1e4)
    arrays = normal_arrays(x=(700, 9), w=(9, 70), v=20_000)
    program = check(on_target(device, "gpu"), lambda t: {"y": t["x"] @ t["w"], "v": t["v"] * 2}, arrays)
    assert max(len(source.pieces) for source in program.plan.sources) > 2
    assert all(launch.seconds > 0 for launch in program.profile(1))


def test_a_reset_is_explained_where_launches_go_through_pyopencl(device, monkeypatch):
    """As they do on Windows."""

    def reset(*_):
        raise cl.RuntimeError(
            cl._cl._ErrorRecord("clEnqueueNDRangeKernel", cl.status_code.OUT_OF_RESOURCES, "")
        )

    monkeypatch.setattr(launch_list, "_raw_enqueue", lambda: None)
    state = device.state()
    state.update(normal_arrays(x=4))
    program = e.jit(lambda t: {"x": t["x"] + 1}, state)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", reset)
    with pytest.raises(RunError, match="may have reset the GPU"):
        program()


def test_groups_that_start_in_the_wrong_order_are_noticed(device, monkeypatch):
    assert device.kind != "gpu" or start_order.starts_in_order(device)
    reversed_order = start_order.SOURCE.replace("get_group_id(0)", "get_num_groups(0) - 1 - get_group_id(0)")
    monkeypatch.setattr(start_order, "SOURCE", reversed_order)
    assert not start_order.starts_in_order(device)
    monkeypatch.setattr(start_order, "SOURCE", reversed_order.replace("get_num_groups(0) - 1 -", "0 *"))
    assert start_order.starts_in_order(device)


def test_a_wrong_order_turns_off_chains_and_nothing_else(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(self_check, "nvidia_arch", lambda _: 86)
    monkeypatch.setattr(self_check, "starts_in_order", lambda _: False)
    monkeypatch.setattr(self_check.Check, "outputs", lambda *_: {})
    monkeypatch.setattr(self_check, "_with_schedule", lambda check, *_: check)
    monkeypatch.setattr(self_check, "_passes", lambda *_: True)
    for _ in range(2):
        with pytest.warns(UserWarning, match="not chained"):
            target = OpenCLDevice(device.cl_device).half_target("bfloat16")
        assert (target.chains, target.local_bytes) == (False, 99 * 1024)
