import re

import pytest

from cltrain.data.feeding.ranks import Ranks
from cltrain.errors import TooLarge
from cltrain.training import memory
from tests.tiny import fit, prepare_step, tiny
from tests.training.runs import compiled, run_into

WIDE = ("data.source.random.samples=2000", "model.0.units=512", "train.max_steps=1")


@pytest.fixture
def with_memory(device, monkeypatch):
    def impose(capacity, **limits):
        small = device.limited(**limits)
        small.capacity_bytes = capacity
        for module in ("cltrain.training.fit", "tests.tiny"):
            monkeypatch.setattr(f"{module}.open_device", lambda choice: small)
        return small

    return impose


@pytest.mark.slow
def test_the_advised_batch_size_trains(with_memory, tmp_path):
    small = with_memory(2**20)
    with pytest.raises(TooLarge, match=r"batch size 1024 needs [\d.]+ MiB, and .* has 1.0 MiB") as refusal:
        fit(tiny(*WIDE, "data.batch_size=1024"), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    advised = tiny(*WIDE, re.search(r"data.batch_size=\d+", str(refusal.value))[0])
    run = compiled(prepare_step(advised))
    assert run.step.state.held_bytes == memory._needed_bytes(prepare_step(advised, small.dry_run()))
    assert run_into(tmp_path / "run", run).steps == 1


def test_a_tensor_too_large_for_one_buffer_gets_a_batch_size_too(with_memory, tmp_path):
    with_memory(2**30, max_buffer_bytes=2**18)
    with pytest.raises(TooLarge, match=r"(?s)in one piece.*data.batch_size=128 fits"):
        fit(tiny(*WIDE, "data.batch_size=1024"), tmp_path / "run")


@pytest.mark.slow
def test_weights_that_do_not_fit_are_not_blamed_on_the_batch(with_memory, tmp_path):
    with_memory(2**14)
    with pytest.raises(TooLarge, match="No batch size fits"):
        fit(tiny(*WIDE), tmp_path / "run")


def test_layers_that_thaw_later_count_from_the_start(with_memory, tmp_path):
    experiment = tiny(*WIDE, "data.batch_size=1024", "model.0.trainable={from_epoch: 2}")
    # With no room at all, the step recomputes all that it can.
    thawed = memory._needed_bytes(prepare_step(experiment, with_memory(1).dry_run()))
    with_memory(thawed - 1)
    with pytest.raises(TooLarge, match="fits") as refusal:
        fit(experiment, tmp_path / "run")
    assert "layers that train later" in str(refusal.value.__cause__)


def test_the_advice_to_several_ranks_is_for_their_whole_batch(with_memory, tmp_path):
    with_memory(2**20)
    advised = []
    for count in (1, 4):
        with pytest.raises(TooLarge, match="batch size 1024 needs") as refusal:
            fit(tiny(*WIDE, "data.batch_size=1024"), tmp_path / "run", ranks=Ranks(0, count))
        advised.append(int(re.search(r"data.batch_size=(\d+) fits", str(refusal.value))[1]))
    assert advised[1] >= 2 * advised[0]
