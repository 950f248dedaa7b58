"""When few photos are better served by pretrained weights, and the config for that."""

from collections.abc import Sequence

from cltrain.data.images.decode import Header
from cltrain.data.images.loading import usual_channels, usual_size
from cltrain.interop.huggingface import hub
from cltrain.scaffold.networks import CONV_BLOCK, MANY, batches, head, model
from cltrain.tasks import Task

WEIGHTS = "timm/resnet18.a1_in1k"
_FEW = 200
_SMALLEST_PHOTO = {3: 32, 1: 96}
"""By channels. Small grey images are often writing."""


def suits(headers: Sequence[Header], samples: int) -> bool:
    smallest = _SMALLEST_PHOTO.get(usual_channels(headers))
    return smallest is not None and min(usual_size(headers)) >= smallest and samples < MANY


def obstacle() -> str | None:
    """What keeps the weights away, as advice."""
    advice = "Fine-tuning a pretrained network usually does better on so few images"
    if not hub.can_fetch(WEIGHTS):
        return f"{advice}, but {WEIGHTS} cannot be downloaded now. Run init again with a network."
    return None


def size(headers: Sequence[Header], samples: int) -> tuple[int, int]:
    """The network shrinks an image 32-fold, so small ones are enlarged. Its own 224 is slow on a CPU."""
    return usual_size(headers, 224 if samples < _FEW else 160, 128)


def recipe(samples: int, task: Task) -> str:
    epochs = max(10, min(30, 4000 // samples))
    text = batches(task, samples, 32)
    backbone = (
        f"resnet18:\n      weights: {WEIGHTS}    # learned from ImageNet; downloaded once, 47 MB\n      "
    )
    if task.propose().is_invariant:
        text += "  augment: [random_flip]    # remove it if a mirrored image means something else\n"
        layers = [
            f"{backbone}trainable: false    # so few photos would spoil it"
            if samples < _FEW
            else f"{backbone}trainable: {{from_epoch: 3}}    # until then, only the head learns",
            "global_avg_pool",
            "batch_norm    # centred features are learned in fewer steps",
        ]
    else:
        text += CONV_BLOCK
        layers = [
            "conv: {filters: 16, strides: 2}",
            "conv: {filters: 32, strides: 2, repeat: 3}",
            "flatten: {name: places}    # where things are, which the pretrained network learned to ignore",
            f"{backbone}trainable: false\n      input: input",
            "global_avg_pool",
            "concat: places",
        ]
    return (
        text
        + model([*layers, head(task)])
        + f"optimizer:\n  adamw: {{lr: 1e-3}}\nscheduler: cosine\ntrain:\n  epochs: {epochs}\n"
    )
