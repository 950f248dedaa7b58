"""Exports Keras's applications with tf2onnx. It needs TensorFlow 2.15, onnx 1.16 and tf2onnx.

python tests/interop/onnx_import/keras_files.py FOLDER
"""

import sys
from pathlib import Path

from torchvision_files import pictures

MODELS = {"ResNet50": 9, "MobileNetV2": 11, "EfficientNetB0": 13, "DenseNet121": 15}
"""With the opset for each."""


def export(name, opset, folder):
    import numpy as np
    import tensorflow as tf
    import tf2onnx

    tf.keras.utils.set_random_seed(0)
    model = getattr(tf.keras.applications, name)(weights=None, classifier_activation=None)
    for layer in model.layers:  # So that the logits depend on the input, as in torchvision_files.lively.
        if hasattr(layer, "kernel") and layer.kernel is not None:
            layer.kernel.assign(tf.keras.initializers.HeNormal(seed=len(layer.name))(layer.kernel.shape))
        if isinstance(layer, tf.keras.layers.BatchNormalization):
            layer.gamma.assign(np.random.uniform(0.3, 0.9, layer.gamma.shape))
            layer.beta.assign(np.random.normal(0, 0.2, layer.beta.shape))
            layer.momentum = 0.0
        if isinstance(layer, tf.keras.layers.Rescaling):
            layer.scale = 1.0
    model(pictures(4, 0).transpose(0, 2, 3, 1), training=True)
    signature = [tf.TensorSpec((None, 224, 224, 3), tf.float32, "input")]
    tf2onnx.convert.from_keras(model, signature, opset, output_path=folder / f"{name}-tf2onnx.onnx")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for name, opset in MODELS.items():
        export(name, opset, Path(sys.argv[1]))
