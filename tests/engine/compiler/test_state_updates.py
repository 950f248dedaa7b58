"""A program reads the state as it was before the call, however its writes are placed."""

import numpy as np
import pytest

import cltrain.engine as e
from cltrain.errors import InputError
from tests.engine.compare import check, normal_arrays, on_target

UPDATES = {
    "swap": lambda t: {"a": t["b"], "b": t["a"]},
    "crossed": lambda t: {"a": t["a"] + t["b"].mT, "b": t["b"] - t["a"].mT},
    "own transpose": lambda t: {"a": t["a"].mT},
    "own product": lambda t: {"a": t["a"] @ t["a"], "b": t["b"] + t["a"] @ t["b"]},
    "own rows": lambda t: {"a": t["a"] - t["a"].mean(1, keepdims=True), "b": e.softmax(t["b"], 0)},
    "one value twice": lambda t: dict.fromkeys("abc", t["a"] * 2),
    "read late": lambda t: {"a": t["a"] + 1, "c": ((t["a"] + 1) @ t["b"]).sum() * t["a"]},
    "unchanged and constant": lambda t: {
        "a": t["a"],
        "b": e.full((40, 40), 3),
        "c": e.constant(np.arange(5)),
    },
}


@pytest.mark.parametrize("target", ["native", "gpu"])
@pytest.mark.parametrize("name", UPDATES)
def test_update(device, name, target):
    check(on_target(device, target), UPDATES[name], normal_arrays(a=(40, 40), b=(40, 40)))


def test_a_program_with_nothing_to_do_runs(device):
    assert check(device, lambda t: {"a": t["a"]}, normal_arrays(a=3)).launches == 0


def test_long_and_wide_expressions_are_cut_to_the_limits(device):
    arrays = normal_arrays(**{f"x{i}": 64 for i in range(30)})

    def function(tensors):
        deep = tensors["x0"]
        for _ in range(400):
            deep = (deep * 0.99 + 0.01)[::-1]
        return {"deep": deep, "wide": sum(tensors.values())}

    program = check(device.limited(max_arguments=6), function, arrays)
    assert max(len(x.source.buffers) for x in program.plan.launches) <= 6


def test_a_tensor_beyond_the_largest_buffer_is_refused(device):
    state = device.limited(max_buffer_bytes=4096).state()
    state["x"] = np.ones((64, 8))
    with pytest.raises(InputError, match=r"\(64, 64\) needs 16,384 bytes.*smaller batch"):
        e.jit(lambda t: {"y": (t["x"] @ t["x"].mT) @ t["x"]}, state)
