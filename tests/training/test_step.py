import numpy as np
import pytest

from cltrain.engine import jit
from cltrain.engine.graph.traversal import topological
from cltrain.optim import loss_scale
from cltrain.training.update import FAILED_STEP, STEP, UPDATES
from tests.tiny import prepare_step, tiny


def learned(step):
    return {name: step.state[name] for name in step.changing if name.startswith(("weights/", "optimizer/"))}


def run(step, steps):
    program = step.compile()
    for _ in range(steps):
        program()
    return program


def test_ten_steps_match_pytorch(torch):
    step = prepare_step(tiny("model.3.rate=0", "data.shuffle=false", "optimizer.weight_decay=0.1"))
    nn, state, train = torch.nn, step.state, step.plan.dataset.splits["train"]
    peer = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.SiLU(), nn.Linear(8, 3)).double()
    pairs = {
        "dense_1/kernel": peer[0].weight.data.T,
        "batch_norm_1/gamma": peer[1].weight.data,
        "batch_norm_1/moving_variance": peer[1].running_var,
        "dense_2/kernel": peer[3].weight.data.T,
        "dense_2/bias": peer[3].bias.data,
    }
    for name, tensor in pairs.items():
        tensor.copy_(torch.tensor(state[f"weights/{name}"]))
    optimizer, losses = torch.optim.AdamW(peer.parameters(), 0.01, weight_decay=0.1), []
    for start in [*range(0, 80, 16)] * 2:
        x, y = (torch.tensor(array[start : start + 16]) for array in train.arrays())
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(peer(x.double()), y.long()))
        losses[-1].backward()
        optimizer.step()
    run(step, 10)
    for name, tensor in pairs.items():
        np.testing.assert_allclose(state[f"weights/{name}"], tensor, atol=1e-5, err_msg=name)
    assert step.totals.read()["loss"] == pytest.approx(sum(losses[5:]).item() / 5, abs=1e-5)


def test_an_epoch_takes_its_order_in_whole_batches():
    step = prepare_step(tiny("data.batch_size=24"))
    order = step.feed.order(1)
    step.feed.use_order(order)
    batch = jit(
        lambda now: {"x": step.feed.batch(now, now[STEP], {}).inputs["input"], STEP: now[STEP] + 1},
        step.state,
    )
    assert step.feed.steps_per_epoch == 3
    for rows in order[:72].reshape(3, 24):
        batch()
        np.testing.assert_array_equal(
            step.state["x"], step.plan.dataset.splits["train"].inputs["input"][rows]
        )


def test_a_small_set_shrinks_the_batch():
    feed = prepare_step(tiny("data.batch_size=500")).feed
    assert (feed.batch_size, feed.steps_per_epoch) == (80, 1)


def test_dropout_differs_from_step_to_step():
    step = prepare_step(tiny("data.batch_size=80", "optimizer.lr=0"))
    program, first = run(step, 1), step.totals.read()
    program()
    assert step.totals.read()["loss"] != first["loss"]


@pytest.mark.parametrize("amp", ["off", "fp16"])
def test_changing_names_all_that_a_step_writes(amp):
    step = prepare_step(tiny(f"amp={amp}"))
    assert set(step.function({}, step.state.tensors)) == set(step.changing)


def test_numbers_of_the_config_are_not_in_the_graph():
    features = "train={ema: 0.9, clip_norm: 1, clip_value: 1}"

    def literals(*overrides):
        step = prepare_step(tiny("scheduler={cosine: 1}", features, *overrides))
        nodes = topological(step.function({}, step.state.tensors).values())
        return [node.attrs["value"] for node in nodes if node.op == "full"]

    changes = ["optimizer.lr=0.3", "optimizer.weight_decay=0.2", "optimizer.betas=[0.5, 0.6]", "seed=4"]
    changes += ["train.ema=0.5", "train.clip_norm=2", "train.clip_value=3"]
    assert literals() == literals(*changes, "train.epochs=9", "scheduler.warmup_epochs=2")


@pytest.mark.parametrize("amp", ["off", "bf16"])
def test_a_batch_with_no_finite_loss_changes_nothing(amp):
    step = prepare_step(tiny(f"amp={amp}"))
    program = run(step, 2)
    before, totals = learned(step), step.totals.read()
    step.state["data/train/0"] = np.full((80, 6), np.nan)
    program()
    program()
    np.testing.assert_equal(learned(step), before)
    assert (step.totals.read(), step.state[FAILED_STEP]) == (totals, 3)


def test_fp16_skips_an_overflowing_step_whole_and_halves_the_scale():
    step = prepare_step(tiny("amp=fp16"))
    state, program = step.state, run(step, 2)
    before = learned(step)
    state[loss_scale.SCALE] = 2.0**30
    program()
    np.testing.assert_equal(learned(step), before)
    assert (state[loss_scale.SCALE], state[STEP], state[FAILED_STEP]) == (2.0**29, 3, 0)
    for _ in range(16):
        program()
    assert state[UPDATES] > before[UPDATES]


def test_fp16_doubles_the_scale_after_a_run_of_good_steps():
    step = prepare_step(tiny("amp=fp16"))
    step.state.update({loss_scale.SCALE: 8.0, loss_scale.GOOD_STEPS: loss_scale.GROWTH_INTERVAL - 2})
    program = run(step, 1)
    assert step.state[loss_scale.SCALE] == 8
    program()
    assert (step.state[loss_scale.SCALE], step.state[loss_scale.GOOD_STEPS]) == (16, 0)


def test_fp16_fails_once_no_scale_is_left_to_try():
    step = prepare_step(tiny("amp=fp16"))
    step.state["data/train/0"] = np.full((80, 6), 1e6)
    run(step, 30)
    assert (step.state[FAILED_STEP], step.state[UPDATES]) == (25, 0)


@pytest.mark.parametrize("amp", ["bf16", "fp16"])
def test_mixed_precision_stays_close_to_float32(amp):
    # SGD, since Adam would hide a loss scale that was left in the gradients.
    exact, mixed = (prepare_step(tiny(f"amp={mode}", "optimizer={sgd: 0.1}")) for mode in ("off", amp))
    for step in (exact, mixed):
        run(step, 10)
    kernels = [step.state["weights/dense_1/kernel"] for step in (exact, mixed)]
    assert 0 < abs(kernels[0] - kernels[1]).max() < 2e-3


def test_auto_is_the_device_s_fastest_precision(monkeypatch):
    monkeypatch.setattr("cltrain.engine.reference.device.NumpyDevice.fastest_amp", lambda self: "bf16")
    assert [prepare_step(tiny(f"amp={amp}")).amp for amp in ("auto", "off")] == ["bf16", "off"]
