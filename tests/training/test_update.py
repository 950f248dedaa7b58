"""Groups, clipping, accumulation, averaging and thawing, as whole steps beside PyTorch."""

import numpy as np
import pytest

from cltrain.optim import loss_scale
from cltrain.training.update import FAILED_STEP, STEP, UPDATES
from tests.tiny import prepare_step, tiny

PLAIN = ("model.3.rate=0", "data.shuffle=false")
SGD = "optimizer={sgd: {lr: 0.1, momentum: 0.9}}"
GROUPS = (
    "optimizer.groups={dense_2: {lr: 0.03}, '*/bias': {weight_decay: 0}, batch_norm_1: {weight_decay: 0.5}}"
)
THAW = ("model.0.trainable={from_epoch: 2}", "model.1.trainable={from_epoch: 3}")
EVERYTHING = (SGD, GROUPS, *THAW, "train={accumulate: 2, clip_value: 0.1, clip_norm: 0.3, ema: 0.8}")
NAMES = {
    "dense_1/kernel": "0.weight",
    "batch_norm_1/gamma": "1.weight",
    "batch_norm_1/beta": "1.bias",
    "batch_norm_1/moving_mean": "1.running_mean",
    "batch_norm_1/moving_variance": "1.running_var",
    "dense_2/kernel": "3.weight",
    "dense_2/bias": "3.bias",
}


def train(step, epochs):
    for epoch in range(1, epochs + 1):
        if epoch == 1 or epoch in step.plan.pipeline.network.unfreezing_epochs:
            program = step.compile(epoch)
        for _ in range(step.plan.steps_per_epoch):
            program()
    return program


def learned(step):
    passing = ("totals/", "loss_scale/", STEP, "learning_rate")
    return {name: step.state[name] for name in step.changing if not name.startswith(passing)}


def train_peer(torch, step, epochs):
    """The weights after each step, from those that the step holds now."""
    nn, split, experiment = torch.nn, step.plan.dataset.splits["train"], step.plan.experiment
    options, rule = experiment.train, experiment.optimizer
    peer = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.SiLU(), nn.Linear(8, 3)).double()
    peer.load_state_dict(
        {NAMES[name]: torch.tensor(step.state[f"weights/{name}"].T) for name in NAMES}, False
    )
    groups = [{"params": peer[0].parameters()}, {"params": peer[1].parameters()}]
    groups += [{"params": [peer[3].weight]}, {"params": [peer[3].bias]}]
    if rule.groups:
        groups[1]["weight_decay"], groups[3]["weight_decay"] = 0.5, 0
        groups[2]["lr"] = groups[3]["lr"] = 0.03
    sgd = rule.type_name == "sgd"
    optimizer = torch.optim.SGD(groups, 0.1, momentum=0.9) if sgd else torch.optim.AdamW(groups, 0.01)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * (5 // options.accumulate))
    thaws, history = step.plan.pipeline.network.unfreezing_epochs or [1, 1], []
    for epoch in range(1, epochs + 1):
        peer[0].requires_grad_(epoch >= thaws[0])
        peer[1].requires_grad_(epoch >= thaws[1]).train(epoch >= thaws[1])
        for batch in range(5 // options.accumulate * options.accumulate):
            x, y = (torch.tensor(array[batch * 16 :][:16]) for array in split.arrays())
            (nn.functional.cross_entropy(peer(x.double()), y.long()) / options.accumulate).backward()
            if (batch + 1) % options.accumulate:
                continue
            if options.clip_value:
                nn.utils.clip_grad_value_(peer.parameters(), options.clip_value)
            if options.clip_norm:
                nn.utils.clip_grad_norm_(peer.parameters(), options.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
            cosine.step()
            history.append({name: peer.state_dict()[NAMES[name]].numpy().T.copy() for name in NAMES})
    return history


def assert_tracks_pytorch(torch, overrides, device=None):
    step = prepare_step(tiny(*PLAIN, "scheduler=cosine", "train.epochs=4", "amp=off", *overrides), device)
    history = train_peer(torch, step, 4)
    train(step, 4)
    shares = (step.plan.experiment.train.ema or 0.0) ** np.arange(len(history))[::-1]
    for name in NAMES:
        average = np.average([weights[name] for weights in history], axis=0, weights=shares)
        np.testing.assert_allclose(
            step.state[step.update.live(name)], history[-1][name], atol=5e-6, err_msg=name
        )
        np.testing.assert_allclose(step.state[f"weights/{name}"], average, atol=5e-6, err_msg=name)


@pytest.mark.parametrize(
    "overrides",
    [
        (GROUPS,),
        (SGD, "train.clip_norm=0.3"),
        (SGD, "train.clip_norm=100"),
        (SGD, "train.clip_value=0.03"),
        (SGD, "train.accumulate=2"),
        ("train.accumulate=5",),
        ("train.ema=0.9",),
        ("train.ema=true",),
        THAW,
    ],
    ids=" ".join,
)
def test_each_feature_tracks_pytorch(torch, overrides):
    assert_tracks_pytorch(torch, overrides)


def test_all_together_track_pytorch_on_the_device(torch, device):
    assert_tracks_pytorch(torch, EVERYTHING, device)


def test_accumulating_equals_one_large_batch_dropout_included():
    model = "model=[dense: 8, silu, dropout: 0.5, dense: 3]"
    large = prepare_step(tiny(model, SGD, "data.batch_size=33"))
    small = prepare_step(tiny(model, SGD, "data.batch_size=11", "train.accumulate=3"))
    for step in (large, small):
        train(step, 3)
    for name in large.changing:
        np.testing.assert_allclose(small.state[name], large.state[name], 1e-6, 1e-6, err_msg=name)


@pytest.mark.parametrize(
    "options", ["{ema: 0.9}", "{clip_norm: 1}", "{clip_value: 1}", "{accumulate: 2, ema: 0.9, clip_norm: 1}"]
)
def test_fp16_skips_an_overflowing_step_whole(options):
    step = prepare_step(tiny("amp=fp16", f"train={options}"))
    program = train(step, 1)
    before = learned(step)
    step.state[loss_scale.SCALE] = 2.0**30
    program()
    np.testing.assert_equal(learned(step), before)
    assert step.state[loss_scale.SCALE] == 2.0**29
    step.state[loss_scale.SCALE] = 2.0**10
    program()
    assert step.state[UPDATES] == before[UPDATES] + 1
    assert all(np.isfinite(array).all() for array in learned(step).values())


@pytest.mark.parametrize("amp", ["off", "fp16"])
@pytest.mark.parametrize("bad_batch", [0, 1])
def test_one_bad_batch_skips_its_whole_step(amp, bad_batch):
    step = prepare_step(tiny(*PLAIN, f"amp={amp}", "train.accumulate=2"))
    inputs, before = step.plan.dataset.splits["train"].inputs["input"].copy(), learned(step)
    inputs[16 * bad_batch] = np.nan
    step.state["data/train/0"] = inputs
    step.compile()()
    np.testing.assert_equal(learned(step), before | {FAILED_STEP: int(amp == "off")})


@pytest.mark.parametrize("option", ["clip_norm=0.3", "clip_value=0.03", "accumulate=2"])
def test_the_loss_scale_is_out_before_clipping_and_adding(option):
    exact, mixed = (prepare_step(tiny(f"amp={amp}", SGD, f"train.{option}")) for amp in ("off", "fp16"))
    for step in (exact, mixed):
        train(step, 2)
    kernels = [step.state["weights/dense_1/kernel"] for step in (exact, mixed)]
    assert 0 < abs(kernels[0] - kernels[1]).max() < 1e-3


def test_frozen_weights_keep_their_bits_and_have_no_slots_or_average():
    step = prepare_step(tiny("model.0.trainable=false", "model.1.trainable=false", "train.ema=0.9"))
    before = learned(step)
    train(step, 1)
    frozen = [name for name in before if "dense_1" in name or "batch_norm" in name]
    assert len(frozen) == 5
    np.testing.assert_equal([step.state[name] for name in frozen], [before[name] for name in frozen])
