import h5py
import numpy as np
import pytest

from cltrain.errors import InputError
from tests.datasets import load_data, only

X = np.arange(24, dtype=np.float64).reshape(12, 2) / 7
Y = np.arange(12) % 3


def read(path, **options):
    return load_data({"source": {"arrays": str(path)}, "validation": 0} | options)


def load(folder, options=None, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return read(folder / "data.npz", **options or {})


def test_keras_names_give_splits_and_grey_images_get_their_channel(tmp_path):
    images = np.arange(12 * 20, dtype=np.uint8).reshape(12, 4, 5)
    parts = {"X_train": images, "y_train": Y[:, None], "x_test": images[:5], "y_test": Y[:5, None]}
    dataset = load(tmp_path, {"validation": 0.5}, x_val=images[:2], y_val=Y[:2, None], notes=[None], **parts)
    assert [len(dataset.splits[name]) for name in ("train", "validation", "test")] == [12, 2, 5]
    np.testing.assert_array_equal(only(dataset.splits["test"].inputs), images[:5, ..., None])
    np.testing.assert_array_equal(only(dataset.splits["test"].targets), Y[:5])
    assert [each.type_name for each in only(dataset.schema.transforms)] == ["to_float", "normalize"]


@pytest.mark.parametrize("text", [h5py.string_dtype(), "S8"])
def test_hdf5_with_big_endian_numbers_and_class_names(tmp_path, text):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = X.astype(">f8")
        file["y"] = np.array([name.encode() for name in ["öl", "no", "010"] * 4], text)
    dataset = read(tmp_path / "data.h5")
    assert dataset.schema.describe().classes == ("010", "no", "öl")
    np.testing.assert_array_equal(only(dataset.splits["train"].targets), 2 - Y)
    np.testing.assert_array_equal(only(dataset.splits["train"].inputs), X.astype(np.float32))


@pytest.mark.parametrize("names", [(1, 2, 3), (2, 10, 700), (-1, 0, 1), (1.0, 2.0, 5.0)])
def test_labels_from_one_or_with_gaps_are_mapped(tmp_path, names):
    dataset = load(tmp_path, x=X, y=np.array(names)[Y])
    assert dataset.schema.describe().classes == tuple(str(int(name)) for name in names)
    np.testing.assert_array_equal(only(dataset.splits["train"].targets), Y)


def test_classes_match_across_splits_that_lack_some(tmp_path, caplog):
    dataset = load(tmp_path, x_train=X, y_train=Y * 2, x_test=X[:2], y_test=[4, 3])
    assert dataset.schema.describe().classes == ("0", "2", "3", "4")
    assert only(dataset.splits["test"].targets).tolist() == [3, 2]
    assert "no training sample has the class 3" in caplog.text


def test_channels_that_come_first_are_moved_last(tmp_path):
    images = np.random.default_rng(0).normal(size=(12, 8, 9, 3)).astype("f4")
    for x in (images, np.moveaxis(images, -1, 1)):
        np.testing.assert_array_equal(only(load(tmp_path, x=x, y=Y).splits["train"].inputs), images)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(X == 1, np.nan, X), "y": Y}, "x: expected finite .* nan in row 3, column 1"),
        ({"x": X, "y": np.where(Y == 2, np.inf, Y)}, "y: expected finite .* inf in row 2"),
        ({"x": np.where(X == 1, np.inf, X).astype("f2"), "y": Y}, "inf in row 3"),
        ({"images": X, "labels": Y}, "expected the arrays x and y.*found images, labels"),
        ({"x": X}, "no targets.*target: input"),
        ({"x": X, "y": Y[:11]}, "each of the 12 rows of x, found 11"),
        ({"x": X, "y": Y, "x_test": X}, "x_test has no partner"),
        ({"x": X, "y": Y, "y_test": Y}, "y_test has no partner"),
        ({"x": X, "y": Y, "x_train": X}, "x and x_train both"),
        ({"x": X, "y": Y, "x_test": X[:, :1], "y_test": Y}, r"shape \(2,\) in x_test"),
        ({"x": X.astype("u1"), "y": Y, "x_test": X, "y_test": Y}, "x holds bytes"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y.astype(str)}, "only one holds text"),
        ({"x": X[:0], "y": Y[:0]}, "a row for each sample"),
        ({"x": X.astype(str), "y": Y}, "expected real numbers"),
        ({"x": X, "y": Y.astype(object)}, r"y holds Python objects.*y.astype\(str\)"),
        ({"x": X, "y": Y * 0}, "every target is 0"),
    ],
)
def test_unfit_arrays_are_explained(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **arrays)


def test_unfit_files_are_explained(tmp_path):
    np.savez(tmp_path / "whole.npz", x=X, y=Y)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:200])
    (tmp_path / "empty.h5").touch()
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("other.h5", "x")
    expected = {"cut.npz": "cannot read it as", "empty.h5": "cannot read it as", "x.npy": "numpy.savez"}
    for name, message in (expected | {"link.h5": "link", "absent.npz": "No such file"}).items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            read(tmp_path / name)


def test_noise_is_not_expected_to_show_every_class(caplog):
    source = {"random": {"shape": [2], "classes": 9, "samples": 4}}
    assert len(load_data({"source": source, "validation": 0}).schema.describe().classes) == 9
    assert not caplog.text
