import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from cltrain.data.sources import ImageMasks
from cltrain.errors import InputError
from tests.photos import photo, save

_ROWS, _COLUMNS = np.mgrid[:64, :64]
COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 192)]
NAMES = ("0", "#0080c0", "#800000")


def discs(shift=0):
    """The classes 1 and 2 on a background of 0."""
    first, second = (np.hypot(_ROWS - at - shift, _COLUMNS - at) < 13 for at in (18, 42))
    return (first + 2 * second).astype(np.uint8)


def paletted(indices, colours):
    image = Image.fromarray(indices).convert("P")
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.fixture
def load(tmp_path, image_cache):
    def load(masks, suffix="png", size=(64, 64), **options):
        shutil.rmtree(tmp_path / "masks", ignore_errors=True)
        for number, mask in enumerate(masks):
            photo(tmp_path / f"images/{number}.bmp", size=size)
            save(tmp_path / f"masks/{number}.{suffix}", mask)
        source = ImageMasks(images=tmp_path / "images", masks=tmp_path / "masks", **options)
        description, splits = source.load(0)
        return description.classes, np.asarray(splits["train"].targets)

    return load


@pytest.mark.parametrize(
    ("masks", "classes"),
    [
        ([discs() * 60], ("0", "60", "120")),
        ([discs().astype(np.uint16) * 520], ("0", "520", "1040")),
        ([np.dstack([discs()] * 3)], ("0", "1", "2")),
        ([paletted(discs(), COLOURS)] * 2, ("0", "1", "2")),
        ([paletted(discs(), COLOURS), discs()], ("0", "1", "2")),
    ],
)
def test_masks_keep_their_values(load, masks, classes):
    found, targets = load(masks)
    assert found == classes and (targets == discs()).all()


def test_white_is_one_class_in_any_depth(load):
    shape = discs() > 0
    classes, targets = load(
        [shape, shape * np.uint8(255), paletted(~shape * np.uint8(1), [[255] * 3, [0] * 3])]
    )
    assert classes == ("0", "255") and (targets == shape).all()


def test_where_palettes_differ_the_colours_are_the_classes(load):
    masks = [paletted(discs(), COLOURS), paletted(2 - discs(), COLOURS[::-1]), np.uint8(COLOURS)[discs()]]
    classes, targets = load(masks)
    assert classes == NAMES and (targets == np.array([0, 2, 1])[discs()]).all()


SMOOTHING = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "resized": lambda image: image.resize((150, 150), Image.Resampling.LANCZOS),
    "jpg": lambda image: image,
}


@pytest.mark.parametrize("how", SMOOTHING)
@pytest.mark.parametrize("shades", [[0, 255, 255], [0, 128, 255], COLOURS])
def test_stray_shades_go_to_the_nearest_class(load, how, shades):
    exact = [np.uint8(shades)[discs(shift)] for shift in range(4)]
    classes, expected = load(exact)
    masks = [SMOOTHING[how](Image.fromarray(mask)) for mask in exact]
    found, targets = load(masks, "jpg" if how == "jpg" else "png")
    assert len(found) == len(classes) and (found == classes or how == "jpg")
    assert (targets == expected).mean() > 0.95  # Only edges may differ.


@pytest.mark.parametrize("paint", [0, 255])
def test_a_mask_may_be_painted_on_a_clear_ground(load, paint):
    shapes = [discs() > 0, discs() > 2]
    classes, targets = load([np.uint8(np.dstack([np.full((64, 64, 3), paint), x * 255])) for x in shapes])
    assert classes == ("0", "255") and (targets == shapes).all()


def test_thin_lines_are_classes(load):
    lanes = np.zeros((64, 64), np.uint8)
    lanes[:, [10, 20, 30, 40]] = 60, 120, 180, 255
    assert load([lanes])[0] == ("0", "60", "120", "180", "255")
    crack = Image.fromarray((abs(_ROWS - 2 * _COLUMNS) < 4) * np.uint8(255)).resize((40, 40)).resize((64, 64))
    assert len(load([crack])[0]) == 2


def test_exact_masks_lose_no_class(load):
    random = np.random.default_rng(0)
    for _ in range(10):
        values = np.sort(random.choice(256, random.integers(2, 30), replace=False)).astype(np.uint8)
        side = random.choice([2, 4, 16])
        mask = random.choice(values, (64 // side,) * 2).repeat(side, 0).repeat(side, 1)
        classes, targets = load([mask])
        assert (np.array(classes, int)[targets[0]] == mask).all()


def test_close_values_in_a_jpeg_must_be_listed(load):
    with pytest.raises(InputError, match="cannot be told apart"):
        load([discs() * 10], "jpg")
    classes, targets = load([discs() * 10], "jpg", classes={0: "a", 10: "b", 20: "c"})
    assert classes == ("a", "b", "c") and (targets == discs()).mean() > 0.97


def test_a_colour_that_jpeg_shifts_keeps_its_name(load):
    assert load([np.uint8(COLOURS)[discs()]], "jpg", classes={"#0080c0": "sky"})[0][1] == "sky"


def test_photos_are_no_masks(load):
    with pytest.raises(InputError, match="expected masks, with flat regions"):
        load([np.dstack([_ROWS // 2, _COLUMNS // 2, _ROWS + _COLUMNS]).astype(np.uint8)], "jpg")


def test_a_mask_must_fit_its_image(load):
    with pytest.raises(InputError, match="64 high and 64 wide, but its image is shown 32 high"):
        load([discs()], size=(32, 64))


def test_white_is_one_class_in_8_and_16_bits(tmp_path, image_cache):
    for name, white in (("a", np.uint8(255)), ("b", np.uint16(65535))):
        photo(tmp_path / f"images/{name}.png", size=(64, 64))
        save(tmp_path / f"masks/{name}.png", (discs() > 0) * white)
    description, splits = ImageMasks(images=tmp_path / "images", masks=tmp_path / "masks").load(0)
    assert description.classes == ("0", "255")
    np.testing.assert_array_equal(splits["train"].targets, [discs() > 0] * 2)
