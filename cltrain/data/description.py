"""What a network must know about its data."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt


class DataDescription(BaseModel):
    """Saved in checkpoints, so that a model predicts without its data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input_shape: tuple[PositiveInt, ...]
    """One raw sample, without the batch axis. Images are (height, width, channels)."""
    input_dtype: Literal["uint8", "float32"] = "float32"
    input_kind: Literal["image", "array"] = "array"
    task: Literal["classification"] = "classification"
    classes: tuple[str, ...]
    """Names, in the order of the model's outputs."""

    @property
    def outputs(self) -> int:
        return len(self.classes)
