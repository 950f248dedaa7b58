"""All the mistakes in a config, also those that only its data shows."""

import logging
from pathlib import Path

from cltrain.data.audit import class_counts, duplicates, uneven_classes
from cltrain.data.dataset import Dataset
from cltrain.errors import CltrainError
from cltrain.experiment.config import Experiment, InvalidExperiment, Overrides, load_experiment
from cltrain.experiment.ids import check_dataset_ids
from cltrain.experiment.pipeline import Pipeline, build_pipeline
from cltrain.experiment.review import review_training
from cltrain.experiment.search_space import SearchSpace, load_search_space
from cltrain.experiment.train_section import Monitor
from cltrain.nn.network import Network
from cltrain.spec.problems import ConfigError, Problem
from cltrain.training.starting import check_pretrained, prepare_start

_log = logging.getLogger(__name__)


def check_config(path: Path, overrides: Overrides = ()) -> tuple[Dataset, Network]:
    try:
        space = load_search_space(path, overrides)
        experiment = load_experiment(path, overrides)
    except InvalidExperiment as failure:
        raise ConfigError(*failure.problems, *_further_problems(failure.remainder)) from None
    dataset, pipeline = _fit_together(experiment)
    if space:
        _review_search(space, dataset, pipeline)
    about, splits = dataset.description, dataset.splits
    for finding in (
        *uneven_classes(about, class_counts(about, splits)),
        *(() if about.input_kind == "image" else duplicates(about, splits)),  # Loading has told of images.
        *experiment.data.source.audit(about, splits),
    ):
        _log.warning("%s", finding)
    return dataset, pipeline.network


def check_search_space(space: SearchSpace) -> tuple[Dataset, Monitor]:
    """Settles what only the data shows, and gives the figure that ranks the trials."""
    dataset, pipeline = _fit_together(space.base)
    return dataset, _review_search(space, dataset, pipeline)


def _review_search(space: SearchSpace, dataset: Dataset, pipeline: Pipeline) -> Monitor:
    space.find_whole_ranges(lambda each: build_pipeline(each, dataset.description, dataset.transforms))
    monitor = space.base.train.watched(pipeline.objective.directions, "validation" in dataset.splits)
    if space.varies("loss") and monitor.name in ("loss", "val_loss"):
        _log.warning(
            "the sweep changes the loss and ranks by %s, so the most lenient loss will win. "
            "Set train.monitor to a metric.",
            monitor.name,
        )
    if any(each.path.startswith(("seed", "data.validation")) for each in space.parameters):
        _log.warning("the sweep may change which samples are held out, and then scores differ by that too.")
    return monitor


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


def _fit_together(experiment: Experiment) -> tuple[Dataset, Pipeline]:
    start = prepare_start(experiment, download=False)
    dataset, pipeline = start.dataset, start.pipeline
    check_pretrained(pipeline.network)
    check_dataset_ids(pipeline, dataset)
    experiment.train.watched(pipeline.objective.directions, validated="validation" in dataset.splits)
    for warning in review_training(experiment, pipeline.network, len(dataset.splits["train"])):
        _log.warning("%s", warning)
    return dataset, pipeline
