"""torchvision's models at their full size, on the device. They take minutes, and CI has no torchvision.

CLTRAIN_TEST_ONNX names a folder that torchvision_files.py or keras_files.py has filled, from any environment.
"""

import os
from pathlib import Path

import pytest

from cltrain import load
from tests.interop.onnx_import.files import assert_matches
from tests.interop.onnx_import.torchvision_files import pictures

FOLDER = os.environ.get("CLTRAIN_TEST_ONNX")


@pytest.mark.slow
@pytest.mark.skipif(not FOLDER, reason="CLTRAIN_TEST_ONNX names no folder of exported models")
@pytest.mark.parametrize("path", sorted(Path(FOLDER).glob("*.onnx")) if FOLDER else [None], ids=str)
def test_matches_onnxruntime(path, device_choice):
    x = pictures(2, seed=1)
    if load(path).loaded.schema.inputs["input"].shape[-1] == 3:
        x = x.transpose(0, 2, 3, 1)
    print(f"\n{path.stem} differs by {assert_matches(path, x, device_choice, 1e-3):.1e}")
