"""From the layers and weights in another program's file to a checkpoint."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import Target
from cltrain.data.features.imported import Imported
from cltrain.data.schema import Schema
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.experiment.config import ModelConfig, parse_stored
from cltrain.interop.huggingface.preprocessing import Scaling
from cltrain.nn.building.tree import OUTPUT, Assets
from cltrain.nn.network import Network
from cltrain.spec.problems import ConfigError
from cltrain.spec.values import plain
from cltrain.spec.writer import write_text
from cltrain.tasks.base import final_activation

UNLABELLED = ("any",)
"""The classes of an embedder from the Hub, which takes those of whatever data it is scored on."""
_MOST_CLASSES, _MOST_IN_SAMPLE = 1_000_000, 2**28
_IMAGENET = Scaling(
    mean=(123.675, 116.28, 103.53),
    std=(58.395, 57.12, 57.375),
    words="scaled to 0..1 and normalised by ImageNet's mean and deviation, as in torchvision",
)
_UNIT = Scaling(mean=(0,), std=(255,), words="scaled to 0..1")
_RAW = Scaling(mean=(0,), std=(1,), words="left as pixels from 0 to 255")


def imported_input(
    shape: Shape, channels_first: bool = False, free_axes: Sequence[int] = (), scaling: Scaling | None = None
) -> Imported:
    """`shape` is a sample's, in the file's own layout. Without `scaling`, the usual one is assumed."""
    channels = shape[0 if channels_first else -1]
    if len(shape) != 3 or channels not in (1, 3):
        scaling = None
    elif scaling is None or len(scaling.mean) > channels:
        scaling = _UNIT if channels == 1 else _IMAGENET if channels_first else _RAW
    facts = {"channels_first": channels_first, "scaling": scaling, "free_axes": tuple(free_axes)}
    return Imported().model_copy(update=facts).with_shape(shape)


def imported_checkpoint(
    path: Path,
    layers: Sequence[Any],
    weights: Mapping[str, Array],
    inputs: Mapping[str, Imported],
    assets: Assets | None = None,
    classes: Mapping[str, Sequence[str]] | None = None,
) -> Checkpoint:
    """`classes` has any names of the classes, by output."""
    if any(math.prod(each.shape) > _MOST_IN_SAMPLE for each in inputs.values()):
        raise InputError(f"{path}: its input is past the limit of {_MOST_IN_SAMPLE:,} values for a sample.")
    assets, config = assets or Assets(sealed=True), model_config(path, layers)
    network = network_of(path, config, inputs, assets)
    # A row of scores may have further axes of length 1, as after a convolution.
    padded = {k: x for k, x in network.output_shapes.items() if len(x) > 1 and math.prod(x) == max(x)}
    if padded:
        ends = [{"flatten": each["identity"]} if _head_of(each) in padded else each for each in layers]
        config = model_config(path, ends if config.heads else [*layers, "flatten"])
        network = network_of(path, config, inputs, assets)
    targets = {
        name: _target(
            head.output.shape[1:], final_activation(head.output), (classes or {}).get(name, ())
        ).model_copy(update={"file_shape": padded.get(name)})
        for name, head in network.heads.items()
    }
    return Checkpoint(config, Schema(inputs, targets), weights, assets)


def rebuilt(path: Path, saved: Checkpoint, inputs: Mapping[str, Imported], skip: int = 0) -> Checkpoint:
    """The same model for other inputs, without its first `skip` layers."""
    layers, targets = plain(saved.config.model[skip:]), saved.schema.targets
    if saved.config.heads:
        layers = [{"identity": each["flatten"]} if "flatten" in each else each for each in layers]
    elif targets[OUTPUT].file_shape:
        del layers[-1]
    classes = {name: each.classes for name, each in targets.items()}
    return imported_checkpoint(path, layers, saved.weights, inputs, saved.assets, classes)


def model_config(path: Path, layers: Sequence[Any], **sections: Any) -> ModelConfig:
    name = re.sub(r"[^\w-]+", "_", path.stem)
    return parse_stored(write_text({"name": name, "model": plain(layers), **sections}), str(path))


def network_of(path: Path, config: ModelConfig, inputs: Mapping[str, Imported], assets: Assets) -> Network:
    """Its errors leave out the lines of a config that the user never wrote."""
    arrays = {name: replace(each.as_input(), dtype="float32") for name, each in inputs.items()}
    try:
        return Network(config.model, {}, arrays, dict.fromkeys(config.heads or [OUTPUT], 1), assets)
    except ConfigError as error:
        reason = error.problems[0].message.partition("\n")[0]
        shapes = " and ".join(str(each.shape) for each in inputs.values())
        raise InputError(f"{path}: for samples of the shape {shapes}, {reason}") from None


def _head_of(layer: Any) -> str | None:
    return layer["identity"]["target"] if "identity" in layer else None


def _target(shape: Shape, activation: str | None, names: Sequence[str]) -> Target:
    """A row of outputs is read as class scores. A single number, or anything larger, is just values."""
    count = 2 if shape == (1,) and (activation == "sigmoid" or len(names) == 2) else shape[-1]
    if len(shape) == 1 and 1 < count <= _MOST_CLASSES:
        classes = tuple(names) if len(names) == count else tuple(map(str, range(count)))
        if activation == "sigmoid" and shape != (1,):
            return Target(task="multi_label", classes=classes, target_shape=shape)
        return Target(classes=classes)
    columns = ("output",) if count == 1 else tuple(f"output{n}" for n in range(min(count, _MOST_CLASSES)))
    return Target(task="regression", columns=columns, target_shape=shape)
