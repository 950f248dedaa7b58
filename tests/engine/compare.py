"""Runs a function on a device and holds every result to the float64 reference."""

import numpy as np

from cltrain.engine.reference.interpreter import evaluate
from cltrain.engine.tracing import jit, with_precision

# Relative L2 error. Under amp a value near a rounding boundary may go either way.
TOLERANCE = {"off": 2e-5, "bf16": 1e-2, "fp16": 2e-3}

# Limits to impose on whichever device the tests run on.
TARGETS = {
    "native": {},
    "gpu": {"kind": "gpu", "compute_units": 4, "max_group_size": 256, "local_bytes": 32768},
    "small gpu": {
        "kind": "gpu",
        "compute_units": 2,
        "max_group_size": 16,
        "local_bytes": 2048,
        "max_arguments": 8,
        "max_buffer_bytes": 2**17,
        "alignment": 4096,
    },
    "narrow cpu": {"kind": "cpu", "compute_units": 64, "vector_width": 4, "max_arguments": 8},
}


def on_target(device, name):
    return device.limited(**TARGETS[name]) if TARGETS[name] else device


def normal_arrays(seed=0, **shapes):
    random = np.random.default_rng(seed)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def check(device, function, arrays, amp="off", tolerance=None):
    """Returns the program. It runs twice, so that nothing can rely on memory that starts as zeros."""
    state = device.state()
    state.update(arrays)
    graph = with_precision(dict(function(state.tensors)), amp)
    expected = evaluate(graph, arrays, np.float64)
    program = jit(function, state, amp)
    results = []
    for _ in range(2):
        for name in graph:
            tensor = state.tensors[name]
            poison = np.nan if tensor.dtype == "float32" else 77
            state[name] = arrays[name] if name in arrays else np.full(tensor.shape, poison, tensor.dtype)
        program()
        results.append({name: state[name] for name in graph})
    for name, wanted in expected.items():
        np.testing.assert_array_equal(results[0][name], results[1][name], f"{name} differs between runs")
        assert_close(results[0][name], wanted, tolerance or TOLERANCE[amp], name)
    for name in arrays.keys() - graph.keys():
        np.testing.assert_array_equal(state[name], arrays[name], f"{name} was overwritten")
    return program


def assert_close(found, wanted, tolerance, name):
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(found, wanted, name)
        return
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(found[~finite], wanted[~finite], name)
    error = np.linalg.norm(found[finite] - wanted[finite])
    # Inputs are of order 1, so a result that cancels to nothing is held to that scale.
    scale = max(np.linalg.norm(wanted[finite]), 0.1 * np.sqrt(wanted.size))
    assert error <= tolerance * scale, f"{name}: error {error / scale:.1e}"
