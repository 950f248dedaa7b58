"""Transforms, fitted to a training split, match scikit-learn's scalers."""

import numpy as np
import pytest

from cltrain.data.description import DataDescription
from cltrain.data.transforms import Transform, apply_transforms, fit_transforms
from tests.catalogue.running import assert_close, run

CASES = {
    "to_float": lambda scalers: scalers.MinMaxScaler(),
    "normalize": lambda scalers: scalers.StandardScaler(),
}
COVERS = {"transform": CASES}


@pytest.mark.parametrize("case", CASES)
def test_transform_matches_scikit_learn(device, sklearn, case):
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 11, 3), dtype=np.uint8)
    pixels[0, 0, :2] = [[0], [255]]
    description = DataDescription(input_shape=pixels.shape[1:], input_dtype="uint8")
    fitted = fit_transforms([Transform.parse(case)], description, pixels)
    found = run(device, lambda tensors: {"y": apply_transforms(fitted, tensors["x"])}, {"x": pixels})
    expected = CASES[case](sklearn.preprocessing).fit_transform(pixels.reshape(-1, 3) * 1.0)
    assert_close(found["y"], expected.reshape(pixels.shape))
