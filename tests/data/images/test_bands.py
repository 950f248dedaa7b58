import imagecodecs
import numpy as np
import pytest
import tifffile

from cltrain.data.sources import ImageFolder
from cltrain.errors import InputError
from tests.photos import class_folders, save

RAMP = np.arange(1024).reshape(32, 32)


@pytest.fixture
def load(tmp_path, image_cache):
    def load(images, write=tifffile.imwrite, suffix="tif", source=None, **options):
        for number, image in enumerate(images):
            (tmp_path / f"d/{number % 2}").mkdir(parents=True, exist_ok=True)
            write(tmp_path / f"d/{number % 2}/{number}.{suffix}", image, **options)
        description, splits = ImageFolder(path=tmp_path / "d", **(source or {})).load(0)
        return description, np.asarray(splits["train"].inputs)

    return load


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [("u2", 0, 1), (">u2", 30_000, 1), ("i2", -1000, 1), ("u4", 0, 2**21), ("f4", 0, 0.25), ("f8", 0, 1e-9)],
)
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_all_images_share_one_scale_and_keep_every_level(load, dtype, low, step, compression):
    images = [(low + RAMP * times * step).astype(dtype) for times in (1, 2)]
    description, inputs = load(images, compression=compression)
    assert description.decoding.value_range == pytest.approx((low, low + 2046 * step))
    np.testing.assert_allclose(inputs[..., 0], [RAMP / 2046, RAMP / 1023], atol=1e-6)


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3)])
def test_a_png_of_16_bits(load, shape):
    image = np.resize(RAMP, shape).astype(np.uint16)
    _, inputs = load([image] * 2, lambda path, x: path.write_bytes(imagecodecs.png_encode(x)), "png")
    np.testing.assert_allclose(inputs[0].reshape(shape), image / 1023, atol=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_white_is_zero(load, dtype):
    inputs = load([(RAMP // 8).astype(dtype)] * 2, photometric="miniswhite")[1]
    assert inputs[0, 0, 0] == inputs.max() > inputs[0, -1, -1] == inputs.min()


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize(
    ("first", "options"),
    [
        (False, {"photometric": "minisblack", "planarconfig": "contig"}),
        (True, {"photometric": "minisblack", "planarconfig": "separate"}),
        (False, {"photometric": "rgb", "planarconfig": "contig", "extrasamples": [0, 0]}),
        (True, {"imagej": True}),
        (False, {}),
    ],
)
def test_all_bands_are_read(load, dtype, first, options):
    image = np.resize(np.arange(256), (8, 16, 5)).astype(dtype)
    inputs = load([np.moveaxis(image, -1, 0) if first else image] * 2, **options)[1]
    np.testing.assert_allclose(inputs[0] * (255 if dtype == "u2" else 1), image, atol=1e-3)


def test_no_band_is_dropped(load):
    with pytest.raises(InputError, match="it has 6 bands, but 'channels' is 3"):
        load([np.ones((8, 8, 6), np.uint16)] * 2, source={"channels": 3})


def test_pixels_without_data_do_not_set_the_scale(load):
    image = RAMP.astype(np.float32)
    image[1, :4] = np.nan, np.inf, -3.4e38, -9999
    description, inputs = load([image] * 2, extratags=[(42113, "s", 0, "-9999")])
    assert description.decoding.value_range == (0, 1023) and not inputs[0, 1, :4].any()


@pytest.mark.parametrize(("start", "low"), [(0, 1), (-9998, -9999)])
def test_a_usual_code_for_no_data_needs_no_tag(load, start, low):
    image = np.where(RAMP, RAMP + start, -9999).astype(np.int16)
    assert load([image] * 2)[0].decoding.value_range == (low, start + 1023)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_fourth_band_is_alpha_only_if_it_looks_so(load, dtype):
    image = np.resize(np.arange(251), (16, 16, 4)).astype(dtype)
    assert load([image] * 2)[0].input_shape == (16, 16, 4)
    image[2:, :, 3] = np.iinfo(dtype).max
    assert load([image] * 2)[0].input_shape == (16, 16, 3)


def test_a_stray_file_among_photos_is_read_as_shown_or_refused(load, tmp_path):
    class_folders(tmp_path / "d")
    save(tmp_path / "d/red/x.png", np.full((8, 8), 100 * 257, np.uint16))
    assert (load([])[1][-1] == 100).all()
    save(tmp_path / "d/red/x.png", RAMP.astype(np.uint16))
    with pytest.raises(InputError, match="from 0 to 1023, but the training images have 8 bits"):
        load([])
