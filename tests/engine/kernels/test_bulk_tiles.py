"""Products whose operands sm_90's copy engine moves. Only such a GPU can check their values."""

from dataclasses import replace

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.kernels.nvidia.bulk import BulkTiles
from cltrain.engine.opencl.self_check import with_copy_engine
from cltrain.engine.tracing import with_precision
from tests.engine.bench_plans import H100
from tests.engine.compare import check, normal_arrays


def dense(t):
    """Each operand in both directions, with results that stay float32."""
    y = t["x"] @ t["w"]
    dx, dw = e.grad((y * t["dy"]).sum(), [t["x"], t["w"]])
    return {"y": y, "dx": dx, "w": t["w"] - dw}


def normalised(t):
    """Rounded results, with column sums, deviations and loads in the epilogue."""
    hidden, mean, variance = e.batch_norm(t["x"] @ t["w"], t["gamma"], t["beta"], 1e-5)
    y = e.tanh(hidden) @ t["second"].mT
    names = ["w", "second", "gamma", "beta"]
    gradients = e.grad((y * t["dy"]).sum(), [t[name] for name in names])
    return {"mean": mean, "variance": variance, "y": y} | {
        f"by {x}": g for x, g in zip(names, gradients, strict=True)
    }


def joined(t):
    x = e.concat([t["x"] @ t["first"], t["x"] @ t["second"]], 1)
    return {"y": x @ t["w"], "as a": x.mT @ t["x"], "as b": t["x"].mT @ x}


def whole_then_joined(t):
    """Two products of the same shapes and layouts."""
    y = e.tanh(t["x"].mT @ t["whole"])
    x = e.concat([t["x"] @ y[:, : t["first"].shape[1]], t["x"] @ t["second"]], 1)
    return {"y": t["x"].mT @ x}


def odd_columns(t):
    """The epilogue then takes single values."""
    y = t["x"] @ t["table"].mT + t["bias"]
    return {"y": y, "sums": e.tanh(y).sum(0)}


def views(t):
    """Maps that start inside their tensors, have four axes, and repeat for a batch."""
    by_head = t["x"][:, 8:, :, 16:].permute(0, 2, 1, 3)
    return {"y": by_head @ t["w"][:, 8:, 24:]}


def adapted(t):
    return {"y": e.tanh(t["x"] @ t["w"] + t["u"] @ t["b"] + t["x"] @ t["other"]) @ t["w"].mT}


def side_by_side(t):
    """Two rounded products in one launch, whose groups claim tiles of one step and of two."""
    return {"y": (t["x"] @ t["w"]).mT @ (t["u"] @ t["b"])}


CASES = {
    "side by side": (side_by_side, {"x": (6000, 40), "w": (40, 504), "u": (6000, 72), "b": (72, 256)}),
    "dense": (dense, {"x": (603, 200), "w": (200, 328), "dy": (603, 328)}),
    "more than a band of rows": (dense, {"x": (2500, 72), "w": (72, 392), "dy": (2500, 392)}),
    "smaller than a box": (dense, {"x": (24, 8), "w": (8, 40), "dy": (24, 40)}),
    "odd columns": (odd_columns, {"x": (515, 72), "table": (301, 72), "bias": 301}),
    "views": (views, {"x": (2, 148, 3, 88), "w": (3, 80, 160)}),
    "batched": (dense, {"x": (3, 140, 72), "w": (3, 72, 136), "dy": (3, 140, 136)}),
    "normalised": (
        normalised,
        {
            "x": (1100, 264),
            "w": (264, 536),
            "gamma": 536,
            "beta": 536,
            "second": (136, 536),
            "dy": (1100, 136),
        },
    ),
    "joined": (joined, {"x": (300, 80), "first": (80, 128), "second": (80, 72), "w": (200, 88)}),
    "whole, then joined": (
        whole_then_joined,
        {"x": (304, 80), "whole": (304, 208), "first": (80, 128), "second": (80, 80)},
    ),
    "adapted": (
        adapted,
        {"x": (700, 136), "w": (136, 272), "other": (136, 272), "u": (700, 8), "b": (8, 272)},
    ),
}


def arrays_of(name):
    """Scaled so that tanh does not saturate."""
    return {key: 0.2 * array for key, array in normal_arrays(**CASES[name][1]).items()}


def graph_of(name, amp="bf16"):
    return with_precision(
        CASES[name][0]({key: placeholder(key, x.shape) for key, x in arrays_of(name).items()}), amp
    )


def imposed(graph, target, columns, splits=1):
    problems, schedule = make_plan(graph, target).problems, BulkTiles(128, columns, 64, splits)
    return {key: schedule for key, problem in problems.items() if problem.allows(schedule)}


@pytest.mark.parametrize("name", CASES)
def test_tensor_maps_describe_every_operand(name):
    graph = graph_of(name)
    plan = make_plan(graph, H100, imposed(graph, H100, 128))
    assert all(isinstance(schedule, BulkTiles) for schedule in plan.schedules.values())


@pytest.mark.parametrize("first", [128, 96])
def test_a_joined_operand_does_not_inherit_boxes_that_cross_its_parts(first):
    shapes = CASES["whole, then joined"][1] | {"first": (80, first), "second": (80, 208 - first)}
    graph = with_precision(whole_then_joined({k: placeholder(k, x) for k, x in shapes.items()}), "bf16")
    texts = [launch.source.text for launch in make_plan(graph, H100, imposed(graph, H100, 144)).launches]
    assert "BulkTiles(rows=128, columns=144" in "".join(texts)
    assert "BulkTiles(rows=128, columns=144" not in [x for x in texts if "matmul" in x][-1]


@pytest.mark.parametrize("name", ["side by side", "normalised"])
def test_rounded_products_that_share_a_launch_claim_their_tiles(name):
    graph, target = graph_of(name), replace(H100, compute_units=3)
    for launch in make_plan(graph, target, imposed(graph, target, 256)).launches:
        if "claims=True" in launch.source.text:
            assert launch.source.text.count("// matmul") > 1
            return
    pytest.fail("no product claims its tiles")


def test_a_sum_of_products_is_one_main_loop():
    graph = graph_of("adapted")
    plan = make_plan(graph, H100, imposed(graph, H100, 128))
    products = [launch for launch in plan.launches if "matmul" in launch.name]
    assert [launch.flops for launch in products] == [2 * 700 * 272 * (136 + 8 + 136), 2 * 700 * 272 * 136]


def bulk_device(device, **limits):
    target = device.half_target("bfloat16")
    if not target.warpgroups:
        pytest.skip("needs an NVIDIA sm_90 GPU")
    return device.limited(**vars(device.extended(with_copy_engine, "bfloat16", target)) | limits)


@pytest.mark.parametrize(
    ("columns", "splits", "units", "amp"),
    [
        (192, 1, 4, "bf16"),
        (144, 1, 132, "fp16"),
        (64, 2, 6, "bf16"),
        (176, 1, 3, "bf16"),
        (256, 1, 3, "bf16"),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_values(device, name, columns, splits, units, amp):
    """With few compute units, each group takes many tiles."""
    device = bulk_device(device, compute_units=units)
    schedules = imposed(graph_of(name, amp), device.target, columns, splits)
    program = check(device.with_schedules(schedules), CASES[name][0], arrays_of(name), amp)
    assert any("BulkTiles" in source.text for source in program.plan.sources)


@pytest.mark.slow
def test_an_operand_of_more_than_two_gigabytes(device):
    """Small integers have exact sums."""
    rows, depth, state = 1_100_003, 1024, bulk_device(device).state()
    state["w"] = w = np.random.default_rng(0).integers(-1, 2, (depth, 128)).astype(np.float32)

    def function(t):
        x = (e.iota(rows)[:, None] + e.iota(depth)) % 7 - 3
        return {"y": x.astype("float32") @ t["w"]}

    program = e.jit(function, state, "bf16")
    program()
    assert any("BulkTiles" in source.text for source in program.plan.sources)
    period = ((np.arange(7)[:, None] + np.arange(depth)) % 7 - 3).astype(np.float32) @ w
    np.testing.assert_allclose(state["y"], np.resize(period, (rows, 128)), rtol=2**-8)
