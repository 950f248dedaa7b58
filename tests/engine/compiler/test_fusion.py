"""What must not cost a pass over memory of its own."""

import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import kernels_of, make_plan
from cltrain.engine.graph.composites import gelu, tanh_gelu
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.kernels.choice import Chooser
from cltrain.engine.kernels.launch_source import generate
from cltrain.engine.tracing import with_precision
from tests.engine.bench_plans import CPU, H100, PORTABLE_GPU

X, KERNEL = placeholder("x", (64, 32, 32, 16)), placeholder("kernel", (3, 3, 16, 64))
GAMMA, BETA, MEAN, VARIANCE = (placeholder(name, (64,)) for name in ("gamma", "beta", "mean", "variance"))
CONVOLVED = e.conv2d(X, KERNEL, padding=((1, 1), (1, 1)))


def large_launches(graph, target, amp="off"):
    launches = make_plan(with_precision(graph, amp), target).launches
    return [(launch.name, launch.bytes_moved >> 20) for launch in launches if launch.bytes_moved > 2**20]


@pytest.mark.parametrize("target", [CPU, PORTABLE_GPU])
def test_stored_statistics_are_applied_inside_the_convolution(target):
    y = e.relu((CONVOLVED - MEAN) * (GAMMA / e.sqrt(VARIANCE + 1e-5)) + BETA)
    assert large_launches({"y": y}, target) == [("conv", 4 + 16)]


@pytest.mark.parametrize("target", [CPU, PORTABLE_GPU])
def test_batch_statistics_come_from_the_convolution_and_the_rest_is_one_pass(target):
    y = e.max_pool(e.relu(e.batch_norm(CONVOLVED, GAMMA, BETA, 1e-5)[0]), (2, 2), (2, 2))
    assert large_launches({"y": y}, target) == [("conv", 4 + 16), ("map", 16 + 4)]


def test_a_normalised_convolution_is_stored_in_16_bits():
    y = e.conv2d(e.batch_norm(CONVOLVED, GAMMA, BETA, 1e-5)[0], placeholder("next", (1, 1, 64, 16)))
    assert large_launches({"y": y}, H100, "bf16")[1:3] == [("conv", 2 + 8), ("map", 8 + 8)]


@pytest.mark.parametrize("activation", [gelu, tanh_gelu])
@pytest.mark.parametrize(("target", "amp"), [(CPU, "off"), (PORTABLE_GPU, "off"), (H100, "bf16")])
def test_the_backward_pass_reads_a_costly_slope_that_the_forward_pass_kept(activation, target, amp):
    x, first, bias = placeholder("x", (4096, 256)), placeholder("w", (256, 2048)), placeholder("b", (2048,))
    y = activation(x @ first + bias) @ placeholder("second", (2048, 256))
    graph = with_precision({"gradient": e.grad((y * y).sum(), [first])[0]}, amp)
    kernels = kernels_of(graph, target, Chooser(target, {}))
    (costly,) = (kernel for kernel in kernels if "exp(" in generate(kernel, target).code)
    assert costly.family == "contraction" and [x.size for x in costly.writes] == [4096 * 2048] * 2
