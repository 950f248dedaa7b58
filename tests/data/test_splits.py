import numpy as np
import pytest

from cltrain.data.feeding.epochs import epoch_order
from cltrain.data.splits import stratified_rows
from cltrain.errors import InputError
from tests.datasets import load_data


def section(samples=50, **options):
    return {"source": {"random": {"shape": [3], "classes": 2, "samples": samples}}} | options


def test_rows_sorted_by_class_give_each_class_its_share():
    labels = np.repeat([0, 1, 7], [700, 250, 50])
    kept, held_out = stratified_rows(labels, 0.1, seed=0)
    assert np.unique(labels[held_out], return_counts=True)[1].tolist() == [70, 25, 5]
    assert sorted([*kept, *held_out]) == list(range(1000))


def test_the_seed_decides_the_split():
    labels = np.arange(200) % 4
    first, again, other = (stratified_rows(labels, 0.25, seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("counts", "share", "expected"),
    [([3] * 10, 0.1, 3), ([2, 2], 0.01, 1), ([1, 1, 9], 0.9, 8), ([1, 20], 0.5, 10), ([1, 1], 0.5, 0)],
)
def test_small_classes_stay_in_training(counts, share, expected):
    labels = np.repeat(np.arange(len(counts)), counts)
    kept, held_out = stratified_rows(labels, share, seed=0)
    assert len(held_out) == expected
    assert set(labels[kept]) == set(labels)


def test_each_epoch_has_its_own_order():
    first, second = epoch_order(50, 0, 0).tolist(), epoch_order(50, 0, 1).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == epoch_order(50, 0, 1, shuffle=False).tolist()
    assert first == epoch_order(50, 0, 0).tolist() != epoch_order(50, 1, 0).tolist()


@pytest.mark.parametrize(("share", "sizes"), [(0.2, {"train": 40, "validation": 10}), (0, {"train": 50})])
def test_validation_comes_out_of_training(share, sizes):
    splits = load_data(section(validation=share)).splits
    assert {name: len(split) for name, split in splits.items()} == sizes


def test_too_few_samples_to_validate():
    with pytest.raises(InputError, match=r"set data\.validation to 0"):
        load_data(section(samples=2))
