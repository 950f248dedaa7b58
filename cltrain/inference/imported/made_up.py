"""Another program's model as a checkpoint. The config and the description that it lacks are made up."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import DataDescription, TargetStatistics
from cltrain.data.imported import Imported, Scaling
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment, parse_experiment
from cltrain.experiment.factory import build_network
from cltrain.nn.kept import Kept
from cltrain.nn.network import Network
from cltrain.spec.problems import ConfigError
from cltrain.spec.values import plain
from cltrain.spec.writer import write_text

_MOST_CLASSES, _MOST_IN_SAMPLE = 1_000_000, 2**28
_BATCH_VALUES, _LARGEST_BATCH = 2**22, 128
_IMAGENET = Scaling(
    mean=(123.675, 116.28, 103.53),
    std=(58.395, 57.12, 57.375),
    words="scaled to 0..1 and normalised by ImageNet's mean and deviation, as in torchvision",
)
_UNIT = Scaling(mean=(0,), std=(255,), words="scaled to 0..1")
_RAW = Scaling(mean=(0,), std=(1,), words="left as pixels from 0 to 255")


def imported_checkpoint(
    path: Path,
    layers: list[Any],
    weights: Mapping[str, Array],
    input_shape: Shape,
    channels_first: bool = False,
    kept: Kept | None = None,
    classes: Sequence[str] = (),
    free_axes: Sequence[int] = (),
) -> Checkpoint:
    """`layers` take samples of `input_shape`, in the file's own layout."""
    if math.prod(input_shape) > _MOST_IN_SAMPLE:
        raise InputError(f"{path}: its input is past the limit of {_MOST_IN_SAMPLE:,} values for a sample.")
    experiment = made_up_experiment(path, layers, input_shape, kept)
    network, file_shape = network_of(path, experiment, input_shape), None
    if len(network.output_shape) > 1 and math.prod(network.output_shape) == max(network.output_shape):
        experiment, file_shape = (
            made_up_experiment(path, [*layers, "flatten"], input_shape, kept),
            network.output_shape,
        )
        network = network_of(path, experiment, input_shape)
    imported = Imported(
        channels_first=channels_first,
        scaling=_usual_scaling(input_shape, channels_first),
        free_axes=tuple(free_axes),
        output_shape=file_shape,
    )
    description = DataDescription(input_shape=input_shape, imported=imported, **_targets(network, classes))
    return Checkpoint(experiment, description, (), weights)


def made_up_experiment(
    path: Path, layers: list[Any], input_shape: Shape, kept: Kept | None, **sections: Any
) -> Experiment:
    batch_size = min(_LARGEST_BATCH, 1 << max(_BATCH_VALUES // math.prod(input_shape), 1).bit_length() - 1)
    data = {"source": {"random": {"shape": list(input_shape)}}, "batch_size": batch_size, "transforms": []}
    name = re.sub(r"[^\w-]+", "_", path.stem)
    config = write_text({"name": name, "data": data, "model": plain(layers), **sections})
    return parse_experiment(config, str(path)).keeping(kept or Kept(sealed=True))


def network_of(path: Path, experiment: Experiment, input_shape: Shape) -> Network:
    """Its errors leave out the lines of a config that the user never wrote."""
    try:
        return build_network(experiment, input_shape, 1)
    except ConfigError as error:
        reason = error.problems[0].message.partition("\n")[0]
        raise InputError(f"{path}: for samples of the shape {input_shape}, {reason}") from None


def _usual_scaling(shape: Shape, channels_first: bool) -> Scaling | None:
    channels = shape[0 if channels_first else -1]
    if len(shape) != 3 or channels not in (1, 3):
        return None
    return _UNIT if channels == 1 else _IMAGENET if channels_first else _RAW


def _targets(network: Network, names: Sequence[str]) -> dict[str, Any]:
    """A row of outputs is read as class scores. A single number, or anything larger, is just values."""
    shape, independent = network.output_shape, network.ends_in == "sigmoid"
    count = 2 if shape == (1,) and (independent or len(names) == 2) else shape[-1]
    if len(shape) == 1 and 1 < count <= _MOST_CLASSES:
        classes = tuple(names) if len(names) == count else tuple(map(str, range(count)))
        if independent and shape != (1,):
            return {"task": "multi_label", "classes": classes, "target_shape": shape}
        return {"classes": classes}
    columns = ("output",) if count == 1 else tuple(f"output{n}" for n in range(min(count, _MOST_CLASSES)))
    return as_values(shape, columns)


def as_values(shape: Shape, columns: tuple[str, ...]) -> dict[str, Any]:
    """The fields of a description for outputs that are numbers."""
    statistics = TargetStatistics(mean=(0,), std=(1,), low=0, high=0)
    return {
        "task": "regression",
        "classes": (),
        "columns": columns,
        "target_shape": shape,
        "statistics": statistics,
    }


def at_size(path: Path, saved: Checkpoint, input_shape: Shape) -> Checkpoint:
    """The same model, for samples with other lengths along its free axes."""
    about, layers = saved.description.imported, saved.experiment.model
    assert about is not None
    layers = layers[:-1] if about.output_shape else layers
    same = about.channels_first, saved.experiment.kept, saved.description.classes, about.free_axes
    return with_scaling(imported_checkpoint(path, layers, saved.weights, input_shape, *same), about.scaling)


def with_scaling(saved: Checkpoint, scaling: Scaling | None) -> Checkpoint:
    assert saved.description.imported is not None
    about = saved.description.imported.model_copy(update={"scaling": scaling})
    return replace(saved, description=saved.description.model_copy(update={"imported": about}))
