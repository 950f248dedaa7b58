"""A trained model, as `cltrain.load` gives it."""

from __future__ import annotations

import logging
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.checkpoint.format import Checkpoint
from cltrain.checkpoint.locate import find_checkpoint
from cltrain.data.dataset import load_splits
from cltrain.data.inputs import as_samples
from cltrain.data.labelled import labelled_shape
from cltrain.data.sources import Source
from cltrain.data.sources.tabular import TabularSource
from cltrain.data.splits import Split
from cltrain.engine import Device, open_device
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import InputError
from cltrain.experiment.config import AmpChoice
from cltrain.experiment.ids import check_ids
from cltrain.experiment.pipeline import build_pipeline, put_weights
from cltrain.inference.evaluation import Evaluator
from cltrain.inference.imported.inputs import ImportedInputs
from cltrain.inference.imported.made_up import at_size
from cltrain.inference.opening import open_model
from cltrain.inference.prediction.predictor import Predictor
from cltrain.spec.problems import suggest
from cltrain.tasks.class_scores import ClassCounts, ClassScores, gives_classes

_log = logging.getLogger(__name__)
_SPLITS = ("test", "validation", "train")


@dataclass(frozen=True)
class Evaluation:
    checkpoint: Path
    split: str
    samples: int
    metrics: dict[str, float]
    classes: ClassScores
    """Empty unless the model gives classes or labels."""


class Model:
    """`predict`, `evaluate` and `export` are promised; the rest is cltrain's own."""

    def __init__(self, path: Path, device: str | int = "auto", amp: AmpChoice = "off"):
        self.path = path
        self._device_choice, self._amp = device, amp
        self._adopt(open_model(path))
        self._check_weights()

    def _adopt(self, saved: Checkpoint) -> None:
        vars(self).pop("outputs", None)
        self.checkpoint, about = saved, saved.description
        self.pipeline = build_pipeline(saved.experiment, about, saved.transforms)
        self.source: Source | ImportedInputs = saved.experiment.data.source
        """What reads users' files for it."""
        self.output_shape = self.pipeline.network.output_shape
        if about.imported:
            self.output_shape = about.imported.output_shape or self.output_shape
            if about.imported.scaling or about.imported.channels_first or about.imported.free_axes:
                self.source = ImportedInputs(self.path, about, about.imported)

    def adapt_to(self, shape: Shape) -> None:
        """Where an imported model's sizes are free, gives it those of an array of this shape."""
        if isinstance(self.source, ImportedInputs):
            wanted = self.source.shape_for(shape)
            if wanted != self.checkpoint.description.input_shape:
                self._adopt(at_size(self.path, self.checkpoint, wanted))

    def taking_channels_last(self) -> Model:
        """As ONNX export wants it."""
        from cltrain.inference.imported.netcl_file import taking_channels_last

        if (saved := taking_channels_last(self.path, self.checkpoint)) is self.checkpoint:
            return self
        twin = copy(self)
        twin._adopt(saved)
        return twin

    @classmethod
    def load(
        cls, model: str | PathLike[str] | None = None, device: str | int = "auto", amp: AmpChoice = "off"
    ) -> Model:
        """`amp` is the precision of `predict` alone."""
        return cls(find_checkpoint(None if model is None else Path(model)), device, amp)

    def predict(self, inputs: Any) -> Array:
        """The model's outputs for an array of raw samples, as the training data holds them.

        A model of a table or text takes a file's Path, or the columns by name.
        """
        if isinstance(self.source, TabularSource):
            return self.outputs(self.source.read_values(inputs, self.checkpoint.description))
        self.adapt_to(tuple(getattr(inputs, "shape", ())))
        return self.outputs(self.samples(inputs, "predict")).reshape(-1, *self.output_shape)

    def evaluate(self, split: str | None = None) -> dict[str, float]:
        """The loss and metrics on "test", "validation" or "train"; by default on test, else validation."""
        return self.evaluation(split).metrics

    def export(self, path: str | PathLike[str] | None = None, format: str | None = None) -> Path:
        """Writes the model, as ONNX unless the suffix or `format` says otherwise, and returns the file."""
        from cltrain.inference.export.writing import export

        return export(self, format, None if path is None else Path(path))

    def evaluation(self, split: str | None = None, data: Path | None = None) -> Evaluation:
        """On a split of the model's own source, or on the labelled samples of `data`."""
        if data is None:
            name, samples = self.split_of(self.splits(), split)
        else:
            name, samples = str(data), self.labelled(data)
        evaluate = self.evaluator(samples, name if data else f"the {name} split")
        if not gives_classes(self.pipeline.objective):
            return Evaluation(self.path, name, len(samples), evaluate(), {})
        counts = ClassCounts(self.pipeline.objective.targets)
        metrics = evaluate(watch=lambda rows, logits: counts.add(logits, samples.wanted[rows]))
        return Evaluation(self.path, name, len(samples), metrics, counts.scores())

    def evaluator(self, samples: Split, source: str) -> Evaluator:
        """Errors name `source`."""
        check_ids(self.pipeline, samples.inputs, source)
        state, section = self.device.state(), self.checkpoint.experiment.data
        put_weights(state, self.checkpoint.weights)
        return Evaluator(state, self.pipeline, samples, section.batch_size, stream=section.stream)

    def samples(self, values: Any, source: str) -> Array:
        """The values, checked, as rows that the model takes. Errors name `source`."""
        if isinstance(self.source, ImportedInputs):
            samples = self.source.samples(values, source)
        else:
            samples = as_samples(values, self.checkpoint.description, source)
        check_ids(self.pipeline, samples, source)
        return samples

    def probabilities(self, outputs: Array) -> Array | None:
        shares = self.pipeline.objective.probabilities(placeholder("outputs", outputs.shape))
        return None if shares is None else evaluate({"shares": shares}, {"outputs": outputs})["shares"]

    def comparable(self, outputs: Array) -> Array:
        """Embeddings between which Euclidean distance is the right measure."""
        points = self.pipeline.objective.comparable(placeholder("outputs", outputs.shape))
        return evaluate({"points": points}, {"outputs": outputs})["points"]

    @cached_property
    def outputs(self) -> Predictor:
        """`predict`, for samples that have been checked."""
        batch_size = self.checkpoint.experiment.data.batch_size
        return Predictor(self.device, self.pipeline, self.checkpoint.weights, batch_size, self._amp)

    @cached_property
    def device(self) -> Device:
        """Opened at first use, since exporting needs none."""
        return open_device(self._device_choice)

    def labelled(self, path: Path) -> Split:
        if not path.exists():
            raise InputError(f"{path}: expected labelled data, found nothing there.")
        imported = self.checkpoint.description.imported
        if imported and imported.free_axes and path.is_file():
            self.adapt_to(labelled_shape(path))
        return self.source.read_labelled(path, self.checkpoint.description)

    def splits(self) -> dict[str, Split]:
        """Of the model's own source, read anew."""
        saved = self.checkpoint
        if saved.description.imported:
            raise InputError(f"{self.path} has no data of its own. Give labelled samples with --data PATH.")
        description, splits = load_splits(
            saved.experiment.data, saved.experiment.seed, saved.description.table
        )
        if description != saved.description.model_copy(update={"statistics": None}):
            raise InputError(f"{self.path}: its source no longer gives the shapes and classes it learned.")
        return splits

    def split_of(self, splits: dict[str, Split], name: str | None) -> tuple[str, Split]:
        saved, name = self.checkpoint, "validation" if name == "val" else name
        if name is not None and name not in _SPLITS:
            raise InputError(f"unknown split '{name}'. {suggest(name, _SPLITS, 'splits')}")
        wanted = name or ("test" if "test" in splits else "validation")
        if wanted not in splits:
            lacking = name or "test or validation"
            raise InputError(
                f"{self.path}: its data has no {lacking} split. Choose from: {', '.join(splits)}."
            )
        trained_on = saved.training.record.splits["train"].checksum if saved.training else None
        if wanted != "test" and trained_on not in (None, splits["train"].checksum()):
            _log.warning("the data has changed since training, so the %s split has too.", wanted)
        return wanted, splits[wanted]

    def _check_weights(self) -> None:
        expected, found = self.pipeline.network.weights, self.checkpoint.weights
        faults = [f"{name} belongs to no layer" for name in found if name not in expected]
        for name, weight in expected.items():
            array = found.get(name)
            if array is None:
                faults.append(f"{name} is missing")
            elif array.shape != weight.shape or array.dtype.kind != "f":
                faults.append(f"{name} should be float32 {weight.shape}, found {array.dtype} {array.shape}")
            elif not np.isfinite(array).all():
                faults.append(f"{name} holds values that are not finite")
        if faults:
            raise InputError(f"{self.path}: its weights do not fit its config: {'; '.join(faults)}.")
