"""Muon against PyTorch's, which rounds to bfloat16, and against its definition by singular values."""

import numpy as np
import pytest
import yaml

from cltrain.engine import jit, open_device
from cltrain.optim.optimizers import Optimizer
from tests.catalogue.running import assert_close

CASES = {
    "muon: {lr: 0.02}": (24, 40),
    "muon: {lr: 0.3, momentum: 0.6, nesterov: false, ns_steps: 3, weight_decay: 0}": (3, 3, 5, 16),
    "muon: {lr: 0.1, adjust_lr_fn: match_rms_adamw, ns_coefficients: [2, -1.5, 0.5], weight_decay: 2}": (
        40,
        9,
    ),
}
COVERS = {"optimizer": CASES}


def stepper(device, optimizer, weight, amp="off"):
    """A function from a gradient to the next weight."""
    hyper, state = {"lr": optimizer.lr, **optimizer.hyperparameters()}, device.state()
    state.update({f"hyper/{name}": float(x) for name, x in hyper.items()})
    state.update({"weight": weight, "gradient": 0 * weight, "momentum": 0 * weight})

    def update(now):
        new, slots = optimizer.update(
            now["weight"], now["gradient"], now, {k: now[f"hyper/{k}"] for k in hyper}
        )
        return {"weight": new, **slots}

    program = jit(update, state, amp)

    def step(gradient):
        state["gradient"] = gradient
        program()
        return state["weight"]

    return step


@pytest.mark.parametrize("amp", ["off", "bf16", "fp16"])
@pytest.mark.parametrize(("case", "shape"), CASES.items())
def test_it_tracks_pytorch(torch, case, shape, amp):
    entry, generator = yaml.safe_load(case), np.random.default_rng(0)
    weight = generator.normal(size=shape) * entry["muon"]["lr"] / 10
    step = stepper(open_device("numpy"), Optimizer.parse(entry), weight, amp)
    expected = torch.tensor(weight.reshape(-1, shape[-1]).T, dtype=torch.float32)
    peer = torch.optim.Muon([expected], **entry["muon"])
    for _ in range(20):
        gradient = generator.normal(size=shape).astype("f4")
        expected.grad = torch.tensor(gradient.reshape(-1, shape[-1]).T)
        peer.step()
        assert_close(step(gradient), expected.T.reshape(shape), tolerance=0.05)


@pytest.mark.parametrize("shape", [(3, 3, 2, 7), (5, 20)])
def test_a_step_applies_the_polynomial_to_each_singular_value(device, shape):
    weight, gradient = np.random.default_rng(0).normal(size=(2, *shape))
    optimizer = Optimizer.parse({"muon": {"lr": 0.5, "ns_steps": 2, "normalize_weights": True}})
    left, values, right = np.linalg.svd(gradient.reshape(-1, shape[-1]), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(2):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    kept = weight * shape[-1] ** 0.5 / np.linalg.norm(weight) * (1 - 0.5 * 0.1)
    expected = kept - 0.5 * (2 if shape == (5, 20) else 1) * (left * values @ right).reshape(shape)
    assert_close(stepper(device, optimizer, weight)(gradient), expected)


def test_zeros_stay_zeros():
    optimizer, zeros = Optimizer.parse({"muon": {"normalize_weights": True}}), np.zeros((4, 6))
    assert not stepper(open_device("numpy"), optimizer, zeros)(zeros).any()
