"""From an experiment to its data and its pipeline, with the weights that training starts from."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from cltrain.data.dataset import Dataset, load_dataset
from cltrain.model.checkpoint import Checkpoint
from cltrain.model.experiment import Experiment
from cltrain.model.init_from import carried_weights, read_origin
from cltrain.model.matching_transforms import transforms_of_origin, transforms_of_pretraining
from cltrain.model.pipeline import Pipeline, build_pipeline
from cltrain.nn.building.outline import Outline
from cltrain.nn.kept import Kept
from cltrain.nn.layers.imported import with_transforms_inside
from cltrain.nn.network import Network
from cltrain.nn.pretrained import hub

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    experiment: Experiment
    """With the transforms that its weights ask for."""
    dataset: Dataset
    pipeline: Pipeline


def prepare_start(experiment: Experiment, resumed: Checkpoint | None = None) -> Start:
    """A run that is `resumed` reads no weights: they are zeros until its state is put back."""
    if resumed:
        experiment = experiment.with_stock_of(resumed.experiment).keeping(
            Kept(resumed.experiment.kept.contents)
        )
    origin = (resumed or read_origin(experiment.train)) if experiment.train.init_from else None
    section, backbones = experiment.data, Outline(experiment.model, experiment.blocks).backbones
    if backbones:
        dataset = load_dataset(section, experiment.seed, partial(transforms_of_pretraining, backbones))
    elif origin:
        dataset = load_dataset(
            section, experiment.seed, partial(transforms_of_origin, origin), origin.description.table
        )
    else:
        dataset = load_dataset(section, experiment.seed)
    if origin or backbones:
        section = section.model_copy(update={"transforms": list(dataset.transforms)})
        experiment = experiment.model_copy(update={"data": section})
    pipeline = build_pipeline(experiment, dataset.description, dataset.transforms)
    network = pipeline.network
    if resumed:
        network.given = {name: np.broadcast_to(0.0, each.shape) for name, each in network.weights.items()}
    elif origin:
        network.given = carried_weights(experiment.train, origin, network, dataset.description)
    for name in with_transforms_inside(network.kept) if dataset.transforms else ():
        message = (
            f"{name} was exported with its transforms inside, and takes raw values. Set 'transforms: []'."
        )
        _log.warning("%s", section.error(message, "transforms"))
    return Start(experiment.keeping(network.kept), dataset, pipeline)


def check_pretrained(network: Network) -> None:
    """Reads the files that are here, and downloads none."""
    for backbone in network.backbones_to_read:
        if backbone.is_at_hand:
            backbone.read(network.shapes)
        elif hub.is_installed():
            _log.info("%s has not been checked: `fit` downloads it.", backbone.source)
        else:
            _log.warning("%s", backbone.problem(hub.lacks_client(str(backbone.source))))
