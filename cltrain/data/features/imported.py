"""The inputs of a model that was read from an ONNX or netcl file."""

from typing import Self

from pydantic import FiniteFloat, PositiveFloat

from cltrain.data.description import Record
from cltrain.data.features.arrays import ArrayFeature
from cltrain.spec.options import Fitted


class Scaling(Record):
    """(pixel - mean) / std, for pixels from 0 to 255."""

    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | tuple[FiniteFloat]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | tuple[PositiveFloat]
    words: str
    """For the warning that it is only assumed."""


class Imported(ArrayFeature):
    """An input of another program's model. Its shape is the file's own."""

    channels_first: Fitted[bool] = False
    scaling: Fitted[Scaling | None] = None
    """For image files, where the model's file does not say how they become inputs."""
    free_axes: Fitted[tuple[int, ...]] = ()
    """Those of a sample that may have any length."""

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        return self.described(self.about.model_copy(update={"input_shape": shape}))
