"""The inputs of a model that was read from an ONNX or netcl file."""

from typing import Self

from cltrain.data.features.arrays import ArrayFeature
from cltrain.interop.huggingface.preprocessing import Scaling
from cltrain.spec.options import Fitted


class Imported(ArrayFeature):
    """An input of another program's model. Its shape is the file's own."""

    channels_first: Fitted[bool] = False
    scaling: Fitted[Scaling | None] = None
    """For image files, where the model's file does not say how they become inputs."""
    free_axes: Fitted[tuple[int, ...]] = ()
    """Those of a sample that may have any length."""

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        return self.described(self.about.model_copy(update={"input_shape": shape}))
