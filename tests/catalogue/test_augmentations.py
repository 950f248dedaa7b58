"""Augmentations match PyTorch or NumPy, sample by sample, on the same random draws."""

import colorsys
import math
import zlib
from collections import defaultdict

import numpy as np
import pytest

from cltrain.data.augment import Augmentation, Augmented
from cltrain.data.augment.base import Draws, WeightedTarget
from cltrain.data.description import DataDescription
from cltrain.spec.problems import Place
from cltrain.spec.reader import read_text
from tests.catalogue.running import assert_close, run

BATCH, HEIGHT, WIDTH = 7, 9, 13
IMAGES = np.random.default_rng(0).integers(256, size=(BATCH, HEIGHT, WIDTH, 3), dtype=np.uint8)
IMAGES[0, 0, :2] = [[0], [77]]  # Greys have no hue.
MASKS = np.random.default_rng(1).integers(5, size=(BATCH, HEIGHT, WIDTH), dtype=np.uint8)
ABOUT = {"input_shape": IMAGES.shape[1:], "input_dtype": "uint8", "classes": tuple("abcde")}


class Recorded(Draws):
    def __init__(self, case, p):
        super().__init__(BATCH, [zlib.crc32(case.encode())], 0, p)
        self.drawn = {}

    def uniform(self, name):
        return self.drawn.setdefault(name, super().uniform(name))

    def normal(self, name, shape):
        return self.drawn.setdefault(name, super().normal(name, shape))


class Twin:
    """One sample's draws, and the peers' ways to use them. Masks come as images, with `nearest` set."""

    def __init__(self, torch, drawn, partner=None, nearest=False):
        self.torch, self.drawn, self.partner, self.nearest = torch, drawn, partner, nearest

    def between(self, name, low, high):
        return low + self.drawn[name] * (high - low)

    def below(self, name, count):
        return int(self.drawn[name] * count)

    def beta(self, alpha):
        from scipy.stats import beta

        return beta.ppf(self.drawn["share"], alpha, alpha)

    def flip(self, x):
        return np.flip(x, [a for a, way in enumerate(("vertical", "horizontal")) if self.drawn[way] < 0.5])

    def crop(self, x, **padding):
        top, left = self.below("top", 7), self.below("left", 7)
        return np.pad(x, [(3, 3), (3, 3), (0, 0)], **padding)[top : top + HEIGHT, left : left + WIDTH]

    def _sampled(self, x, theta, outside):
        functional = self.torch.nn.functional
        image = self.torch.tensor(x).permute(2, 0, 1)[None]
        grid = functional.affine_grid(self.torch.tensor(theta)[None], image.shape, align_corners=False)
        mode = "nearest" if self.nearest else "bilinear"
        return functional.grid_sample(image, grid, mode, outside, False)[0].permute(1, 2, 0).numpy()

    def resized_crop(self, x):
        area = self.between("scale", 0.3, 1)
        ratio = np.clip(math.exp(self.between("ratio", math.log(0.5), math.log(2))), area, 1 / area)
        width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
        centre = self.between("left", width - 1, 1 - width), self.between("top", height - 1, 1 - height)
        return self._sampled(x, np.array([[width, 0, centre[0]], [0, height, centre[1]]]), "border")

    def affine(self, x, degrees, translate=0, scale=(1, 1), shear=0, outside="zeros"):
        angle = math.radians(self.between("angle", -degrees, degrees))
        slant = math.radians(self.between("shear", -shear, shear))
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        forward = np.eye(3)
        forward[:2, :2] = turn @ [[1, -math.tan(slant)], [0, 1]] * self.between("scale", *scale)
        forward[0, 2] = self.between("right", -translate, translate) * WIDTH
        forward[1, 2] = self.between("down", -translate, translate) * HEIGHT
        pixels = np.diag([WIDTH / 2, HEIGHT / 2, 1])
        return self._sampled(x, (np.linalg.inv(forward @ pixels) @ pixels)[:2], outside)

    def jitter(self, x):
        luma = np.array([[0.299], [0.587], [0.114]])
        for name, neutral in (
            ("brightness", lambda x: 0),
            ("contrast", lambda x: (x @ luma).mean()),
            ("saturation", lambda x: x @ luma),
        ):
            factor = self.between(name, 0.6, 1.4)
            x = np.clip(factor * x + (1 - factor) * neutral(x), 0, 255)
        turn = self.between("hue", -0.5, 0.5)
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in x.reshape(-1, 3)]
        return np.reshape([colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv], x.shape)

    def _around(self, height, width):
        top, left = self.below("row", HEIGHT) - height // 2, self.below("column", WIDTH) - width // 2
        return np.s_[max(top, 0) : top + height, max(left, 0) : left + width]

    def cutout(self, x):
        x[self._around(5, 5)] = 128
        return x

    def erase(self, x):
        area = self.between("scale", 0.02, 0.33) * HEIGHT * WIDTH
        ratio = math.exp(self.between("ratio", math.log(0.3), math.log(3.3)))
        height, width = (
            min(round(math.sqrt(area * ratio)), HEIGHT),
            min(round(math.sqrt(area / ratio)), WIDTH),
        )
        top, left = self.below("top", HEIGHT - height + 1), self.below("left", WIDTH - width + 1)
        x[top : top + height, left : left + width] = 0
        return x

    def mixup(self, x, alpha):
        return self.beta(alpha) * x + (1 - self.beta(alpha)) * self.partner

    def cutmix(self, x):
        side = math.sqrt(1 - self.beta(1))
        box = self._around(round(side * HEIGHT), round(side * WIDTH))
        x[box] = self.partner[box]
        return x


MOVING = {
    "random_flip: horizontal_and_vertical": Twin.flip,
    "random_crop: {padding: 3, p: 0.7}": Twin.crop,
    "random_crop: {padding: 3, fill: reflect}": lambda twin, x: twin.crop(x, mode="reflect"),
    "random_crop: {padding: 3, fill: edge}": lambda twin, x: twin.crop(x, mode="edge"),
    "random_resized_crop: {scale: [0.3, 1], ratio: [0.5, 2], p: 0.7}": Twin.resized_crop,
    "random_rotation: {degrees: 180, fill: edge}": lambda twin, x: twin.affine(x, 180, outside="border"),
    "random_affine: {degrees: 40, translate: 0.2, scale: [0.7, 1.3], shear: 20, p: 0.7}": (
        lambda twin, x: twin.affine(x, 40, 0.2, (0.7, 1.3), 20)
    ),
    "cutmix: {p: 0.7}": Twin.cutmix,
}
MIXING = {
    "mixup": lambda twin, x: twin.mixup(x, 0.2),
    "mixup: {alpha: 8, p: 0.7}": lambda twin, x: twin.mixup(x, 8),
    "cutmix": Twin.cutmix,
}
CORRUPTING = {
    "color_jitter: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.5, p: 0.8}": Twin.jitter,
    "cutout: {size: 5, fill: 128}": Twin.cutout,
    "random_erasing": Twin.erase,
    "gaussian_noise: {std: 0.2, p: 0.7}": lambda twin, x: np.clip(x + 51 * twin.drawn["noise"], 0, 255),
}
CASES = MOVING | MIXING | CORRUPTING
COVERS = {"augmentation": CASES}


def augmented(device, torch, case, targets, **facts):
    """Our results by name, and a function that does the same to any images with the peers."""
    description = DataDescription(**ABOUT | facts)
    augmentation = Augmentation.parse(read_text(case, Place("case", 1), [])).fit(description, IMAGES)
    draws = Recorded(case, augmentation.p)

    def function(tensors):
        samples = augmentation.build(
            Augmented(tensors["x"], (WeightedTarget(tensors["y"]),), description), draws
        )
        results = {"inputs": samples.inputs, **{f"drawn/{name}": x for name, x in draws.drawn.items()}}
        for number, answer in enumerate(samples.answers):
            results[f"target{number}"] = answer.target
            results |= {} if answer.weight is None else {f"weight{number}": answer.weight}
        return results

    found = run(device, function, {"x": IMAGES, "y": targets})

    def by_peers(images, nearest=False):
        results = []
        for row, image in enumerate(images.astype(float)):
            drawn = {name: found[f"drawn/{name}"][row].squeeze().astype(float) for name in draws.drawn}
            twin = Twin(torch, defaultdict(float, drawn), images[row - 1], nearest)
            results.append(CASES[case](twin, image) if twin.drawn["chosen"] < augmentation.p else image)
        return np.array(results)

    assert not np.array_equal(found["inputs"], IMAGES)
    # The shares of a mix come from a table of quantiles.
    assert_close(found["inputs"], by_peers(IMAGES), tolerance=2e-4 if "mixup" in case else 2e-5)
    return found, by_peers


@pytest.fixture(scope="module")
def reference():
    from cltrain.engine import open_device

    return open_device("numpy")


@pytest.mark.parametrize("case", MOVING)
def test_masks_move_with_their_images_and_the_fill_weighs_nothing(device, torch, case):
    found, by_peers = augmented(device, torch, case, MASKS, target_shape=(HEIGHT, WIDTH))
    expected = by_peers(MASKS[..., None] + 1, nearest=True)[..., 0]
    assert found["target0"].dtype == np.uint8
    np.testing.assert_array_equal((found["target0"] + 1) * found.get("weight0", 1), expected)


@pytest.mark.parametrize("case", MIXING)
def test_classes_count_by_their_share_of_the_pixels(device, torch, case):
    found, by_peers = augmented(device, torch, case, np.arange(BATCH))
    one_hot = np.eye(BATCH)
    soft = sum(one_hot[found[f"target{part}"]] * found[f"weight{part}"][:, None] for part in (0, 1))
    painted = np.broadcast_to(one_hot[:, None, None], (BATCH, HEIGHT, WIDTH, BATCH))
    assert_close(soft, by_peers(painted).mean((1, 2)), tolerance=2e-4)


AUTOENCODER = {"task": "regression", "target_shape": IMAGES.shape[1:], "target_is_input": True}


@pytest.mark.parametrize("case", CORRUPTING)
def test_corruptions_leave_an_autoencoders_target_clean(device, torch, case):
    found, _ = augmented(device, torch, case, IMAGES, **AUTOENCODER)
    np.testing.assert_array_equal(found["target0"], IMAGES)


@pytest.mark.parametrize("case", MOVING | MIXING)
def test_moving_and_mixing_change_an_autoencoders_target_alike(reference, torch, case):
    found, _ = augmented(reference, torch, case, IMAGES, **AUTOENCODER)
    np.testing.assert_array_equal(found["target0"], found["inputs"])
    assert "weight0" not in found
