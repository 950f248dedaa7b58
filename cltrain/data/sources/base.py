"""The bases of all sources."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.arrays import Chunk, as_samples, chunks_from, labelled_arrays, npy_chunks
from cltrain.data.description import DataDescription, Decoding, Reading
from cltrain.data.features import ArrayFeature
from cltrain.data.images.loading import image_chunks, labelled_folder
from cltrain.data.rows import left_on_disk
from cltrain.data.samples import Arrays, Samples
from cltrain.data.schema import INPUT, Schema
from cltrain.data.splits import Holdout, Split, TableRows
from cltrain.data.targets.arrays import UnfitTargets, input_as_target, read_targets
from cltrain.engine.graph.dtypes import Array
from cltrain.interop.huggingface.language import Language
from cltrain.nn.building.tree import OUTPUT
from cltrain.spec.component import Component


@dataclass(frozen=True)
class Request:
    outputs: Mapping[str, Reading | None] = field(default_factory=lambda: {OUTPUT: None})
    """How to read each output's target; None infers it. Several outputs are named after their columns."""
    seed: int = 0
    target_is_input: bool = False
    classified: frozenset[str] = frozenset()
    """The outputs whose loss or metrics judge classes, which settles what whole numbers mean."""
    stored: Schema | None = None
    """A run's own, whose reading of each column and image is kept."""
    validation: float = 0.1
    """The share to hold out, for a source that must split its samples itself."""
    language: Language | None = None
    """That of the pretrained or earlier model, for a source of tokens."""
    inherited: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The `documents` that earlier models trained on."""


@dataclass(frozen=True)
class RawData:
    """A source's samples by column. Nothing is fitted yet, since that must wait for the split."""

    schema: Schema
    splits: Mapping[str, Samples[Array]]
    """`train`, and `validation` and `test` if the source has its own."""
    table: TableRows | None = None
    """Where a table holds or labels the training samples, their rows in it."""
    documents: Array | None = None
    """Where the source cuts documents into samples, the digests of those that train."""


class Reader(ABC):
    """Brings users' new data to a trained model, whose schema it is given. The training data may be gone."""

    @abstractmethod
    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> Iterator[Chunk[Arrays]]:
        """The samples for `predict`, in order, in chunks of bounded size."""

    @abstractmethod
    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        """Labelled samples for `eval --data`, not yet encoded."""

    @abstractmethod
    def read_values(self, values: Any, schema: Schema) -> Arrays:
        """The samples that `predict` is given in Python."""

    def check_predicts(self) -> None:  # noqa: B027
        """Raises an InputError if its models are not for `predict`."""

    def value_chunks(self, values: Any, schema: Schema, name: str) -> Iterator[Chunk[Arrays]]:
        """The same with all that their rows of predictions need, as if from a file of this name."""
        return chunks_from(Path(name), self.read_values(values, schema))


class BaseSource(Component, Reader, kind="source"):
    """Where samples come from."""

    @abstractmethod
    def read(self, request: Request) -> RawData:
        """Raises UnfitTargets if the targets cannot serve the request."""

    def input_names(self) -> list[str] | None:
        """Those that a model may read, if they are known before the data is."""
        return None

    def review(self, data: RawData) -> Iterable[str]:
        """Warnings about this source's data, beside those that are given for any."""
        return ()

    def holdout_for(self, data: RawData) -> Holdout | None:
        """The split that the data calls for, where a random one would leak."""
        return None


class Source(BaseSource, abstract=True):
    """A source whose samples are one array with one target, such as an image with its class."""

    @abstractmethod
    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        """What the samples are, and the splits: `train`, and `validation` and `test` if it has its own.

        Where the description names classes, targets are their numbers. Where it names none, targets are
        raw numbers or text, whose meaning is inferred or set by `data.task`.
        """

    def load_for(self, task: Reading | None, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        """`load`, for a source that reads its targets differently for each `data.task`."""
        return self.load(seed)

    def read_inputs(self, paths: Sequence[Path], description: DataDescription) -> Iterator[Chunk[Array]]:
        """The samples for `predict`, in order, in chunks of bounded size.

        `description` is the trained model's. The source's own files may be gone.
        """
        if description.takes_images:
            return image_chunks(paths, description)
        return chain.from_iterable([npy_chunks(path, description) for path in paths])

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        """New samples for `eval --data`, with targets in the trained model's numbering and shape."""
        if path.is_dir() and description.takes_images:
            return labelled_folder(path, description)
        return labelled_arrays(path, description)

    def audit(self, description: DataDescription, splits: Mapping[str, Split]) -> Iterable[str]:
        """The warnings about this source's data, beside those that are given for any."""
        return ()

    def read(self, request: Request) -> RawData:
        (output, task), *others = request.outputs.items()
        if others:
            raise UnfitTargets(f"the source {self.type_name} has one target, so the model needs one head.")
        description, splits = self.load_for(task, request.seed)
        if request.target_is_input:
            description, splits = input_as_target(description, splits)
        else:
            description, splits = read_targets(description, splits, task, output in request.classified)
        about, target = description.parts()
        if about.takes_images and not about.images:  # For the files that `predict` is given.
            images = request.stored.describe().images if request.stored else Decoding()
            about = about.model_copy(update={"images": images})
        schema = Schema({INPUT: ArrayFeature().described(about)}, {output: target})
        named = {name: as_named_arrays(split, schema) for name, split in splits.items()}
        return RawData(schema, named, splits["train"].labels)

    def input_names(self) -> list[str]:
        return [INPUT]

    def review(self, data: RawData) -> Iterable[str]:
        splits = {
            name: Split(x.inputs[INPUT], next(iter(x.targets.values()))) for name, x in data.splits.items()
        }
        return self.audit(data.schema.describe(), splits)

    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> Iterator[Chunk[Arrays]]:
        chunks: Iterator[Chunk[Any]] = self.read_inputs(paths, schema.describe())
        return (replace(chunk, inputs={INPUT: chunk.inputs}) for chunk in chunks)

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        return as_named_arrays(self.read_labelled(path, schema.describe()), schema)

    def read_values(self, values: Any, schema: Schema) -> Arrays:
        return {INPUT: as_samples(values, schema.describe(), "predict")}


def as_named_arrays(split: Split, schema: Schema) -> Samples[Array]:
    targets = dict.fromkeys(schema.targets, split.inputs if split.targets is None else split.targets)
    return Samples(dict.fromkeys(schema.inputs, split.inputs), targets, origins=split.origins).map(
        left_on_disk
    )
