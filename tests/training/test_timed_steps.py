"""The bench models' 16-bit steps compute the right numbers at the sizes at which they are timed.

Tiles and fusions depend on those sizes, and only a GPU is fast enough for them. Rounding moves the gradients
of a deep model far, so the portable 16-bit schedules show how far from float32 a right result can be.
"""

import numpy as np
import pytest

from cltrain.experiment.config import load_experiment
from cltrain.training import bench
from cltrain.training.plan import plan_run
from tests.benchmarks.compare import HELD_OUT, TUNED_FOR

CONFIGS = TUNED_FOR | HELD_OUT
RESULTS = {
    bench.training: lambda name: name.startswith("optimizer/velocity/") or "/moving_" in name,
    bench.prediction: lambda name: name.startswith("prediction/") and name.endswith("/output"),
}


def results_of(task, model, device, amp):
    """After one step, SGD's velocity is the gradient."""
    workload = task(plan_run(load_experiment(CONFIGS[model], [f"amp={amp}"])), device)
    state, random = workload.state, np.random.default_rng(0)
    program = workload.compile()
    # Shifts that open most ReLUs. With half shut, rounding alone moves resnet50's gradients by over 100%.
    for name, tensor in list(state.tensors.items()):
        if task is bench.training and name.endswith("/moving_mean"):
            state[name.replace("/moving_mean", "/beta")] = random.uniform(2, 3, tensor.shape)
    program()
    return {name: state[name] for name in filter(RESULTS[task], state.tensors)}


def errors_of(found, wanted):
    # Some gradients are zero but for rounding: those of a key's bias, and of a shift before batch norm.
    sizes = {name: np.linalg.norm(array) for name, array in wanted.items()}
    floor = 0.01 * np.median(list(sizes.values()))
    return {name: np.linalg.norm(found[name] - wanted[name]) / max(sizes[name], floor) for name in wanted}


@pytest.mark.slow
@pytest.mark.parametrize("task", RESULTS)
@pytest.mark.parametrize("model", CONFIGS)
def test_tensor_cores_are_as_close_to_float32_as_the_portable_schedules(device, model, task):
    if device.kind != "gpu" or not device.half_target("bfloat16").matrix_unit:
        pytest.skip("needs an NVIDIA GPU with tensor cores")
    wanted = results_of(task, model, device, "off")
    fast, portable = (
        errors_of(results_of(task, model, each, "bf16"), wanted) for each in (device, device.limited())
    )
    for name, errors in {"tensor cores": fast, "portable": portable}.items():
        print(f"{name}: median {np.median(list(errors.values())):.1e}, largest {max(errors.values()):.1e}")
    # The least steady is vgg, at 0.19, which is about as far as PyTorch's bf16 moves it.
    assert np.median(list(portable.values())) < 0.25
    assert {name: error for name, error in fast.items() if not error <= 2 * portable[name] + 0.01} == {}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["transformer", "vit", "long_text"])
def test_groups_that_race_for_tiles_give_the_same_bits(device, model):
    if device.kind != "gpu" or not device.half_target("bfloat16").warpgroups:
        pytest.skip("needs an NVIDIA sm_90 GPU")
    first, second = (results_of(bench.training, model, device, "bf16") for _ in range(2))
    assert first and [name for name in first if not np.array_equal(first[name], second[name])] == []
