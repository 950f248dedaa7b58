import numpy as np
import pytest

from cltrain.data.arrays import as_samples, read_npy
from cltrain.data.description import DataDescription
from cltrain.errors import InputError

GREY = DataDescription(input_shape=(4, 5, 1), input_dtype="uint8", input_kind="image", classes=("a", "b"))
PIXELS = np.arange(60, dtype=np.uint8).reshape(3, 4, 5, 1)


@pytest.mark.parametrize(
    ("saved", "rows"),
    [
        (PIXELS, 3),
        (PIXELS[..., 0], 3),
        (PIXELS[0], 1),
        (PIXELS[0, ..., 0], 1),
        (PIXELS.astype(">f8"), 3),
        (PIXELS.astype(np.float16), 3),
        (np.asfortranarray(PIXELS.astype(np.int64)), 3),
    ],
)
def test_every_spelling_of_the_same_pixels(tmp_path, caplog, saved, rows):
    np.save(tmp_path / "x.npy", saved)
    np.testing.assert_array_equal(as_samples(read_npy(tmp_path / "x.npy"), GREY, "x.npy"), PIXELS[:rows])
    assert not caplog.records


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (PIXELS.reshape(3, 20), r"reshape\(-1, 4, 5, 1\)"),
        (PIXELS[:, :3], r"expected the shape \(samples, 4, 5, 1\), found \(3, 3, 5, 1\)"),
        (PIXELS[:0], "at least one sample"),
        (PIXELS.astype(str), "expected real numbers"),
        (np.where(PIXELS == 47, np.nan, PIXELS), "nan in row 2"),
        (np.where(PIXELS == 21, np.inf, PIXELS).astype(np.float16), "inf in row 1"),
        (np.where(PIXELS == 21, 1e300, PIXELS), "in row 1"),
        ([[1, 2], [3]], "one shape"),
    ],
)
def test_samples_that_do_not_fit(values, message):
    with pytest.raises(InputError, match=message):
        as_samples(values, GREY, "x.npy")


def test_pixels_from_0_to_1_or_with_their_channels_first_are_the_same_pixels(caplog):
    wanted = as_samples(PIXELS, GREY, "x.npy")
    for given in (PIXELS / 255, np.moveaxis(wanted, -1, 1)):
        np.testing.assert_allclose(as_samples(given, GREY, "x.npy"), wanted)
    as_samples(PIXELS - 9.0, GREY, "x.npy")
    assert "raw pixels from 0 to 255" in caplog.text


def test_files_that_hold_no_array(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "cut.npy", PIXELS)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-5])
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "empty.npy").touch()
    (tmp_path / "photos").mkdir()
    for name in ("objects.npy", "cut.npy", "table.csv", "empty.npy", "photos", "absent.npy"):
        with pytest.raises(InputError, match=name):
            read_npy(tmp_path / name)
