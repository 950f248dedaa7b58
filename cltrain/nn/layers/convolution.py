"""Convolutions of channels-last data."""

from typing import ClassVar

from pydantic import PositiveInt

from cltrain.engine import Tensor, conv2d
from cltrain.errors import ShapeError
from cltrain.nn.initializers import glorot_uniform, zeros
from cltrain.nn.layer import Layer, Scope, expect_axes
from cltrain.nn.layers.activations import ActivationOption, activate
from cltrain.nn.layers.core import INFERRED
from cltrain.nn.layers.windows import PaddingOption, Size, padding_for, pair


class Conv2d(Layer):
    """Shape: (batch, height, width, channels) -> (batch, new height, new width, filters).

    The kernel is (height, width, channels / groups, filters).
    """

    known_as = ("conv", "convolution", "convolution2d")
    hints: ClassVar = {
        "out_channels": "filters",
        "kernel": "kernel_size",
        "pad": "padding",
        "dilation": "dilation_rate",
        "bias": "use_bias",
        "in_channels": INFERRED,
        "input_shape": INFERRED,
        "data_format": "Images are always channels-last: remove it.",
    }

    filters: PositiveInt
    kernel_size: Size
    strides: Size = 1
    padding: PaddingOption = "valid"
    dilation_rate: Size = 1
    groups: PositiveInt = 1
    activation: ActivationOption = None
    use_bias: bool = True

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "height", "width", "channels")
        channels = x.shape[3]
        if channels % self.groups or self.filters % self.groups:
            raise ShapeError(
                f"groups ({self.groups}) must divide both channels ({channels}) and filters ({self.filters})"
            )
        size, strides, dilation = pair(self.kernel_size), pair(self.strides), pair(self.dilation_rate)
        kernel = scope.weight("kernel", (*size, channels // self.groups, self.filters), glorot_uniform)
        padding = padding_for(self.padding, x.shape, size, strides, dilation)
        y = conv2d(x, kernel, strides, padding, dilation, self.groups)
        if self.use_bias:
            y = y + scope.weight("bias", (self.filters,), zeros)
        return activate(self.activation, scope, y)
