"""All the mistakes in a config, also those that only its data shows."""

import logging
from dataclasses import replace
from pathlib import Path

from cltrain.errors import CltrainError
from cltrain.experiment.config import Experiment, InvalidExperiment, Overrides, load_experiment
from cltrain.experiment.factory import build_pipeline
from cltrain.experiment.search_space import SearchSpace, load_search_space
from cltrain.interop.huggingface.backbone import is_local, read_weights
from cltrain.spec.problems import ConfigError, Problem
from cltrain.training.plan import Plan, plan_run

_log = logging.getLogger(__name__)


def check_config(path: Path, overrides: Overrides = ()) -> Plan:
    try:
        space = load_search_space(path, overrides)
        experiment = load_experiment(path, overrides)
    except InvalidExperiment as failure:
        raise ConfigError(*failure.problems, *_further_problems(failure.remainder)) from None
    plan = check_experiment(experiment)
    if space:
        review_search(space, plan)
    return plan


def check_experiment(experiment: Experiment) -> Plan:
    """Reads the pretrained weights that are here, and downloads none."""
    plan = plan_run(experiment, download=False)
    _ = plan.epochs  # A sampler may be unable to fill its batches.
    for backbone in plan.unread_backbones():
        if is_local(backbone):
            read_weights(backbone, plan.pipeline.network.single.shapes)
        else:
            _log.info("%s has not been checked: `fit` downloads it.", backbone.source)
    return plan


def review_search(space: SearchSpace, plan: Plan) -> Plan:
    """Settles what only the data shows. The plan that it gives has the figure that ranks the trials."""
    space.find_whole_ranges(lambda each: build_pipeline(each, plan.dataset.schema))
    if space.varies("loss", "outputs") and plan.monitor.name.endswith("loss"):
        directions, validated = plan.pipeline.objective.directions, "validation" in plan.dataset.splits
        metrics = [
            name for name in directions if not name.endswith("loss") and (validated or "val_" not in name)
        ]
        if metrics and space.base.train.monitor is None:  # Different losses cannot be compared.
            space.rank_by("val_" * validated + metrics[0].removeprefix("val_"))
            plan = replace(plan, monitor=space.base.train.watched(directions, validated))
        else:
            _log.warning(
                "the sweep changes the loss and ranks by %s, so the most lenient loss will win. "
                "Set train.monitor to a metric.",
                plan.monitor.name,
            )
    if any(each.path.startswith(("seed", "data.validation")) for each in space.parameters):
        _log.warning("the sweep may change which samples are held out, and then scores differ by that too.")
    return plan


def _further_problems(remainder: Experiment | None) -> tuple[Problem, ...]:
    """The sections that are valid may still not fit each other."""
    try:
        if remainder:
            check_experiment(remainder)
    except ConfigError as failure:
        return failure.problems
    except CltrainError as failure:
        return (Problem(str(failure)),)
    return ()
