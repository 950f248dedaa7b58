import numpy as np
import pytest

from cltrain.data.description import DataDescription
from cltrain.data.transforms import Normalize, ToFloat, Transform, apply_transforms, fit_transforms
from cltrain.engine import constant
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import InputError
from tests.datasets import load_data, only


def fit(transforms, x):
    description = DataDescription(input_shape=x.shape[1:], input_dtype=x.dtype.name, classes=("a", "b"))
    return fit_transforms(transforms, description, x)


def apply(transforms, x):
    return evaluate({"y": apply_transforms(transforms, constant(x))}, {})["y"]


def test_to_float_scales_pixels_only():
    pixels = np.array([[0, 51, 255]], np.uint8)
    floats = pixels.astype(np.float32)
    np.testing.assert_allclose(apply(fit([ToFloat()], pixels), pixels), [[0, 0.2, 1]], rtol=1e-6)
    np.testing.assert_array_equal(apply(fit([ToFloat()], floats), floats), floats)


def test_normalize_measures_each_channel_after_earlier_transforms():
    # More than one chunk, and the chunks' means differ.
    x = np.sort(np.random.default_rng(0).integers(0, [256, 100, 20], (400, 16, 16, 3)), 0).astype(np.uint8)
    transforms = fit([ToFloat(), Normalize()], x)
    np.testing.assert_allclose(transforms[1].mean, (x / 255).mean((0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(transforms[1].std, (x / 255).std((0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(apply(transforms, x).std((0, 1, 2), np.float64), 1, rtol=1e-5)
    assert tuple(Transform.parse(each.to_config()) for each in transforms) == transforms


def test_normalize_survives_a_large_mean_and_a_constant_channel():
    x = np.float32([[1e6 - 1, 0.3, 0], [1e6 + 1, 0.3, 0]] * 50)
    np.testing.assert_array_equal(apply(fit([Normalize()], x), x)[:2], [[-1, 0, 0], [1, 0, 0]])


def test_given_statistics_are_kept():
    x = np.float32([[1, 10], [3, 30]])
    np.testing.assert_allclose(apply(fit([Normalize(mean=1)], x), x), [[0, 0.9], [2, 2.9]], rtol=1e-6)
    with pytest.raises(InputError, match=r"the data has 2\), found 3"):
        fit([Normalize(std=(1, 2, 3))], x)


def test_statistics_come_from_the_training_split_alone():
    source = {"random": {"shape": [2], "samples": 40}}
    dataset = load_data({"source": source, "transforms": ["normalize"]})
    np.testing.assert_allclose(
        only(dataset.schema.transforms)[0].mean, only(dataset.splits["train"].inputs).mean(0), atol=1e-6
    )


@pytest.mark.parametrize(
    ("source", "expected"), [("fashion_mnist_sample", [ToFloat, Normalize]), ({"random": [4, 4, 1]}, [])]
)
def test_only_images_have_default_transforms(source, expected):
    dataset = load_data({"source": source})
    assert list(map(type, only(dataset.schema.transforms))) == expected
