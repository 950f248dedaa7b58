"""From an experiment to its data and its pipeline, with the weights that training starts from."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.dataset import Dataset, load_dataset
from cltrain.data.section import DataSection
from cltrain.experiment.config import Experiment
from cltrain.experiment.pipeline import Pipeline, build_pipeline
from cltrain.interop.huggingface import hub
from cltrain.interop.huggingface.backbone import Backbone
from cltrain.interop.onnx.layer import kept_graphs
from cltrain.nn.building.outline import Outline
from cltrain.nn.kept import Kept
from cltrain.nn.network import Network
from cltrain.training.starting.init_from import carried_weights, read_origin
from cltrain.training.starting.transforms import (
    pixel_statistics,
    transforms_of_origin,
    transforms_of_pretraining,
)

_log = logging.getLogger(__name__)
_USUAL_TRANSFORMS = (
    "List those that it learned with. For torchvision's models they are\n"
    "  [to_float, normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}]"
)


@dataclass(frozen=True)
class Start:
    experiment: Experiment
    """With the transforms that its weights ask for."""
    dataset: Dataset
    pipeline: Pipeline


def prepare_start(experiment: Experiment, resumed: Checkpoint | None = None, download: bool = True) -> Start:
    """A run that is `resumed` reads no weights: they are zeros until its state is put back.

    Without `download`, weights that are not here are taken to have their block's normalisation.
    """
    if resumed:
        experiment = experiment.with_stock_of(resumed.experiment).keeping(
            Kept(resumed.experiment.kept.contents)
        )
    origin = (resumed or read_origin(experiment.train)) if experiment.train.init_from else None
    section, backbones = experiment.data, Outline(experiment.model, experiment.blocks).backbones
    if backbones:
        backbones = [_as_it_learned(each, resumed or origin, download) for each in backbones]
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
    if dataset.transforms:
        _review_onnx_inputs(section, network)
    return Start(experiment.keeping(network.kept), dataset, pipeline)


def _as_it_learned(backbone: Backbone, earlier: Checkpoint | None, download: bool) -> Backbone:
    """With the normalisation of whichever weights it will get: an earlier model's, or else its file's."""
    if earlier and any(name.startswith(backbone.prefix) for name in earlier.weights):
        statistics = pixel_statistics(earlier.transforms)
        return backbone.with_statistics(*statistics) if statistics else backbone
    return backbone.as_published() if download or backbone.is_at_hand else backbone


def _review_onnx_inputs(section: DataSection, network: Network) -> None:
    for name, graph in kept_graphs(network.kept).items():
        if graph.is_own:
            message = (
                f"{name} was exported with its transforms inside, and takes raw values. Set 'transforms: []'."
            )
        elif section.transforms is None:
            message = (
                f"{name} gets pixels normalised by this data's own mean and deviation. {_USUAL_TRANSFORMS}"
            )
        else:
            continue
        _log.warning("%s", section.error(message, "transforms"))


def check_pretrained(network: Network) -> None:
    """Reads the files that are here, and downloads none."""
    for backbone in network.backbones_to_read:
        if backbone.is_at_hand:
            backbone.read(network.shapes)
        elif hub.is_installed():
            _log.info("%s has not been checked: `fit` downloads it.", backbone.source)
        else:
            _log.warning("%s", backbone.problem(hub.lacks_client(str(backbone.source))))
