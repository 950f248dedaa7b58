"""The base of all features."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import PositiveInt, TypeAdapter

from cltrain.data.description import InputDescription
from cltrain.data.rows import is_on_disk
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import Input
from cltrain.spec.component import Component
from cltrain.spec.options import Fitted

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

CellType = Literal["number", "date", "text", "path"]
_MOST_FITTED = 2**20


class Feature(Component, kind="feature"):
    """How one column of a table, or one array, becomes numbers that a network takes.

    What it learns from the training rows goes in `Fitted` fields, which checkpoints store.
    """

    cell_type: ClassVar[CellType | None] = "text"
    """How a table's cells reach it. Numbers, and dates as seconds since 1970, come as float64 with NaN for a
    missing value. Text, and paths that are made absolute, come as strings, which may be empty."""
    joins_columns: ClassVar[bool] = True
    """Whether its values join the input `columns`. If not, it is an input under the column's own name."""

    shape: Fitted[tuple[PositiveInt, ...]] = ()
    """Of one encoded value. Unless `fit` sets it, it is taken from the first."""

    def fit(self, values: Array) -> Self:
        """A copy with what it has learned from the values of the training rows."""
        return self

    @abstractmethod
    def encode(self, values: Array) -> Array:
        """A row of numbers for each value. Files, DataFrames and Python's values all pass through it."""

    def match(self, values: Array) -> Array:
        """New values as the training rows wrote them, where that is certain."""
        return values

    def remarks(self, values: Array) -> dict[int, str]:
        """By row, what is odd about a new value. It follows the column's name in a prediction's `note`."""
        return {}

    def misfit(self, values: Array) -> str | None:
        """Why a whole column of new values cannot be what the model learned from, if it cannot."""
        return None

    def summary(self) -> str:
        """What `init` and `check` say of it."""
        return self.type_name

    @property
    def onnx_type(self) -> str | None:
        """That of the raw column in an exported model: float32, float64 or string.

        With None, the exported model takes what `encode` gives, and `export` is not called.
        """
        return None

    def export(self, writer: Writer, values: str) -> str:
        """Writes `encode` as ONNX operators on the named values, of shape (batch). Names the result."""
        raise NotImplementedError(f"the feature {self.type_name} has an onnx_type, but no export")

    def examples(self, rows: int, generator: np.random.Generator) -> Array:
        """Values on which an export is checked: raw ones, or encoded ones if it has no `onnx_type`."""
        if self.onnx_type == "string":
            return np.resize(np.array(["", "Unseen-ñ 7"], object), rows)
        return generator.standard_normal((rows,) if self.onnx_type else (rows, *self.shape))

    def as_input(self) -> Input:
        return Input(self.shape)

    def describe(self) -> InputDescription:
        """For transforms and augmentations."""
        return InputDescription(input_shape=self.shape)

    def encode_dataset(self, values: Array) -> Array:
        """`encode`, for a whole data set. The result may lie on the disk."""
        return self.encode(values)

    def inherit(self, earlier: Self) -> Self | None:
        """What to use instead of fitting anew, given an earlier model's. None if that does not suit."""
        return earlier if self.to_config() == earlier.to_config() else None

    def fitted(self, values: Array) -> Self:
        if is_on_disk(values) and self.cell_type:  # A long table's column.
            rows = np.random.default_rng(0).choice(len(values), min(len(values), _MOST_FITTED), replace=False)
            values = values[np.sort(rows)]
        fitted = self.fit(values)
        shape = fitted.shape or np.shape(fitted.encode(values[:1]))[1:] or (1,)
        return fitted.model_copy(update={"shape": shape})

    def to_stored(self) -> dict[str, Any]:
        return {"type": self.to_config(), **self.model_dump(mode="json", include=set(self.fitted_names()))}

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> Feature:
        """Raises a ValueError or a LookupError for what `to_stored` cannot have given."""
        feature = Feature.parse(stored["type"])
        fields = type(feature).model_fields
        fitted = {
            name: TypeAdapter(fields[name].rebuild_annotation()).validate_python(stored[name])
            for name in feature.fitted_names()
            if name in stored
        }
        if not fitted.get("shape"):
            raise ValueError(f"a {feature.type_name} feature has no shape.")
        return feature.model_copy(update=fitted)


def one_hot(codes: Array, width: int) -> Array:
    return (codes[:, None] == np.arange(width)).astype(np.float32)


def export_one_hot(writer: Writer, codes: str, first: int, count: int) -> str:
    """`codes` have the shape (batch, 1)."""
    return writer.cast(writer.op("Equal", codes, writer.integers([first + np.arange(count)])), "float32")
