"""Samplers give the batches that they promise, as counted by NumPy."""

import numpy as np
import pytest
import yaml

from cltrain.errors import InputError
from cltrain.experiment.config import parse_experiment
from cltrain.training.plan import plan_run

COVERS = {"sampler": ("class_balanced", "pk")}
COUNTS = [300, 61, 0, 30, 7, 2]
LABELS = np.repeat(np.arange(6), COUNTS)
PRESENT = np.flatnonzero(COUNTS)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def epochs_of(sampler, batch_size, seed=0, y=LABELS, **options):
    np.savez("d.npz", x=np.arange(len(y), dtype="f4")[:, None], y=y)
    data = {"source": {"arrays": "d.npz"}, "validation": 0, "sampler": sampler, "batch_size": batch_size}
    model = [{"dense": 96}, {"reshape": [*y.shape[1:], -1] if y.ndim == 3 else [-1]}, {"dense": "$outputs"}]
    config = {"seed": seed, "data": data | options, "model": model}
    return plan_run(parse_experiment(yaml.safe_dump(config))).epochs


def batches_of(epochs, epoch=0):
    return epochs.order(epoch).reshape(epochs.batches, epochs.batch_size)


@pytest.mark.parametrize("batch_size", [2, 5, 13, 32, 1000])
def test_class_balanced_evens_out_each_batch_and_wears_samples_evenly(batch_size):
    epochs = epochs_of("class_balanced", batch_size)
    assert epochs.batches == max(len(LABELS) // batch_size, 1)
    for rows in batches_of(epochs):
        assert np.ptp(np.bincount(LABELS[rows], minlength=6)[PRESENT]) <= 1
    uses = np.bincount(epochs.order(0), minlength=len(LABELS))
    assert all(np.ptp(uses[label == LABELS]) <= 1 for label in PRESENT)
    shares = np.bincount(LABELS[np.concatenate([epochs.order(epoch) for epoch in range(20)])])[PRESENT]
    np.testing.assert_allclose(shares / shares.sum(), 0.2, atol=0.01)


def test_pk_takes_p_classes_and_k_different_samples_of_each():
    epochs = epochs_of({"pk": {"p": 3, "k": 4}}, 12)
    assert epochs.batches == 33
    for rows in batches_of(epochs):
        classes, counts = np.unique(LABELS[rows], return_counts=True)
        assert counts.tolist() == [4, 4, 4]
        assert all(len(set(rows[LABELS[rows] == label])) == min(4, COUNTS[label]) for label in classes)
    assert set(LABELS[epochs.order(0)]) == set(PRESENT)


@pytest.mark.parametrize("sampler", COVERS["sampler"])
def test_an_epoch_depends_on_the_seed_and_its_number_alone(sampler):
    epochs = epochs_of(sampler, 16)
    orders = [epochs.order(epoch).tolist() for epoch in range(3)]
    assert orders[2] == epochs_of(sampler, 16).order(2).tolist() != orders[1]
    assert orders[2] != epochs_of(sampler, 16, seed=1).order(2).tolist()


@pytest.mark.parametrize(
    ("sampler", "batch_size", "options", "message"),
    [
        ("pk", 128, {}, "32 classes, but the training split has 5. Lower data.batch_size to 20"),
        ("pk", 18, {}, "make a batch of 16, but data.batch_size is 18"),
        ({"pk": {"classes": 2}}, 16, {}, "make a batch of 8, but data.batch_size is 16"),
        ("class_balanced", 16, {"shuffle": False}, "class_balanced draws samples at random"),
        (
            "class_balanced",
            16,
            {"y": np.eye(6, dtype=int)[LABELS] | [1, 0, 0, 0, 0, 0]},
            "one class for each sample",
        ),
        (
            "pk",
            16,
            {"y": np.resize(LABELS, (400, 4, 4)), "task": "segmentation"},
            "one class for each sample",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(sampler, batch_size, options, message):
    with pytest.raises(InputError, match=message):
        epochs_of(sampler, batch_size, **options)
