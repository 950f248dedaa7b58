"""Whatever cltrain exports it reads back, and whatever it reads it exports."""

import numpy as np
import pytest

from cltrain import load
from cltrain.engine import grad
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from tests.catalogue.test_layers import EVERY_CASE, network_for
from tests.interop.onnx_import.files import peer_outputs
from tests.interop.onnx_import.running import run_model
from tests.interop.onnx_import.test_exporters import block_file, images
from tests.interop.test_onnx_export import network_to_onnx
from tests.nn.networks import forward, network_of, random_weights, run


@pytest.mark.parametrize("layer", EVERY_CASE)
def test_every_layer_reads_back(layer):
    network = network_for(layer)
    weights, x = random_weights(network), EVERY_CASE[layer].draw(3, *network.inputs["input"].shape)
    found = run_model(network_to_onnx(network, weights), {"input": x})["output"]
    np.testing.assert_allclose(found, run(network, weights, x)[0], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["alexnet", "unet", "vit"])
def test_an_imported_model_exports_and_has_gradients(torch, tmp_path, family):
    path = block_file(torch, family, tmp_path / "m.onnx", opset_version=17, do_constant_folding=False)
    again = load(path, device="numpy").export()
    np.testing.assert_allclose(peer_outputs(again, images()), peer_outputs(path, images()), atol=1e-4)

    network, x = network_of(f"model: [onnx: {path}]", (12, 12, 3)), images().transpose(0, 2, 3, 1)
    held, names = (
        {name: placeholder(name, shape) for name, shape in network.shapes.items()},
        network.trainable_in(1),
    )
    y, _ = forward(network, held, placeholder("x", x.shape), training=True)
    gradients = dict(zip(names, grad((y * y).sum(), [held[name] for name in names]), strict=True))
    for name, gradient in evaluate(gradients, {"x": x, **network.initial_weights(0)}).items():
        assert np.isfinite(gradient).all() and gradient.any(), name
