from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from cltrain.data.description import DataDescription, Decoding
from cltrain.data.images.decode import BrokenImage, decode_all, read_header, read_image
from tests.photos import save

# Four flat quarters, so that any turn or mirror shows, and JPEG keeps them.
QUARTERS = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [128, 128, 128]]])
SHOWN = QUARTERS.repeat(16, 0).repeat(32, 1)
GREY = np.uint8([[0, 60], [130, 255]]).repeat(16, 0).repeat(32, 1)
STORED = {
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x),
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def assert_shows(path, expected, tolerance=0):
    pixels, header = read_image(str(path), (32, 64, 3), Decoding())
    assert header[:2] == read_header(str(path))[:2] == (32, 64)
    expected = expected if expected.ndim == 3 else expected[..., None].repeat(3, -1)
    np.testing.assert_allclose(pixels[8::16, 16::32].astype(int), expected[8::16, 16::32], atol=tolerance)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["JPG", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation(tmp_path, suffix, orientation):
    stored = np.ascontiguousarray(STORED[orientation](SHOWN))
    assert_shows(save(tmp_path / f"a.{suffix}", stored, exif=turned(orientation)), SHOWN, 6)


def test_damaged_exif_does_not_cost_the_photo(tmp_path):
    path = save(tmp_path / "a.jpg", SHOWN, exif=b"Exif\0\0MM\0*\xff\xff\xff\xffrubbish")
    [(pixels, _)] = decode_all(lambda path: read_image(path, (32, 64, 3), Decoding()), [str(path)])
    assert abs(pixels.astype(int) - SHOWN).mean() < 10


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", GREY, GREY),
        ("16.png", GREY.astype(np.uint16) * 257, GREY),
        ("16.tif", (GREY.astype(np.uint16) * 257).astype(">u2"), GREY),
        ("float.tif", GREY.astype(np.float32) / 255, GREY),
        ("bits.png", GREY > 100, (GREY > 100) * 255),
        ("palette.png", Image.fromarray(SHOWN).quantize(4), SHOWN),
        ("palette.gif", Image.fromarray(SHOWN).quantize(4), SHOWN),
        ("cmyk.jpg", Image.fromarray(SHOWN).convert("CMYK"), SHOWN),
        ("cmyk.tif", Image.fromarray(SHOWN).convert("CMYK"), SHOWN),
        ("a.bmp", SHOWN, SHOWN),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_modes(tmp_path, name, image, expected):
    assert_shows(save(tmp_path / name, image), expected, 3 if "jpg" in name else 0)


def test_what_is_transparent_is_white(tmp_path):
    alpha = np.where(GREY == 0, 0, 255).astype(np.uint8)
    expected = np.where(alpha[..., None], SHOWN, 255)
    assert_shows(save(tmp_path / "rgba.png", np.dstack([SHOWN, alpha])), expected)
    assert_shows(save(tmp_path / "la.png", np.dstack([GREY, alpha])), np.where(alpha, GREY, 255))
    palette = Image.fromarray(SHOWN).quantize(4)
    assert_shows(save(tmp_path / "p.png", palette, transparency=palette.getpixel((0, 0))), expected)


def test_a_colour_profile_is_applied_and_a_damaged_one_passed_over(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    assert_shows(save(tmp_path / "a.png", SHOWN, icc_profile=swapped), SHOWN[..., ::-1], 3)
    assert_shows(save(tmp_path / "b.png", SHOWN, icc_profile=b"rubbish"), SHOWN)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_resizing(tmp_path, suffix):
    wide = np.full((200, 600), 100, np.uint8)
    wide[:, 180:420] = 200
    path = str(save(tmp_path / f"a.{suffix}", wide.astype(np.uint16) * 257 if suffix == "tif" else wide))
    stretched, padded, cropped = (
        read_image(path, (12, 12, 1), Decoding(resize=each))[0][..., 0] for each in ("stretch", "pad", "crop")
    )
    np.testing.assert_allclose(cropped.astype(int), 200, atol=8)
    assert stretched[0, [0, 6, 11]].tolist() == padded[6, [0, 6, 11]].tolist() == [100, 200, 100]
    assert padded[:, 0].tolist() == [0] * 4 + [100] * 4 + [0] * 4


def test_a_model_that_stores_no_decoding_scales_each_file_as_it_learned(tmp_path):
    decoding = DataDescription(input_shape=(32, 64, 1)).decoding
    path = str(save(tmp_path / "a.tif", GREY.astype(np.float32)))
    assert decoding.resize == "crop" and (read_image(path, (32, 64, 1), decoding)[0][..., 0] == GREY).all()


def test_the_content_tells_the_format(tmp_path):
    assert_shows(save(tmp_path / "a.png", SHOWN).rename(tmp_path / "a.jpg"), SHOWN)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_a_truncated_file_is_broken(tmp_path, suffix, share):
    path = save(tmp_path / f"a.{suffix}", np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(BrokenImage, match=f"a.{suffix}: ."):
        read_image(str(path), (8, 8, 3), Decoding())


def test_heic():
    assert_shows(Path(__file__).with_name("quarters.heic"), SHOWN, 3)
