"""Measures a loaded model on a split of its own data, or on new labelled samples."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltrain.checkpoint.locate import tell_of_moves
from cltrain.data.copies import Digests
from cltrain.data.samples import Arrays, Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.dataset import Splits, encode_splits, read_data
from cltrain.experiment.pipeline import put_weights
from cltrain.experiment.row_weights import weighted_if_given
from cltrain.experiment.splitting import Division, Earlier, divide
from cltrain.inference.baseline import BaselineScores, score_baseline
from cltrain.inference.evaluator import Evaluator
from cltrain.inference.loading import LoadedModel
from cltrain.progress import stage
from cltrain.spec.problems import suggest

_log = logging.getLogger(__name__)

_SPLITS = ("test", "validation", "train")


@dataclass(frozen=True)
class Evaluation:
    checkpoint: Path
    split: str
    samples: int
    metrics: dict[str, float]
    classes: dict[str, Any]
    """The scores of each class or label, if the model gives such. With several outputs, those of each."""
    outputs: int
    baseline: BaselineScores | None = None
    """On the same samples, for the tasks that are judged against theirs."""


def samples_to_measure(
    model: LoadedModel, split: str | None, data: Path | None
) -> tuple[LoadedModel, str, Samples[Array]]:
    """The model as it suits them, their name, and the samples."""
    if data is None:
        return model, *choose_split(model, load_splits(model)[0], split)
    model, samples = read_labelled(model, data)
    return model, str(data), samples


def evaluate(model: LoadedModel, split: str | None = None, data: Path | None = None) -> Evaluation:
    with stage("data"):
        model, name, samples = samples_to_measure(model, split, data)
    counts = {output: each for output, task in model.pipeline.tasks.items() if (each := task.class_counts())}

    def count(rows: Array, scores: Arrays) -> None:
        for output, each in counts.items():
            known = samples.present[output][rows] > 0 if output in samples.present else slice(None)
            each.add(scores[output][known], samples.targets[output][rows][known])

    with stage("compile"):
        measure = evaluator(model, samples, name if data else f"the {name} split")
    with stage("evaluate"):
        metrics = measure(watch=count if counts else None)
    if model.checkpoint.training and not data and name == "validation" and model.amp == "off":
        record = model.checkpoint.training.record
        if (amp := record.validation_amp or record.amp) != "off":
            _log.info("These scores are in float32, as predictions are. Those of `fit` were in %s.", amp)
    classes = {output: each.scores() for output, each in counts.items()}
    is_compared = all(task.evaluates_baseline for task in model.pipeline.tasks.values())
    is_alone = len(model.pipeline.tasks) == 1
    return Evaluation(
        model.path,
        name,
        len(samples),
        metrics,
        next(iter(classes.values()), {}) if is_alone else classes,
        len(model.pipeline.tasks),
        score_baseline(model.pipeline, samples, samples) if is_compared else None,
    )


def evaluator(model: LoadedModel, samples: Samples[Array], source: str) -> Evaluator:
    """Errors name `source`."""
    model.pipeline.check_ids(samples.inputs, source)
    state, stream = model.device.state(), model.experiment.data.stream if model.experiment else "auto"
    put_weights(state, model.checkpoint.weights)
    amp = model.device.amp_for(model.pipeline.network.single.flops) if model.amp == "auto" else model.amp
    return Evaluator(state, model.pipeline, samples, model.batch_size, amp, stream)


def read_labelled(model: LoadedModel, path: Path) -> tuple[LoadedModel, Samples[Array]]:
    """The samples, and the model with their sizes and only the outputs for which they have targets."""
    if not path.exists():
        raise InputError(f"{path}: expected labelled data, found nothing there.")
    model = model.sized_for(path)
    samples = model.reader.read_samples(path, model.schema)
    if model.experiment and (column := model.experiment.data.weight):
        samples = weighted_if_given(samples, column, model.schema)
    if (trained := model.checkpoint.digests.get("train")) is not None:
        digests = Digests(samples, model.schema)
        if (seen := digests.among(trained).sum()) and not digests.repeat_by_chance:
            _log.warning(
                "the model trained on %s of the %s samples of %s, so the scores flatter it.",
                *(f"{seen:,}", f"{len(samples):,}", path),
            )
    return model.only(samples.targets), model.schema.encode_samples(samples)


def load_splits(model: LoadedModel) -> tuple[Splits, Division]:
    """Of the model's own source, read anew. Validation has only samples that it had in training."""
    if (experiment := model.located) is None:
        raise InputError(f"{model.path} has no data of its own. Give labelled samples with --data PATH.")
    tell_of_moves(model.checkpoint.config.paths(), experiment.paths())
    raw = read_data(experiment, earlier := Earlier(model.schema, model.checkpoint.digests))
    division = divide(
        experiment, experiment.data.holdout, raw, Digests(raw.splits["train"], raw.schema), earlier
    )
    schema, splits = encode_splits(experiment.data, raw, division, earlier)
    learned = {
        name: each.model_copy(update={"statistics": None}) for name, each in model.schema.targets.items()
    }
    if (schema.features, schema.targets) != (model.schema.features, learned):
        raise InputError(f"{model.path}: its source no longer gives the shapes and classes it learned.")
    training = model.checkpoint.training
    is_changed = training and training.record.splits["train"].checksum != splits["train"].checksum()
    if "validation" not in raw.splits and (division.is_lost or (is_changed and not earlier.digests)):
        splits.pop("validation", None)
        _log.warning("the data has changed, and the samples that the run validated on cannot be found in it.")
    elif division.leaked:
        _log.warning(
            "%s validation samples are left out, since the run trained on copies.", f"{division.leaked:,}"
        )
    return splits, division


def choose_split(model: LoadedModel, splits: Splits, name: str | None) -> tuple[str, Samples[Array]]:
    training, name = model.checkpoint.training, "validation" if name == "val" else name
    if name is not None and name not in _SPLITS:
        raise InputError(f"unknown split '{name}'. {suggest(name, _SPLITS, 'splits')}")
    wanted = name or ("test" if "test" in splits else "validation")
    if wanted not in splits:
        lacking, others = name or "test or validation", ", ".join(splits)
        raise InputError(
            f"{model.path}: its data has no {lacking} split. Choose from: {others}; or give --data."
        )
    then = training.record.splits.get(wanted) if training else None
    if then and then.checksum != splits[wanted].checksum():
        _log.warning(
            "the %s split has changed since training, when it had %s samples.", wanted, f"{then.samples:,}"
        )
    return wanted, splits[wanted]
