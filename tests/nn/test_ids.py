import numpy as np
import pytest

import cltrain
from cltrain.errors import InputError
from cltrain.training.checking import check_config

CONFIG = """\
device: numpy
data:
  source: {arrays: ids.npz}
  batch_size: 32
model:
  - embedding: {input_dim: 9, output_dim: 8, mask_zero: true}
  - transformer_encoder: 2
  - global_avg_pool
  - dense: $outputs
optimizer: {adam: 0.02}
train: {epochs: 8}
"""


def write(folder, wrong=None):
    """Padded sequences, whose class is whether they hold an 8."""
    generator = np.random.default_rng(0)
    x = generator.integers(1, 9, (300, 7)) * (np.arange(7) < generator.integers(2, 8, (300, 1)))
    test = x[:50].astype("f4")
    test[17, 1] = test[17, 1] if wrong is None else wrong
    y = (x == 8).any(1).astype(int)
    np.savez(folder / "ids.npz", x_train=x[50:], y_train=y[50:], x_test=test, y_test=y[:50])
    (folder / "ids.yaml").write_text(CONFIG)
    return folder / "ids.yaml"


def test_sequences_train_and_unknown_ids_are_refused_later(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cltrain.fit(write(tmp_path))
    model = cltrain.load(tmp_path / "runs" / "ids-1", device="numpy")
    assert model.evaluate()["accuracy"] > 0.95
    with pytest.raises(InputError, match="found 9 in sample 1 of predict"):
        model.predict([[1] * 7, [9] * 7])
    write(tmp_path, wrong=12)
    with pytest.raises(InputError, match="found 12 in sample 17 of the test split"):
        model.evaluate()


@pytest.mark.parametrize("command", [check_config, cltrain.fit])
@pytest.mark.parametrize(("wrong", "advice"), [(9, "input_dim"), (-1, "as they are"), (2.5, "as they are")])
def test_wrong_ids_are_named_before_training(tmp_path, monkeypatch, command, wrong, advice):
    monkeypatch.chdir(tmp_path)
    message = (
        rf"ids.yaml:6: model\[0\] embedding: .* 0 to 8, found {wrong} in sample 17 of the test .*{advice}"
    )
    with pytest.raises(InputError, match=message):
        command(write(tmp_path, wrong))


def test_transforms_that_change_ids_are_found(tmp_path):
    with pytest.raises(InputError, match="remove the transforms"):
        check_config(write(tmp_path), ["data.transforms=[normalize]"])
