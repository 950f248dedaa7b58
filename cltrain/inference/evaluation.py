"""Measures a loaded model on a split of its own data, or on new labelled samples."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltrain.data.samples import Arrays, Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.dataset import Splits, read_data, split_and_encode
from cltrain.experiment.pipeline import put_weights
from cltrain.inference.evaluator import Evaluator
from cltrain.inference.loading import LoadedModel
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


def evaluate(model: LoadedModel, split: str | None = None, data: Path | None = None) -> Evaluation:
    if data is None:
        name, samples = choose_split(model, load_splits(model), split)
    else:
        name, (model, samples) = str(data), read_labelled(model, data)
    counts = {output: each for output, task in model.pipeline.tasks.items() if (each := task.class_counts())}

    def count(rows: Array, scores: Arrays) -> None:
        for output, each in counts.items():
            known = samples.present[output][rows] > 0 if output in samples.present else slice(None)
            each.add(scores[output][known], samples.targets[output][rows][known])

    metrics = evaluator(model, samples, name if data else f"the {name} split")(
        watch=count if counts else None
    )
    classes = {output: each.scores() for output, each in counts.items()}
    is_alone = len(model.pipeline.tasks) == 1
    return Evaluation(
        model.path,
        name,
        len(samples),
        metrics,
        next(iter(classes.values()), {}) if is_alone else classes,
        len(model.pipeline.tasks),
    )


def evaluator(model: LoadedModel, samples: Samples[Array], source: str) -> Evaluator:
    """Errors name `source`."""
    model.pipeline.check_ids(samples.inputs, source)
    state, stream = model.device.state(), model.experiment.data.stream if model.experiment else "auto"
    put_weights(state, model.checkpoint.weights)
    return Evaluator(state, model.pipeline, samples, model.batch_size, stream=stream)


def read_labelled(model: LoadedModel, path: Path) -> tuple[LoadedModel, Samples[Array]]:
    """The samples, and the model with their sizes and only the outputs for which they have targets."""
    if not path.exists():
        raise InputError(f"{path}: expected labelled data, found nothing there.")
    model = model.sized_for(path)
    samples = model.reader.read_samples(path, model.schema)
    return model.only(samples.targets), samples


def load_splits(model: LoadedModel) -> Splits:
    """Of the model's own source, read anew."""
    if model.experiment is None:
        raise InputError(f"{model.path} has no data of its own. Give labelled samples with --data PATH.")
    schema, splits = split_and_encode(model.experiment, read_data(model.experiment), model.schema)
    learned = {
        name: each.model_copy(update={"statistics": None}) for name, each in model.schema.targets.items()
    }
    if (schema.features, schema.targets) != (model.schema.features, learned):
        raise InputError(f"{model.path}: its source no longer gives the shapes and classes it learned.")
    return splits


def choose_split(model: LoadedModel, splits: Splits, name: str | None) -> tuple[str, Samples[Array]]:
    training, name = model.checkpoint.training, "validation" if name == "val" else name
    if name is not None and name not in _SPLITS:
        raise InputError(f"unknown split '{name}'. {suggest(name, _SPLITS, 'splits')}")
    wanted = name or ("test" if "test" in splits else "validation")
    if wanted not in splits:
        lacking = name or "test or validation"
        raise InputError(f"{model.path}: its data has no {lacking} split. Choose from: {', '.join(splits)}.")
    if (
        wanted != "test"
        and training
        and training.record.splits["train"].checksum != splits["train"].checksum()
    ):
        _log.warning("the data has changed since training, so the %s split has too.", wanted)
    return wanted, splits[wanted]
