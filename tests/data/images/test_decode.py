import numpy as np
import pytest
from PIL import Image, ImageCms

from cltrain.data.images.decode import BrokenImage, decode_all, read_header, read_image, read_mask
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
    pixels, header = read_image(str(path), (32, 64, 3))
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
    [(pixels, _)] = decode_all(lambda path: read_image(path, (32, 64, 3)), [str(path)])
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


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_the_middle_is_kept_or_all_is_stretched(tmp_path, suffix):
    wide = np.zeros((200, 600), np.uint8)
    wide[:, 180:420] = 200
    path = str(save(tmp_path / f"a.{suffix}", wide))
    np.testing.assert_allclose(read_image(path, (12, 12, 1))[0].astype(int), 200, atol=8)
    assert read_image(path, (12, 12, 1), crop=False)[0][6, [0, 6, 11], 0].tolist() == [0, 200, 0]


def test_the_content_tells_the_format(tmp_path):
    assert_shows(save(tmp_path / "a.png", SHOWN).rename(tmp_path / "a.jpg"), SHOWN)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_a_truncated_file_is_broken(tmp_path, suffix, share):
    path = save(tmp_path / f"a.{suffix}", np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(BrokenImage, match=f"a.{suffix}: ."):
        read_image(str(path), (8, 8, 3))


def test_masks_keep_their_values(tmp_path):
    image = str(save(tmp_path / "image.png", SHOWN))
    palette = Image.fromarray(GREY // 60).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 9, 9, 9, 0, 0, 128])
    for mask, expected in [
        (GREY, [0, 60, 130, 255]),
        (GREY[::2, ::2].astype(np.uint16) * 4, [0, 240, 520, 1020]),
        (palette, [0, 1, 2, 4]),
        (np.dstack([GREY] * 3), [0, 60, 130, 255]),
    ]:
        values = read_mask(str(save(tmp_path / "mask.png", mask)), (10, 10), image)
        assert np.unique(values).tolist() == values[::9, ::9].ravel().tolist() == expected


def test_a_mask_must_fit_its_image_as_shown(tmp_path):
    image = str(save(tmp_path / "a.jpg", SHOWN, exif=turned(6)))
    with pytest.raises(BrokenImage, match="32 high and 64 wide, but its image is shown 64 high"):
        read_mask(str(save(tmp_path / "a.png", GREY)), (8, 8), image)
    with pytest.raises(BrokenImage, match="JPEG blurs"):
        read_mask(image, (8, 8), image)
