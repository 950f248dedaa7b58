"""Skip connections."""

from typing import Literal

from cltrain.engine import Tensor
from cltrain.errors import ShapeError
from cltrain.nn.layer import Layer, Layers, Scope, show_shape
from cltrain.nn.layers.convolution import Conv2d
from cltrain.nn.layers.core import Dense
from cltrain.nn.layers.joins import joint_mask
from cltrain.nn.layers.normalization import BatchNorm


class Residual(Layer):
    """layers(x) + shortcut(x)."""

    nested = ("layers", "shortcut")

    layers: Layers
    """The layers of the main branch."""
    shortcut: Literal["project", "if_same", "identity"] | Layers = "project"
    """Where the shapes differ, `project` uses a 1x1 convolution and batch norm, `if_same` adds
    nothing, and `identity` is an error. A list gives the shortcut's own layers."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        y = scope.run("layers", x)
        if isinstance(self.shortcut, list):
            x = scope.run("shortcut", x)
        elif x.shape != y.shape and self.shortcut == "if_same":
            return y
        elif x.shape != y.shape and self.shortcut == "project":
            x = scope.apply(BatchNorm(), scope.apply(_projection(x, y), x, "projection"), "batch_norm")
        if x.shape != y.shape:
            raise ShapeError(f"{_mismatch(x, y)}. Make them agree, or use 'shortcut: project'")
        return scope.with_mask(y + x, joint_mask(scope, [y, x]))


def _mismatch(x: Tensor, y: Tensor) -> str:
    return f"its layers give {show_shape(y.shape)}, but its shortcut has {show_shape(x.shape)}"


def _projection(x: Tensor, y: Tensor) -> Layer:
    if x.ndim == y.ndim == 4:
        rows, columns = _stride(x.shape[1], y.shape[1]), _stride(x.shape[2], y.shape[2])
        if rows and columns:
            return Conv2d(filters=y.shape[3], kernel_size=1, strides=(rows, columns), use_bias=False)
    elif x.shape[:-1] == y.shape[:-1]:
        return Dense(units=y.shape[-1], use_bias=False)
    raise ShapeError(
        f"{_mismatch(x, y)}, and no 1x1 convolution makes one from the other. "
        "Give its layers 'padding: same', or list the layers of its 'shortcut'"
    )


def _stride(before: int, after: int) -> int | None:
    """The smallest stride at which a 1x1 window gives that length."""
    stride = -(-before // after)
    return stride if -(-before // stride) == after else None
