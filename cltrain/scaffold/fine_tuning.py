"""When few photos are better served by pretrained weights, and the config for that."""

from collections.abc import Sequence

from cltrain.data.images.decode import Header
from cltrain.data.images.loading import usual_channels, usual_size
from cltrain.interop.huggingface import hub
from cltrain.scaffold.networks import MANY, batches, head, model
from cltrain.tasks import Task

WEIGHTS = "timm/resnet18.a1_in1k"
_SIDES = 128, 160
"""The network shrinks an image 32-fold, so small ones are enlarged. Its own 224 is slow on a CPU."""
_SMALLEST_PHOTO = {3: 32, 1: 96}
"""By channels. Small grey images are often writing."""


def suits(headers: Sequence[Header], samples: int, task: Task) -> bool:
    """A number often depends on where things are, which these weights learned to ignore."""
    is_photo = min(usual_size(headers)) >= _SMALLEST_PHOTO[usual_channels(headers)]
    return is_photo and samples < MANY and task.propose().is_invariant


def obstacle() -> str | None:
    """What keeps the weights away, as advice."""
    advice = "Fine-tuning a pretrained network usually does better on so few images"
    if not hub.is_installed():
        return f"{advice}: run {hub.INSTALL}, remove this config, and init again."
    if not hub.can_fetch(WEIGHTS):
        return f"{advice}, but {WEIGHTS} cannot be downloaded now. Run init again with a network."
    return None


def side(headers: Sequence[Header]) -> int:
    return max(_SIDES[0], min(usual_size(headers, _SIDES[1])))


def recipe(samples: int, task: Task) -> str:
    backbone = (
        "resnet18:\n"
        f"      weights: {WEIGHTS}    # learned from ImageNet; downloaded once, 47 MB\n"
        "      trainable: {from_epoch: 3}    # until then, only the last layer learns"
    )
    return (
        batches(task, samples, 32)
        + "  augment: [random_flip]    # remove it if a mirrored image means something else\n"
        + model([backbone, "global_avg_pool", head(task)])
        + "optimizer:\n  adamw: {lr: 1e-3}\nscheduler: cosine\n"
        + f"train:\n  epochs: {max(10, min(30, 4000 // samples))}\n"
    )
