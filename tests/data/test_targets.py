import numpy as np
import pytest

from cltrain.data.description import DataDescription
from cltrain.data.splits import Split
from cltrain.data.targets.arrays import UnfitTargets, read_targets
from cltrain.errors import InputError
from tests.datasets import load_data

RANDOM = np.random.default_rng(0)
ROWS = np.arange(120)
TABLE, IMAGES = RANDOM.normal(size=(120, 3)), RANDOM.normal(size=(120, 4, 5, 1))
TOKENS, MASKS = RANDOM.integers(9, size=(120, 6)), RANDOM.integers(3, size=(120, 4, 5))
ONE_HOT = np.eye(3)[ROWS % 3]


def read(x, y, task=None):
    return read_targets(DataDescription(input_shape=x.shape[1:]), {"train": Split(x, y)}, task)


@pytest.mark.parametrize(
    ("x", "y", "task", "summary"),
    [
        (TABLE, ROWS % 2 * 1.0, None, "2 classes"),
        (TABLE, ROWS % 50 + 1, None, "50 classes"),
        (TABLE, ROWS % 50 * 1000, None, "1 number"),
        (TABLE, ROWS % 50 * 1000, "classification", "50 classes"),
        (TABLE, ROWS % 5, "regression", "1 number"),
        (TABLE, ROWS / 7, None, "1 number"),
        (TABLE, TABLE, None, "3 numbers"),
        (TABLE, TOKENS[:, :3], None, "3 numbers"),
        (TABLE, ONE_HOT, None, "3 classes"),
        (TABLE, ONE_HOT, "multi_label", "3 labels"),
        (TABLE, ONE_HOT, "regression", "3 numbers"),
        (TABLE, ONE_HOT * 0.7 + 0.1, None, "3 class probabilities"),
        (TABLE, TOKENS % 2, None, "6 labels"),
        (TABLE, TOKENS % 2, "classification", "6 labels"),
        (TOKENS, TOKENS % 4, None, "4 classes at each of 6 positions"),
        (IMAGES, MASKS, None, "3 classes at each of 4 x 5 positions"),
        (IMAGES, MASKS[..., None], None, "3 classes at each of 4 x 5 positions"),
        (IMAGES, MASKS % 2, None, "2 classes at each of 4 x 5 positions"),
        (IMAGES, np.eye(3)[MASKS], None, "3 classes at each of 4 x 5 positions"),
        (IMAGES, RANDOM.integers(256, size=MASKS.shape), None, "1 number at each of 4 x 5 positions"),
        (IMAGES, IMAGES[..., 0], None, "1 number at each of 4 x 5 positions"),
    ],
)
def test_the_kind_of_target_follows_its_values_or_the_task(x, y, task, summary):
    description, splits = read(x, y, task)
    assert description.summary() == summary
    assert splits["train"].targets.shape == (120, *description.target_shape)
    # A run's config has the task written out, and must mean the same.
    assert read(x, y, description.task)[0] == description


def test_a_guess_between_quantities_and_classes_is_told(caplog):
    caplog.set_level("INFO", "cltrain")
    read(TABLE, ROWS * 1000, "regression")
    assert not caplog.text
    read(TABLE, ROWS * 1000)
    assert "data.task" in caplog.text


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (TABLE, "classification"),
        (ROWS / 120, "classification"),
        (ROWS, "multi_label"),
        (ROWS.astype(str), "regression"),
    ],
)
def test_targets_that_cannot_serve_the_task_are_refused(y, task):
    with pytest.raises(UnfitTargets, match=f"{task} needs"):
        read(TABLE, y, task)


def test_the_task_overrides_a_source_that_has_classes():
    section = {"source": {"random": [2]}, "task": "regression", "validation": 0}
    assert load_data(section).schema.describe().statistics.high == 9
    with pytest.raises(InputError, match="10 classes, which do not suit regression"):
        load_data({"source": "fashion_mnist_sample", "task": "regression"})
