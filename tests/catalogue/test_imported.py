"""The `onnx` layer in training: outputs, gradients and moving statistics, against the module it came from."""

import numpy as np

from cltrain.engine import grad
from tests.catalogue.running import assert_close, run
from tests.interop.onnx_import.files import draw, exported
from tests.interop.onnx_import.torchvision_files import lively
from tests.nn.networks import forward, network_of

COVERS = {"layer": ["onnx"]}


def test_a_training_step_matches_pytorch(torch, device, tmp_path):
    nn, x = torch.nn, draw(5, 7, 5, 3)
    images = torch.from_numpy(x).permute(0, 3, 1, 2)
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.SiLU(), nn.Flatten(), nn.Linear(60, 2)
    module = lively(nn.Sequential(*layers), 2 * images + 1)
    path = exported(torch, module, (3, 7, 5), tmp_path / "m.onnx", do_constant_folding=False)
    network, slope = network_of(f"model: [onnx: {path}]", x.shape[1:]), draw(5, 2)

    def step(tensors):
        (output, updates), names = (
            forward(network, tensors, tensors["x"], training=True),
            network.trainable_in(1),
        )
        gradients = grad((output * slope).sum(), [tensors[name] for name in names])
        return {"output": output, **updates, **dict(zip(names, gradients, strict=True))}

    found = run(device, step, {"x": x, **network.initial_weights(0)})
    output = module.train()(images)
    output.backward(torch.from_numpy(slope))
    assert_close(found.pop("output"), output)
    expected = {name: each.grad for name, each in module.named_parameters()}
    expected |= {name: each for name, each in module.named_buffers() if "running" in name}
    assert set(found) == {f"onnx_1/{name}" for name in expected}
    for name, value in expected.items():
        order = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}[value.ndim]
        assert_close(found[f"onnx_1/{name}"], np.transpose(value.numpy(), order), name)
