"""Compares a classifier's export with --raw-images, in onnxruntime, with `predict` on a folder of photos.

python -m tests.benchmarks.raw_images MODEL FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

from cltrain.inference.export.writing import export
from cltrain.inference.loading import load_model
from cltrain.inference.prediction.files import Predictions, Request


def main(model, folder):
    loaded, same, apart, sizes = load_model(model), [], [], set()
    with tempfile.TemporaryDirectory() as temporary:
        session = onnxruntime.InferenceSession(export(loaded, "onnx", Path(temporary), raw_images=True))
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for row in Predictions(loaded, Request([Path(folder)])).records():
        photo = ImageOps.exif_transpose(Image.open(row["input"])).convert("RGB")
        [[shares]] = session.run(["probabilities"], {"input": np.asarray(photo)[None]})
        same.append(classes[shares.argmax()] == row["prediction"])
        apart.append(abs(shares.max() - row["probability"]))
        sizes.add(photo.size)
    print(f"{sum(same)} of {len(same)} photos, in {len(sizes)} sizes, get the class of predict.")
    print(f"Their probabilities differ by at most {max(apart):.1e}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
