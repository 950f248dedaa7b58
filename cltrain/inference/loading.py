"""A model file of any kind, opened and ready to run."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from cltrain.checkpoint.format import Checkpoint, read_checkpoint
from cltrain.checkpoint.locate import find_checkpoint, moved_along
from cltrain.data.features.tokens import language_of
from cltrain.data.schema import Schema
from cltrain.data.sources import Corpus
from cltrain.data.sources.base import Reader
from cltrain.engine import Device, open_device
from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import InputError
from cltrain.experiment.config import AmpChoice, Experiment
from cltrain.experiment.factory import build_pipeline
from cltrain.experiment.pipeline import Pipeline
from cltrain.formats.arrays import weight_faults
from cltrain.inference.imported.hub_model import is_hub_model, open_hub_model
from cltrain.inference.imported.models import rebuilt
from cltrain.inference.imported.netcl_file import open_netcl
from cltrain.inference.imported.reader import ImportedReader, imported_inputs, sized_inputs
from cltrain.inference.imported.texts import TextReader
from cltrain.inference.predictor import Predictor
from cltrain.inference.tta import Averaged, averaged
from cltrain.interop.netcl import files as netcl
from cltrain.progress import stage

_BATCH_VALUES, _LARGEST_BATCH, _TEXTS_IN_BATCH = 2**22, 128, 32


@dataclass(frozen=True)
class LoadedModel:
    path: Path
    checkpoint: Checkpoint
    pipeline: Pipeline
    device_choice: str | int = "auto"
    amp: AmpChoice = "off"

    @property
    def schema(self) -> Schema:
        return self.checkpoint.schema

    @cached_property
    def experiment(self) -> Experiment | None:
        """None for a model from another program."""
        return self.checkpoint.config if isinstance(self.checkpoint.config, Experiment) else None

    @cached_property
    def located(self) -> Experiment | None:
        """The experiment, with its data where that lies now."""
        place = partial(moved_along, then=self.checkpoint.folder, now=self.path.parent)
        return self.experiment and self.experiment.with_data_at(place)

    @cached_property
    def reader(self) -> Reader:
        if self.experiment:
            return self.experiment.data.source
        if language_of(self.schema.features):
            return Corpus.model_construct()
        return TextReader.model_construct() if self.schema.dialect else ImportedReader(self.path)

    @property
    def batch_size(self) -> int:
        """The views of test-time augmentation count towards it, unless the loss depends on its size."""
        if isinstance(self.pipeline, Averaged) and not any(
            x.compares_samples for x in self.pipeline.tasks.values()
        ):
            return math.ceil(self._plain_batch_size / len(self.pipeline.views))
        return self._plain_batch_size

    @property
    def _plain_batch_size(self) -> int:
        if self.experiment:
            return self.experiment.data.batch_size
        if language_of(self.schema.features):
            return 1
        if self.schema.dialect:
            return _TEXTS_IN_BATCH
        values = sum(math.prod(each.shape) for each in self.schema.inputs.values())
        return min(_LARGEST_BATCH, 1 << max(_BATCH_VALUES // values, 1).bit_length() - 1)

    @property
    def output_shapes(self) -> dict[str, Shape]:
        """As users get them."""
        return {name: x.target.file_shape or x.prediction_shape for name, x in self.pipeline.tasks.items()}

    @cached_property
    def device(self) -> Device:
        """Opened at first use, since exporting needs none."""
        with stage("device"):
            return open_device(self.device_choice)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.device, self.pipeline, self.checkpoint.weights, self.batch_size, self.amp)

    def holding(self, saved: Checkpoint) -> Self:
        if saved is self.checkpoint:
            return self
        model = replace(
            self, checkpoint=saved, pipeline=build_pipeline(saved.config, saved.schema, saved.assets)
        )
        return model.with_tta() if self.views else model

    def with_tta(self) -> Self:
        """One that averages over views of each image. Raises an InputError if that makes no sense."""
        return replace(self, pipeline=averaged(self.pipeline, self.experiment, self.path))

    @property
    def views(self) -> str | None:
        """What test-time augmentation averages, in words."""
        return self.pipeline.summary if isinstance(self.pipeline, Averaged) else None

    def taking_columns_as_they_are(self) -> Self:
        return self.with_dialect(refuses_misfits=False)

    def with_dialect(self, **changes: Any) -> Self:
        dialect = self.schema.dialect and self.schema.dialect.model_copy(update=changes)
        return replace(
            self, checkpoint=replace(self.checkpoint, schema=replace(self.schema, dialect=dialect))
        )

    def only(self, outputs: Iterable[str]) -> Self:
        pipeline = self.pipeline.only(outputs)
        return self if len(pipeline.tasks) == len(self.pipeline.tasks) else replace(self, pipeline=pipeline)

    def sized_for(self, given: Any) -> Self:
        """Where an imported model's sizes are free, one with those of the arrays in a file or from Python."""
        inputs = imported_inputs(self.schema)
        if not any(each.free_axes for each in inputs.values()):
            return self
        sized = sized_inputs(given, self.schema)
        return self if sized == inputs else self.holding(rebuilt(self.path, self.checkpoint, sized))


def load_model(
    model: str | PathLike[str] | None = None, device: str | int = "auto", amp: AmpChoice = "off"
) -> LoadedModel:
    """`model` is a run folder, a model file or `hf:NAME`; by default the newest run."""
    path = None if model is None else Path(model)
    path = path if path and is_hub_model(path) else find_checkpoint(path)
    saved = _open(path)
    pipeline = build_pipeline(saved.config, saved.schema, saved.assets)
    if faults := weight_faults(pipeline.network.shapes, saved.weights):
        raise InputError(f"{path}: its weights do not fit its config: {'; '.join(faults)}.")
    return LoadedModel(path, saved, pipeline, device, amp)


def _open(path: Path) -> Checkpoint:
    if is_hub_model(path):
        return open_hub_model(path)
    suffix = path.suffix.lower()
    if suffix == ".netcl" or netcl.is_model(path):
        return open_netcl(path)
    if suffix == ".onnx":
        from cltrain.inference.imported.onnx_file import open_onnx

        return open_onnx(path)
    if suffix in (".npz", ".safetensors"):
        raise InputError(
            f"{path}: expected a model, but such a file holds arrays or weights alone. "
            "Give a run folder, or an .h5, .onnx or netcl file."
        )
    if suffix in (".pt", ".pth", ".keras", ".pb", ".tflite"):
        raise InputError(
            f"{path}: cltrain cannot read this library's own files. Export the model as ONNX there."
        )
    return read_checkpoint(path, to_resume=False)
