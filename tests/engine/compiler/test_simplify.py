import re

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.graph.tensor import placeholder
from tests.engine.bench_plans import CPU, H100
from tests.engine.compare import check, normal_arrays, on_target


def group_norm(t):
    y = e.standardize(t["x"], (1, 3), 1e-5)
    return {"y": y, "dx": e.grad((y * t["dy"]).sum(), [t["x"]])[0]}


@pytest.mark.parametrize("target", ["native", "gpu"])
def test_groups_of_a_few_channels(device, target):
    check(on_target(device, target), group_norm, normal_arrays(x=(3, 70, 8, 6), dy=(3, 70, 8, 6)))


@pytest.mark.parametrize(("target", "width"), [(CPU, 16), (H100, 4)])
def test_groups_of_a_few_channels_are_streamed_in_whole_vectors(target, width):
    tensors = {name: placeholder(name, (8, 4096, 8, 6)) for name in ("x", "dy")}
    large = [x for x in make_plan(group_norm(tensors), target).launches if x.bytes_moved > 2**22]
    assert large and all(f"in vectors of {width}" in launch.source.text for launch in large)
    assert not any(re.search(r"\d{6} elements in vectors of [12],", x.source.text) for x in large)


@pytest.mark.parametrize("axes", [(0, 2), (0, 1, 3), (0, 2, 4), (2, 4)])
def test_reductions_over_scattered_axes(device, axes):
    def function(t):
        return {"max": t["x"].max(axes), "sum": t["x"].sum(axes), "variance": e.moments(t["x"], axes)[1]}

    check(device, function, normal_arrays(x=(33, 2, 40, 3, 5)))


def test_a_variance_in_two_stages_survives_a_large_mean(device):
    (x,) = normal_arrays(x=(200, 3, 4)).values()
    state = device.state()
    state["x"] = x + 1000
    e.jit(lambda t: {"variance": e.moments(t["x"], (0, 2))[1]}, state)()
    np.testing.assert_allclose(state["variance"], x.var((0, 2)), rtol=1e-3)
