"""What a model knows of its data: a feature for each column or array, and a target for each output."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from cltrain.data.description import DataDescription, InputDescription, Record, Target
from cltrain.data.features import Feature
from cltrain.data.rows import is_on_disk, spilled
from cltrain.data.samples import Arrays, Samples
from cltrain.data.tables.dates import Order
from cltrain.data.tables.numbers import Mark
from cltrain.data.transforms import Transform, apply_transforms
from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import COLUMNS, Input
from cltrain.progress import progress

_ENCODED_AT_ONCE = 2**21
INPUT = "input"
"""The name of the only input of a source that is no table."""


class Dialect(Record):
    """How the training table was written, for new files that leave doubt."""

    names: tuple[str, ...]
    has_header: bool
    delimiter: str
    decimal: Mark | None
    date_order: Order | None
    percentages: tuple[str, ...] = ()
    """The columns whose numbers had a percent sign."""
    ids: tuple[str, ...] = ()
    """The ignored columns that name a row or its group. Predictions keep them."""
    refuses_misfits: bool = Field(default=True, exclude=True)
    """Whether a new column that is wholly unlike the training rows is an error."""
    most_values: int | None = Field(default=None, exclude=True)
    """A lower limit than usual on what a new table may grow to, as a series does with its gaps."""
    split: str | None = None
    """The column that named each row's split."""


@dataclass(frozen=True)
class Schema:
    """Checkpoints store it, so that a model predicts without its data."""

    features: Mapping[str, Feature]
    """By column, in the file's order."""
    targets: Mapping[str, Target]
    """By output."""
    transforms: Mapping[str, tuple[Transform, ...]] = field(default_factory=dict)
    """By input."""
    dialect: Dialect | None = None
    """Only a table has one."""

    @cached_property
    def columns_of(self) -> dict[str, list[str]]:
        """By input, the columns whose encoded values it holds."""
        joined = [name for name, each in self.features.items() if each.joins_columns]
        embedded = {
            f"{COLUMNS}/{name}": [name] for name in joined if self.features[name].as_input().categories
        }
        dense = [name for name in joined if f"{COLUMNS}/{name}" not in embedded]
        own = {name: [name] for name in self.features if name not in joined}
        return ({COLUMNS: dense} if dense else {}) | embedded | own

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """The arrays of a sample, before any transform."""
        inputs = {name: self.features[first].as_input() for name, (first, *_) in self.columns_of.items()}
        if self.is_joined(COLUMNS):
            width, quantiles = 0, dict[int, tuple[float, ...]]()
            for part in (self.features[x].as_input() for x in self.columns_of[COLUMNS]):
                quantiles |= {width + place: each for place, each in (part.quantiles or {}).items()}
                width += math.prod(part.shape)
            inputs[COLUMNS] = Input((width,), quantiles=quantiles)
        return inputs

    def is_joined(self, name: str) -> bool:
        """Whether this input holds columns side by side."""
        return (
            name == COLUMNS
            and name in self.columns_of
            and self.features[self.columns_of[name][0]].joins_columns
        )

    def encode(self, values: Arrays) -> dict[str, Array]:
        """From raw values by column to a sample's arrays."""
        return self.join({name: feature.encode(values[name]) for name, feature in self.features.items()})

    def encode_samples(self, raw: Samples[Array]) -> Samples[Array]:
        """A whole data set, with its targets. The result may lie on the disk."""
        inputs = {name: self._encode_input(name, raw) for name in self.columns_of}
        return replace(
            raw, inputs=inputs, targets={k: self.targets[k].to_stored(x) for k, x in raw.targets.items()}
        )

    def _encode_input(self, name: str, raw: Samples[Array]) -> Array:
        features = {column: self.features[column] for column in self.columns_of[name]}
        if not any(x.cell_type and is_on_disk(raw.inputs[column]) for column, x in features.items()):
            return self._joined(name, {k: x.encode_dataset(raw.inputs[k]) for k, x in features.items()})
        step = max(_ENCODED_AT_ONCE // math.prod(self.inputs[name].shape), 1)

        def parts() -> Iterator[Array]:
            for start in range(0, len(raw), step):
                yield self._joined(
                    name, {k: x.encode(raw.inputs[k][start : start + step]) for k, x in features.items()}
                )
                report(start, len(raw))

        with progress("Encoding the table") as report:
            return spilled(parts())

    def join(self, encoded: Arrays) -> dict[str, Array]:
        return {name: self._joined(name, encoded) for name in self.columns_of}

    def _joined(self, name: str, encoded: Arrays) -> Array:
        about, first = self.inputs[name], encoded[self.columns_of[name][0]]
        if self.is_joined(name):
            parts = [np.reshape(encoded[column], (len(first), -1)) for column in self.columns_of[name]]
            return np.concatenate(parts, 1, dtype=np.float32, casting="unsafe")
        if first.dtype == about.dtype and first.shape[1:] == about.shape:
            return first
        return np.asarray(first, about.dtype).reshape(len(first), *about.shape)

    def transformed(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What the network takes: ids as they are, and all else as floats."""
        return {
            name: raw[name]
            if about.dtype == "int32"
            else apply_transforms(self.transforms.get(name, ()), raw[name])
            for name, about in self.inputs.items()
        }

    def describe(self, name: str | None = None) -> DataDescription:
        """One input, by default the first, with the first target."""
        name = name or next(iter(self.inputs))
        about = self.features[self.columns_of[name][0]].describe()
        if self.is_joined(name):
            about = InputDescription(input_shape=self.inputs[name].shape)
        return DataDescription.of(about, next(iter(self.targets.values())))

    @property
    def images(self) -> list[str]:
        return [name for name in self.inputs if self.describe(name).input_kind == "image"]

    @property
    def transformable(self) -> list[str]:
        """The inputs that `data.transforms` is for: the images, or if there are none, all but ids."""
        return self.images or [name for name, each in self.inputs.items() if each.dtype != "int32"]

    def summary(self) -> list[str]:
        """A line for each column."""
        width = min(max(map(len, self.features)), 30)
        return [f"  {name:{width}}  {feature.summary()}" for name, feature in self.features.items()]

    def to_texts(self) -> dict[str, str]:
        """A checkpoint's `data` and `transforms`."""
        data = {
            "features": {name: each.to_stored() for name, each in self.features.items()},
            "targets": {name: each.model_dump(mode="json") for name, each in self.targets.items()},
            "dialect": self.dialect and self.dialect.model_dump(mode="json"),
        }
        transforms = {name: [step.to_config() for step in each] for name, each in self.transforms.items()}
        return {"data": json.dumps(data, ensure_ascii=False), "transforms": json.dumps(transforms)}

    @classmethod
    def from_stored(cls, data: Any, transforms: Any) -> Schema:
        """From those texts, parsed. Raises a ValueError if they are not what `to_texts` gives."""
        try:
            schema = cls(
                {name: Feature.from_stored(each) for name, each in data["features"].items()},
                {name: Target.model_validate(each).checked() for name, each in data["targets"].items()},
                {name: tuple(map(Transform.parse, each)) for name, each in transforms.items()},
                data["dialect"] and Dialect.model_validate(data["dialect"]),
            )
        except (LookupError, AttributeError, TypeError) as error:
            raise ValueError(f"the description of its data is damaged ({error!r}).") from error
        if not schema.features or not schema.targets:
            raise ValueError("the description of its data lacks the inputs or the targets.")
        return schema
