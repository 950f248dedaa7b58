"""Text trains at a few lengths, with a program for each."""

from pathlib import Path

import numpy as np
import pytest

from cltrain.engine import full, pad
from cltrain.experiment.config import load_experiment
from cltrain.training import loop
from cltrain.training.update import STEP
from tests.sales import write_table
from tests.tiny import fit, prepare_step, resume
from tests.training.runs import InterruptAt, arrays, assert_same_run

CONFIG = Path("notes.yaml")
TEXT = """\
device: numpy
data:
  source: {text: {path: notes.csv, target: label, column: note, length: 64}}
  batch_size: 8
  validation: 0.2
model: [embedding: 4, global_avg_pool, dropout: 0.25, dense: $outputs]
optimizer: {sgd: {lr: 0.3, momentum: 0.9}}
train: {epochs: 3}
"""
STREAM, ACCUMULATE = "data.stream=true", "train.accumulate=2"


@pytest.fixture(autouse=True)
def _notes(tmp_path, monkeypatch):
    """Ten batches an epoch. Their lengths lie on both sides of each bucket's end."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    monkeypatch.setattr("cltrain.data.feeding.feed.WINDOW_BYTES", 3 * 8 * 65 * 4)  # Three batches.
    random, words = np.random.default_rng(0), [a + b for a in "abcde" for b in "xyz"]
    lengths = np.resize([5, 7, 8, 8, 9, 16, 17, 32, 33, 64], 100)
    rows = [{"label": random.choice(["a", "b"]), "note": " ".join(random.choice(words, n))} for n in lengths]
    write_table("notes.csv", rows)
    CONFIG.write_text(TEXT)


@pytest.mark.parametrize("overrides", [(), (STREAM,), ("data.shuffle=false",)], ids=" ".join)
def test_each_epoch_takes_every_text_once_and_whole(overrides):
    step = prepare_step(load_experiment(CONFIG, overrides))
    texts = step.plan.dataset.splits["train"].inputs

    def take(lengths, tensors):
        [ids] = step.feed.batch(tensors, tensors[STEP] % 10, lengths).inputs.values()
        padded = pad(ids, ((0, 0), (0, 64 - ids.shape[1])))
        return {"ids": padded, "length": full((), ids.shape[1], "int32"), STEP: tensors[STEP] + 1}

    program, lengths = step.fed(take, lambda: 0), set()
    for epoch in range(2):
        step.feed.use_order(step.feed.order(epoch))
        taken = []
        for _ in range(10):
            program()
            taken += step.state["ids"].tolist()
            lengths.add(int(step.state["length"]))
        assert sorted(taken) == sorted(*(each.tolist() for each in texts.values()))
    if "data.shuffle=false" not in overrides:  # In the file's order, nearly every batch has a long text.
        assert lengths == {8, 16, 32, 64}


def test_short_batches_learn_what_whole_ones_would(monkeypatch):
    rows = Path("notes.csv").read_text().splitlines()
    Path("notes.csv").write_text("\n".join([rows[0], *sorted(rows[1:], key=len)]))
    experiment = load_experiment(CONFIG, ["data.shuffle=false"])
    assert len(prepare_step(experiment).plan.epochs.buckets) == 4
    cut = arrays(fit(experiment).run / "last.h5")
    monkeypatch.setattr("cltrain.nn.network.Network.takes_lengths", lambda self, lengths: False)
    for name, array in arrays(fit(experiment).run / "last.h5").items():
        np.testing.assert_allclose(cut[name], array, 1e-5, 1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("overrides", "stop"),
    [
        ((), 14),
        ((STREAM,), 14),
        ((ACCUMULATE,), 7),
        ((STREAM, ACCUMULATE), 7),
        ((STREAM, "train.accumulate=3"), 4),
    ],
    ids=str,
)
def test_resuming_in_mid_epoch_changes_no_bit(overrides, stop):
    run = fit(load_experiment(CONFIG, overrides), None, overrides, InterruptAt(stop)).run
    assert arrays(run / "last.h5")["step"] == stop
    resume(CONFIG, run)
    assert_same_run(run, fit(load_experiment(CONFIG, [*overrides, "data.stream=false"])).run)


def test_the_programs_share_one_state_on_the_device(device_choice):
    overrides = [ACCUMULATE, "amp=off", "data.source.length=16", "data.validation=0", "train.epochs=1"]
    assert len(prepare_step(load_experiment(CONFIG, overrides)).plan.epochs.buckets) == 2
    expected, found = (
        arrays(fit(load_experiment(CONFIG, [*overrides, f"device={each}"])).run / "last.h5")
        for each in ("numpy", device_choice)
    )
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 1e-4, 1e-5, err_msg=name)
