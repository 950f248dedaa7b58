"""Streaming gives the bits of the resident path, and is chosen where the data does not fit."""

import numpy as np
import pytest

from cltrain.data.feeding import feed
from cltrain.engine import open_device
from cltrain.errors import InputError
from cltrain.experiment.config import parse_experiment
from cltrain.inference.evaluator import Evaluator
from cltrain.training.update import STEP
from tests.tiny import fit, prepare_step, tiny
from tests.training.runs import compiled, run_into

# 91 training samples make 11 batches, of which steps take 10; 39 validation samples leave a short batch.
IMAGES = """\
data:
  source: {arrays: %s}
  batch_size: 8
  validation: 0.3
  transforms: [to_float, normalize]
  augment: [random_flip, random_crop: 2, gaussian_noise, mixup]
model: [conv2d: {filters: 4, kernel_size: 3}, batch_norm, relu, flatten, dropout: 0.3, dense: $outputs]
train: {epochs: 3, accumulate: 2}
"""


@pytest.fixture
def small_windows(monkeypatch):
    """Three batches, for both configs: windows then end within steps, and an epoch's last is short."""
    return lambda row_bytes, batch_size: monkeypatch.setattr(feed, "WINDOW_BYTES", 3 * batch_size * row_bytes)


def changing(step):
    return {name: step.state[name].tobytes() for name in step.changing}


def trained(experiment, device, folder):
    run = compiled(prepare_step(experiment, device))
    run_into(folder, run)
    return run.step.feed.streams, changing(run.step), [epoch.metrics for epoch in run.record.history]


def test_streaming_gives_the_same_bits(device, tmp_path, small_windows):
    small_windows(7 * 6 * 3 + 4, 8)
    generator, path = np.random.default_rng(0), tmp_path / "images.npz"
    np.savez(path, x=generator.integers(256, size=(130, 7, 6, 3), dtype=np.uint8), y=np.arange(130) // 44)
    resident, streamed = (
        trained(parse_experiment(IMAGES % path, overrides=[f"data.stream={way}"]), device, tmp_path / way)
        for way in ("auto", "true")
    )
    assert (resident[0], streamed[0]) == (False, True)
    assert streamed[1:] == resident[1:]
    assert len({epoch["val_loss"] for epoch in resident[2]}) == 3


@pytest.mark.parametrize(
    "overrides",
    [
        ["data.sampler=class_balanced"],
        ["data.sampler={pk: 8}", "loss=triplet"],
        ["data.target=input", "data.augment=[gaussian_noise]"],
        ["model.0.trainable={from_epoch: 2}"],
        ["data.batch_size=500"],
    ],
    ids=str,
)
def test_streaming_gives_the_same_bits_with(overrides, tmp_path, small_windows):
    small_windows(6 * 4 + 4, 16)
    resident, streamed = (
        trained(tiny(*overrides, "data.validation=0.35", f"data.stream={way}"), None, tmp_path / way)
        for way in ("false", "true")
    )
    assert streamed == (True, *resident[1:])


@pytest.mark.parametrize("taken", [2, 3, 5, 9])
def test_a_stream_takes_up_at_the_states_step(taken, small_windows):
    small_windows(6 * 4 + 4, 16)
    unbroken, resumed = (prepare_step(tiny("data.stream=true")) for _ in range(2))
    programs = unbroken.compile(), resumed.compile()
    for _ in range(taken):
        programs[0]()
    resumed.state.update({name: unbroken.state[name] for name in unbroken.changing})
    for program in programs * 7:
        program()
    assert resumed.state[STEP] == taken + 7
    assert changing(resumed) == changing(unbroken)


def test_an_unfinished_evaluation_does_not_shift_the_next(small_windows):
    small_windows(6 * 4 + 4, 2)
    step = prepare_step(tiny())
    evaluate = Evaluator(
        step.state, step.plan.pipeline, step.plan.dataset.splits["validation"], 2, stream=True
    )
    first = evaluate()
    evaluate._program()
    assert evaluate() == first


def test_data_beyond_the_largest_buffer_streams_unless_that_is_forbidden(device):
    if device.kind == "numpy":
        pytest.skip("NumPy has no largest buffer")
    small = device.limited(max_buffer_bytes=1000)
    step = prepare_step(tiny(), small)
    assert step.feed.streams
    assert step.state.tensors["data/train/0"].shape == (32, 6)
    with pytest.raises(InputError, match=r"data\.stream"):
        prepare_step(tiny("data.stream=false"), small)


@pytest.mark.parametrize(
    ("memory", "streams"), [(20_000, [False, False]), (10_800, [False, True]), (8000, [True, True])]
)
def test_the_splits_together_keep_to_a_share_of_the_devices_memory(memory, streams):
    device = open_device("numpy")
    device.memory_bytes = memory
    run = compiled(prepare_step(tiny(), device))
    assert [run.step.feed.streams, run._validate._feed.streams] == streams


def test_a_failed_read_reaches_the_caller(tmp_path):
    class Failing(np.ndarray):
        def __getitem__(self, key):
            if isinstance(key, np.ndarray):
                raise OSError("the disk is gone")
            return super().__getitem__(key)

    step = prepare_step(tiny())
    split = step.plan.dataset.splits["validation"]
    split = split.map(lambda array: array.view(Failing))
    evaluate = Evaluator(step.state, step.plan.pipeline, split, 4, stream=True)
    for _ in range(2):
        with pytest.raises(OSError, match="the disk is gone"):
            evaluate()


@pytest.mark.parametrize("stream", ["false", "true"])
def test_33_samples_at_batch_32_with_one_to_validate(stream, tmp_path):
    generator, path = np.random.default_rng(0), tmp_path / "few.npz"
    x, y = generator.normal(size=(34, 6)), np.arange(34) % 2
    np.savez(path, x=x[:33], y=y[:33], x_val=x[33:], y_val=y[33:])
    experiment = tiny(f"data.source={{arrays: {path}}}", "data.batch_size=32", f"data.stream={stream}")
    result = fit(experiment, tmp_path / "run")
    assert result.steps == 3
    assert result.metrics["val_accuracy"] in (0, 1)
    assert np.isfinite([result.metrics["loss"], result.metrics["val_loss"]]).all()
    assert result.metrics["accuracy"] * 32 == round(result.metrics["accuracy"] * 32)
