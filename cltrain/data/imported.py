"""What is known of the samples of a model that was read from an ONNX or netcl file."""

from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveFloat, PositiveInt


class Scaling(BaseModel):
    """(pixel - mean) / std, for pixels from 0 to 255."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | tuple[FiniteFloat]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | tuple[PositiveFloat]
    words: str
    """For the warning that it is only assumed."""


class Imported(BaseModel):
    """Such a model's input shape is the file's own, and it has no data to evaluate on."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    channels_first: bool = False
    scaling: Scaling | None = None
    """For image files, where the model's file does not say how they become inputs."""
    free_axes: tuple[int, ...] = ()
    """Those of a sample that may have any length."""
    output_shape: tuple[PositiveInt, ...] | None = None
    """The file's, where it has further axes of length 1."""
