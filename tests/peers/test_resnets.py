"""The stock ResNets with `weights`, against PyTorch with the same file."""

import numpy as np
import pytest
from PIL import Image

from cltrain.errors import CltrainError
from cltrain.experiment.config import parse_experiment
from cltrain.inference.predictor import Predictor
from cltrain.interop.huggingface import hub
from cltrain.training.plan import plan_run

CONFIG = """
data: {{source: {{arrays: '{data}'}}, validation: 0}}
model:
  - {name}: {{weights: '{weights}'}}
  - global_avg_pool
  - dense: {{units: 1000, name: fc}}
loss: triplet
"""


def both_logits(name, weights, file, size, device, torch, folder):
    from safetensors.torch import load_file

    from tests.peers.resnets import normalized, resnet

    coarse = np.random.default_rng(0).integers(0, 256, (4, 9, 9, 3), np.uint8)
    images = np.stack([Image.fromarray(each).resize((size, size)) for each in coarse])
    np.savez(folder / "images.npz", x=images, y=[0, 0, 1, 1])
    twin = resnet(name).eval()
    twin.load_state_dict(load_file(file))
    text = CONFIG.format(data=folder / "images.npz", name=name, weights=weights)
    plan = plan_run(parse_experiment(text))
    with torch.no_grad():
        head = {"fc/kernel": twin.fc.weight.numpy().T.copy(), "fc/bias": twin.fc.bias.numpy()}
        predictor = Predictor(device, plan.pipeline, plan.first_weights() | head, 4)
        return predictor({"input": images})["output"], twin(normalized(torch.tensor(images))).numpy()


@pytest.mark.parametrize("name", ["resnet18", pytest.param("resnet34", marks=pytest.mark.slow)])
def test_a_file_with_torchvisions_names(name, torch, tmp_path):
    from safetensors.torch import save_file

    from cltrain.engine import open_device
    from tests.peers.resnets import resnet

    torch.manual_seed(0)
    tensors, file = resnet(name).state_dict(), tmp_path / "weights.safetensors"
    for key, tensor in tensors.items():
        if tensor.ndim == 1:  # As they start, a batch norm's four could be mixed up unnoticed.
            tensor += torch.empty_like(tensor).uniform_(-0.2, 0.2)
        elif "conv" in key:
            tensor *= 2
    save_file(tensors, file)
    ours, theirs = both_logits(name, file, file, 37, open_device("numpy"), torch, tmp_path)
    assert theirs.std(0).mean() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_timms_weights_by_name(name, device, torch, tmp_path):
    weights = f"timm/{name}.a1_in1k"
    try:
        file = hub.Repository(weights).require(hub.FILE)
    except CltrainError as error:
        pytest.skip(str(error))
    ours, theirs = both_logits(name, weights, file, 224, device, torch, tmp_path)
    print(f"{name}: the logits differ by at most {abs(ours - theirs).max():.1e}")
    assert theirs.std(0).mean() > 0.1
    np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0)
