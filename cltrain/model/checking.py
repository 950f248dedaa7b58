"""All the mistakes in a config, also those that only its data shows."""

import logging
from pathlib import Path

from cltrain.data.audit import class_counts, duplicates, uneven_classes
from cltrain.data.dataset import Dataset
from cltrain.errors import CltrainError
from cltrain.model.experiment import Experiment, InvalidExperiment, Overrides, load_experiment
from cltrain.model.ids import check_dataset_ids
from cltrain.model.review import review_training
from cltrain.model.starting import check_pretrained, prepare_start
from cltrain.nn.network import Network
from cltrain.spec.problems import ConfigError, Problem

_log = logging.getLogger(__name__)


def check_config(path: Path, overrides: Overrides = ()) -> tuple[Dataset, Network]:
    try:
        experiment = load_experiment(path, overrides)
    except InvalidExperiment as failure:
        raise ConfigError(*failure.problems, *_further_problems(failure.remainder)) from None
    dataset, network = _fit_together(experiment)
    about, splits = dataset.description, dataset.splits
    for finding in (
        *uneven_classes(about, class_counts(about, splits)),
        *(() if about.input_kind == "image" else duplicates(about, splits)),  # Loading has told of images.
        *experiment.data.source.audit(about, splits),
    ):
        _log.warning("%s", finding)
    return dataset, network


def _further_problems(remainder: Experiment | None) -> tuple[Problem, ...]:
    """The sections that are valid may still not fit each other."""
    try:
        if remainder:
            _fit_together(remainder)
    except ConfigError as failure:
        return failure.problems
    except CltrainError as failure:
        return (Problem(str(failure)),)
    return ()


def _fit_together(experiment: Experiment) -> tuple[Dataset, Network]:
    start = prepare_start(experiment)
    dataset, pipeline = start.dataset, start.pipeline
    check_pretrained(pipeline.network)
    check_dataset_ids(pipeline, dataset)
    experiment.train.watched(pipeline.objective.directions, validated="validation" in dataset.splits)
    for warning in review_training(experiment, pipeline.network, len(dataset.splits["train"])):
        _log.warning("%s", warning)
    return dataset, pipeline.network
