"""Exports torchvision's models with both of PyTorch's exporters. It needs torchvision and onnxscript.

python tests/interop/onnx_import/torchvision_files.py FOLDER [MODEL...]
"""

import sys
from pathlib import Path

MODELS = [
    "resnet18",
    "squeezenet1_0",
    "mobilenet_v2",
    "efficientnet_b0",
    "regnet_y_400mf",
    "densenet121",
    "alexnet",
    "resnext50_32x4d",
    "efficientnet_b4",
    "wide_resnet50_2",
    "vgg16",
]
# The older exporter keeps batch norm and fixes the batch at 1; the newer folds it and writes external data.
EXPORTERS = {
    "torchscript": {"dynamo": False, "do_constant_folding": False, "opset_version": 13},
    "dynamo": {"dynamo": True, "verbose": False},
}


def lively(model, images):
    """As initialised, a deep model's logits hardly depend on its input, and any importer would match."""
    import torch

    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.3, 0.9)
            module.momentum = 1.0
        if isinstance(getattr(module, "bias", None), torch.Tensor):
            torch.nn.init.normal_(module.bias, 0, 0.2)
    model.eval()
    norms = [module.train() for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        model(images)
    for module in norms:
        module.momentum = 0.1
    return model.eval()


def pictures(count, seed):
    """Noise with coarse patches, which global pooling does not average away."""
    import numpy as np

    generator = np.random.default_rng(seed)
    patches = generator.standard_normal((count, 3, 4, 4)).repeat(56, 2).repeat(56, 3)
    return (0.7 * (patches + generator.standard_normal(patches.shape))).astype("f4")


def export(name, exporter, folder):
    import torch
    import torchvision

    torch.manual_seed(0)
    images, path = torch.from_numpy(pictures(4, 0)), folder / f"{name}-{exporter}.onnx"
    torch.onnx.export(
        lively(torchvision.models.get_model(name), images), (images[:1],), path, **EXPORTERS[exporter]
    )
    return path


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for exporter in EXPORTERS:
        for name in sys.argv[2:] or MODELS:
            print(export(name, exporter, Path(sys.argv[1])), flush=True)
