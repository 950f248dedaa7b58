"""The layer that resizes images. It has no weights."""

from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, PositiveFloat, model_validator

from cltrain.engine import Tensor, resize
from cltrain.engine.graph.resizing import Interpolation
from cltrain.errors import ShapeError
from cltrain.nn.layer import Layer, Scope, expect_axes, show_shape
from cltrain.nn.layers.windows import Size, lower, pair


class Upsample(Layer):
    """Resizes (batch, height, width, channels): by a factor, to a size, or to that of an earlier output."""

    reads = ("like",)
    known_as = ("up_sampling2d", "resize", "resizing", "interpolate", "interpolation")
    hints: ClassVar = {"scale_factor": "size", "scale": "size", "mode": "interpolation"}

    size: PositiveFloat | tuple[PositiveFloat, PositiveFloat] = 2
    """The factor: one number, or [height, width]. The result is rounded down."""
    interpolation: Annotated[Interpolation, BeforeValidator(lower)] = "nearest"
    """`nearest_exact` and `bilinear` match the pixels' centres, and `nearest` their corners."""
    align_corners: bool = False
    """For `bilinear`: whether the corner pixels keep their values, as in PyTorch."""
    to: Size | None = None
    """Instead of a factor, the new size: one number, or [height, width]."""
    like: str | None = None
    """Instead of a factor, the name of an output whose height and width to take, such as a skip."""

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        given = [name for name in ("size", "to", "like") if name in self.model_fields_set]
        if len(given) > 1:
            raise ValueError(f"'{given[0]}' and '{given[1]}' both set the new size. Keep one.")
        if self.align_corners and self.interpolation != "bilinear":
            raise ValueError("'align_corners' needs 'interpolation: bilinear'. Add that, or remove it.")
        return self

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "height", "width", "channels")
        scales = None
        if self.like is not None:
            other = scope.output(self.like)
            if other.ndim != 4:
                raise ShapeError(f"expected '{self.like}' to be an image, found {show_shape(other.shape)}")
            size = other.shape[1], other.shape[2]
        elif self.to:
            size = pair(self.to)
        else:
            scales = self.size if isinstance(self.size, tuple) else (self.size, self.size)
            size = int(x.shape[1] * scales[0]), int(x.shape[2] * scales[1])
        if not min(size):
            raise ShapeError(f"the factor {self.size} leaves no pixel")
        return resize(x, size, self.interpolation, self.align_corners, scales)
