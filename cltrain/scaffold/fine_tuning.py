"""When photos are better served by pretrained weights, and the configs for that."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cltrain.data.images.decode import Header
from cltrain.data.images.loading import usual_channels, usual_size
from cltrain.scaffold.networks import CONV_BLOCK, MANY, batches, head, model
from cltrain.scaffold.pretrained import (
    MOST_SECONDS,
    USUAL_SECONDS,
    Choice,
    Schedule,
    affordable_epochs,
    seconds_for,
)
from cltrain.tasks import Task

RESNET = Choice("timm/resnet18.a1_in1k", 47, 73e3)
DINO = Choice("facebook/dinov2-small", 88, 245e3)
WEIGHTS, obstacle = RESNET.name, RESNET.obstacle
_FEW, _FEWEST_TO_FINE_TUNE, _PATCH, _DECODER = 200, 1000, 14, 1.5
_SMALLEST_PHOTO = {3: 32, 1: 96}
"""By channels. Small grey images are often writing."""
_LARGE_PHOTO, _SMALLEST_SCENE = 96, 64


class Recipe(NamedTuple):
    size: tuple[int, int]
    config: str
    """What follows the source."""
    findings: list[str]
    source: tuple[str, ...] = ()
    """Further options of the source."""


def suits(headers: Sequence[Header], samples: int) -> bool:
    """Many small images teach a small network enough, and far sooner."""
    smallest, side = _SMALLEST_PHOTO.get(usual_channels(headers)), min(usual_size(headers))
    return smallest is not None and side >= (smallest if samples < MANY else _LARGE_PHOTO)


def for_labels(headers: Sequence[Header], samples: int, task: Task) -> Recipe | str | None:
    """Or else why a network must train from scratch; None if that suits these images anyway."""
    if not suits(headers, samples):
        return None
    if not task.propose().is_invariant:
        return obstacle() or _for_numbers(headers, samples, task)
    if advice := DINO.obstacle() and obstacle():
        return advice
    for choice, side in ((DINO, 224), (DINO, 168), (RESNET, 160)):
        height, width = usual_size(headers, side, side)
        size = (
            (round(height / _PATCH) * _PATCH, round(width / _PATCH) * _PATCH)
            if choice is DINO
            else (height, width)
        )
        forward = samples * math.prod(size) * choice.operations
        limit = USUAL_SECONDS if side == 224 else MOST_SECONDS
        if min(size) and seconds_for(forward) <= limit and not choice.obstacle():
            return _for_classes(choice, size, samples, forward, task)
    return "A pretrained model would take too long on this device, so this one trains from scratch."


def _for_classes(choice: Choice, size: tuple[int, int], samples: int, forward: float, task: Task) -> Recipe:
    """Nothing is augmented, so that the body's features can be computed once."""
    wanted = max(2, min(8, 20_000 // samples)) if samples >= _FEWEST_TO_FINE_TUNE else 0
    body_epochs = affordable_epochs(wanted, forward)
    head_epochs = max(2, min(30, 20_000 // samples)) if body_epochs else 30
    schedule = Schedule(head_epochs, body_epochs, *(("3e-4", "1e-5") if choice is DINO else ("3e-3", "2e-4")))
    pooling = ["global_avg_pool"]
    if choice is DINO:
        pooling = [
            "global_avg_pool: {name: mean}",
            "take: {index: 0, input: body}    # the class token",
            "concat: mean",
        ]
    layers = [schedule.body(choice.name), *pooling, head(task)]
    # A head alone has little to choose between epochs, and needs the samples more.
    config = batches(task, samples, 32, few=_FEW) + model(layers) + schedule.training()
    source = ("interpolation: bicubic    # as the pretrained model learned",)
    return Recipe(size, config, choice.findings(schedule.passes * forward), source)


def _for_numbers(headers: Sequence[Header], samples: int, task: Task) -> Recipe:
    """The network shrinks an image 32-fold, so small ones are enlarged."""
    size, epochs = usual_size(headers, 224 if samples < _FEW else 160, 128), max(10, min(30, 4000 // samples))
    layers = [
        "conv: {filters: 16, strides: 2}",
        "conv: {filters: 32, strides: 2, repeat: 3}",
        "flatten: {name: places}    # where things are, which the pretrained network learned to ignore",
        f"pretrained: {{weights: {RESNET.name}, trainable: false, input: input}}",
        "global_avg_pool",
        "concat: places",
        head(task),
    ]
    training = f"optimizer:\n  adamw: {{lr: 1e-3}}\nscheduler: cosine\ntrain:\n  epochs: {epochs}\n"
    operations = samples * math.prod(size) * RESNET.operations * (1 + epochs / 10)
    return Recipe(
        size, batches(task, samples, 32) + CONV_BLOCK + model(layers) + training, RESNET.findings(operations)
    )


def for_masks(headers: Sequence[Header], samples: int, task: Task) -> Recipe | str | None:
    """As `for_labels`. The largest size is taken at which the device affords enough epochs."""
    if usual_channels(headers) not in _SMALLEST_PHOTO or min(usual_size(headers)) < _SMALLEST_SCENE:
        return None
    if advice := obstacle():
        return advice
    wanted = max(10, min(60, 15_000 // samples))
    for side in (384, 256, 192, 128):
        size = usual_size(headers, side)
        forward = samples * math.prod(size) * RESNET.operations * _DECODER
        if (epochs := affordable_epochs(wanted, forward)) >= wanted / 3:
            break
    epochs, advised = max(epochs, 4), task.propose()
    layers = [
        f"unet: {{encoder: {RESNET.name}, name: unet}}",
        f"conv2d: {{filters: $outputs, kernel_size: 1}}    # {advised.meaning}",
    ]
    config = (
        batches(task, samples, 16, 8)
        + "  augment: [random_flip]    # masks move with their images\n"
        + model(layers)
        + f"loss: {advised.image_loss}    # dice makes small regions count\n"
        + "optimizer:\n  adamw: {lr: 5e-3, weight_decay: 0.05, groups: {unet.encoder: {lr: 1e-3}}}\n"
        + f"scheduler:\n  cosine: {{warmup_epochs: 1}}\ntrain:\n  epochs: {epochs}\n"
    )
    return Recipe(size, config, RESNET.findings(3 * epochs * forward))
