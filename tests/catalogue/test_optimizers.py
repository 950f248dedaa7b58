"""Optimizers and schedulers track PyTorch over 50 steps."""

import numpy as np
import pytest
import yaml

from cltrain.engine import jit
from cltrain.optim.optimizers import Optimizer
from cltrain.optim.schedulers import Scheduler
from tests.catalogue.running import assert_close

STEPS, EPOCHS, EPOCH_STEPS, PEAK = 50, 10, 5, 0.3

OPTIMIZERS = [
    "sgd",
    "sgd: {lr: 0.1, momentum: 0.9, weight_decay: 0.01}",
    "sgd: {lr: 0.1, momentum: 0.9, nesterov: true}",
    "sgd: {lr: 0.1, momentum: 0.8, dampening: 0.3}",
    "adam",
    "adam: {lr: 0.1, betas: [0.0, 0.9], eps: 0.001, weight_decay: 0.1}",
    "adam: {lr: 0.1, betas: [0.5, 0.5], amsgrad: true}",
    "adamw",
    "adamw: {lr: 0.1, weight_decay: 0.3}",
    "rmsprop",
    "rmsprop: {lr: 0.1, alpha: 0.9, eps: 0.001, weight_decay: 0.1, momentum: 0.5, centered: true}",
]
PEER_NAMES = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}

# PyTorch's scheduler, its options, and how many of our steps pass between two of its own.
SCHEDULERS = {
    "constant": ("ConstantLR", {"factor": 1}, 1),
    "step: 3": ("StepLR", {"step_size": 3}, EPOCH_STEPS),
    "step: {milestones: [2, 7], gamma: 0.5}": (
        "MultiStepLR",
        {"milestones": [2, 7], "gamma": 0.5},
        EPOCH_STEPS,
    ),
    "exponential: 0.8": ("ExponentialLR", {"gamma": 0.8}, EPOCH_STEPS),
    "linear: {min_lr: 0.03}": ("LinearLR", {"start_factor": 1, "end_factor": 0.1, "total_iters": STEPS}, 1),
    "cosine: {min_lr: 0.01}": ("CosineAnnealingLR", {"T_max": STEPS, "eta_min": 0.01}, 1),
    "one_cycle": ("OneCycleLR", {"max_lr": PEAK, "total_steps": STEPS, "cycle_momentum": False}, 1),
    "one_cycle: {pct_start: 0.45, div_factor: 5, final_div_factor: 7, anneal_strategy: linear}": (
        "OneCycleLR",
        {"max_lr": PEAK, "total_steps": STEPS, "cycle_momentum": False, "pct_start": 0.45}
        | {"div_factor": 5, "final_div_factor": 7, "anneal_strategy": "linear"},
        1,
    ),
}
PLATEAUS = [
    "plateau: {patience: 2, factor: 0.5}",
    "plateau: {patience: 0, factor: 0.7, threshold: 0.05, cooldown: 2, min_lr: 0.01}",
]
COVERS = {"optimizer": OPTIMIZERS, "scheduler": [*SCHEDULERS, *PLATEAUS]}


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_optimizer(torch, device, case):
    entry = yaml.safe_load(case)
    name, options = (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
    optimizer, generator = Optimizer.parse(entry), np.random.default_rng(0)
    hyper = {"lr": optimizer.lr, **optimizer.hyperparameters()}
    state = device.state()
    state.update(hyper | dict.fromkeys(["gradient", *optimizer.slots()], np.zeros((7, 3))))
    # Weights as small as a step, so that a wrong step cannot hide in them.
    state.update({"count": 1, "weight": generator.normal(size=(7, 3)) * optimizer.lr})

    def update(now):
        coefficients = optimizer.coefficients({key: now[key] for key in hyper}, now["count"])
        weight, slots = optimizer.update(now["weight"], now["gradient"], now, coefficients)
        return {"weight": weight, "count": now["count"] + 1, **slots}

    program = jit(update, state)
    expected = torch.tensor(state["weight"], dtype=torch.float64)
    peer = getattr(torch.optim, PEER_NAMES[name])([expected], **options)
    for step in range(STEPS):
        state["gradient"] = generator.normal(size=(7, 3))
        expected.grad = torch.tensor(state["gradient"], dtype=torch.float64)
        program()
        peer.step()
        assert_close(state["weight"] / optimizer.lr, expected / optimizer.lr, f"step {step}", tolerance=2e-6)


def our_rates(device, scheduler, epochs=EPOCHS, epoch_steps=EPOCH_STEPS, scores=(), maximise=False):
    state = device.state()
    hyper = scheduler.hyperparameters(epochs, epoch_steps) | scheduler.feedback([], maximise)
    state.update({name: float(value) for name, value in hyper.items()} | {"peak": PEAK, "count": 0})
    program = jit(
        lambda now: {"rate": scheduler.rate(now["peak"], now["count"], now), "count": now["count"] + 1}, state
    )
    for step in range(epochs * epoch_steps):
        state.update(scheduler.feedback(scores[:step], maximise))
        program()
        yield float(state["rate"])


def peer_rates(torch, name, options, period, scores=None):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=PEAK)
    peer = getattr(torch.optim.lr_scheduler, name)(optimizer, **options)
    for step in range(1, STEPS + 1):
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        if step % period == 0:
            peer.step(*([] if scores is None else [scores[step - 1]]))


@pytest.mark.parametrize("case", SCHEDULERS)
def test_scheduler(torch, device, case):
    found = list(our_rates(device, Scheduler.parse(yaml.safe_load(case))))
    np.testing.assert_allclose(found, list(peer_rates(torch, *SCHEDULERS[case])), rtol=2e-5)


@pytest.mark.parametrize("case", [case for case in SCHEDULERS if "milestones" not in case])
def test_a_warm_up_climbs_to_the_start_of_the_same_curve(torch, device, case):
    scheduler = Scheduler.parse(yaml.safe_load(case)).model_copy(update={"warmup_epochs": 1})
    curve = list(peer_rates(torch, *SCHEDULERS[case]))
    climb = [curve[0] * (step + 1) / EPOCH_STEPS for step in range(EPOCH_STEPS)]
    np.testing.assert_allclose(list(our_rates(device, scheduler, EPOCHS + 1)), climb + curve, rtol=2e-5)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("case", PLATEAUS)
def test_plateau(torch, device, case, mode):
    entry = yaml.safe_load(case)
    trend = np.linspace(0, 0.3 if mode == "max" else -0.3, STEPS)
    scores = list(np.random.default_rng(0).uniform(1, 1.2, STEPS) + trend)
    found = list(our_rates(device, Scheduler.parse(entry), STEPS, 1, scores, mode == "max"))
    expected = list(peer_rates(torch, "ReduceLROnPlateau", {"mode": mode, **entry["plateau"]}, 1, scores))
    assert len(set(expected)) > 3
    np.testing.assert_allclose(found, expected, rtol=2e-5)
