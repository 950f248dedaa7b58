"""Convolutions of channels-last data."""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from cltrain.engine import Tensor, conv2d, conv2d_transpose
from cltrain.engine.graph.spatial import Pair
from cltrain.errors import ShapeError
from cltrain.nn.initializers import glorot_uniform
from cltrain.nn.layer import Scope, expect_axes
from cltrain.nn.layers.activations import ActivationOption, activate
from cltrain.nn.layers.core import INFERRED, KERNEL_HINTS, KernelInitializer, WithBias
from cltrain.nn.layers.windows import PaddingOption, SequencePadding, Size, mask_after_windows, pair, sides_of

Filters = Annotated[PositiveInt, Field(description="The channels of the output.")]
Groups = Annotated[
    PositiveInt, Field(description="Splits channels and filters into groups that do not see each other.")
]
KernelSize = Annotated[Size, Field(description="The window: one number, or [height, width].")]
Strides = Annotated[Size, Field(description="The step between windows: one number, or [height, width].")]
Dilation = Annotated[Size, Field(description="The step within a window: one number, or [height, width].")]


class Convolution(WithBias, abstract=True):
    hints: ClassVar = KERNEL_HINTS | {
        "out_channels": "filters",
        "kernel": "kernel_size",
        "pad": "padding",
        "dilation": "dilation_rate",
        "in_channels": INFERRED,
        "data_format": "Data is always channels-last: remove it.",
    }


def _spans(layer: "Conv2d | DepthwiseConv2d | Conv2dTranspose") -> Pair:
    (height, width), (down, across) = pair(layer.kernel_size), pair(layer.dilation_rate)
    return (height - 1) * down + 1, (width - 1) * across + 1


def _convolve(layer: "Conv2d | DepthwiseConv2d", scope: Scope, x: Tensor, kernel: Tensor) -> Tensor:
    strides, groups = pair(layer.strides), x.shape[3] // kernel.shape[2]
    padding = sides_of(layer.padding, x.shape[1:3], _spans(layer), strides)
    y = conv2d(x, kernel, strides, padding, pair(layer.dilation_rate), groups)
    return activate(layer.activation, scope, layer.add_bias(scope, y))


def _check_groups(groups: int, channels: int, filters: int) -> None:
    if channels % groups or filters % groups:
        raise ShapeError(f"groups ({groups}) must divide both channels ({channels}) and filters ({filters})")


class Conv1d(Convolution):
    """Convolves a sequence. Shape: (batch, steps, channels) -> (batch, new steps, filters).

    The kernel is (kernel_size, channels / groups, filters).
    """

    known_as = ("convolution1d",)

    filters: Filters
    kernel_size: PositiveInt
    """The steps in a window."""
    strides: PositiveInt = 1
    """The step between windows."""
    padding: SequencePadding = "valid"
    dilation_rate: PositiveInt = 1
    """The step within a window."""
    groups: Groups = 1
    activation: ActivationOption = None
    kernel_initializer: KernelInitializer = glorot_uniform

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "steps", "channels")
        _check_groups(self.groups, x.shape[2], self.filters)
        shape = (self.kernel_size, x.shape[2] // self.groups, self.filters)
        kernel = scope.weight("kernel", shape, self.kernel_initializer.in_groups(self.groups, shape[-2]))
        span = (self.kernel_size - 1) * self.dilation_rate + 1
        [sides] = sides_of(self.padding, x.shape[1:2], (span,), (self.strides,))
        strides, dilation = (1, self.strides), (1, self.dilation_rate)
        y = conv2d(x[:, None], kernel[None], strides, ((0, 0), sides), dilation, self.groups)[:, 0]
        y = mask_after_windows(scope, x, self.add_bias(scope, y), span, self.strides, self.padding)
        return activate(self.activation, scope, y)


class Conv2d(Convolution):
    """Convolves an image. Shape: (batch, height, width, channels) -> (batch, new height, new width, filters).

    The kernel is (height, width, channels / groups, filters).
    """

    known_as = ("conv", "convolution", "convolution2d")

    filters: Filters
    kernel_size: KernelSize
    strides: Strides = 1
    padding: PaddingOption = "valid"
    dilation_rate: Dilation = 1
    groups: Groups = 1
    activation: ActivationOption = None
    kernel_initializer: KernelInitializer = glorot_uniform

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "height", "width", "channels")
        _check_groups(self.groups, x.shape[3], self.filters)
        shape = (*pair(self.kernel_size), x.shape[3] // self.groups, self.filters)
        kernel = scope.weight("kernel", shape, self.kernel_initializer.in_groups(self.groups, shape[-2]))
        return _convolve(self, scope, x, kernel)


class DepthwiseConv2d(Convolution, name="depthwise_conv2d"):
    """Convolves each channel of an image on its own. The output has channels * depth_multiplier channels.

    The kernel is (height, width, channels, depth_multiplier).
    """

    known_as = ("depthwise", "depthwise_conv", "depthwise_convolution")
    aliases: ClassVar = {"kernel_initializer": "depthwise_initializer"}
    hints: ClassVar = Convolution.hints | dict.fromkeys(("filters", "out_channels"), "depth_multiplier")

    kernel_size: KernelSize
    strides: Strides = 1
    padding: PaddingOption = "valid"
    depth_multiplier: PositiveInt = 1
    """The outputs for each channel."""
    dilation_rate: Dilation = 1
    activation: ActivationOption = None
    depthwise_initializer: KernelInitializer = glorot_uniform

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "height", "width", "channels")
        shape = (*pair(self.kernel_size), x.shape[3], self.depth_multiplier)
        kernel = scope.weight("kernel", shape, self.depthwise_initializer.in_groups(x.shape[3], 1))
        return _convolve(self, scope, x, kernel.reshape(*shape[:2], 1, -1))


class Conv2dTranspose(Convolution, name="conv2d_transpose"):
    """Enlarges an image by the transpose of a convolution: with `padding: same`, `strides` times.

    The kernel is (height, width, filters / groups, channels). Numbers in `padding` crop, as in PyTorch.
    """

    known_as = ("conv_transpose", "conv_transpose2d", "transposed_conv", "transposed_conv2d", "deconv")

    filters: Filters
    kernel_size: KernelSize
    strides: Strides = 1
    padding: PaddingOption = "valid"
    output_padding: NonNegativeInt | tuple[NonNegativeInt, NonNegativeInt] | None = None
    """Extra rows and columns at the end, fewer than the strides."""
    dilation_rate: Dilation = 1
    groups: Groups = 1
    activation: ActivationOption = None
    kernel_initializer: KernelInitializer = glorot_uniform

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "height", "width", "channels")
        _check_groups(self.groups, x.shape[3], self.filters)
        size, strides, dilation = pair(self.kernel_size), pair(self.strides), pair(self.dilation_rate)
        shape = (*size, self.filters // self.groups, x.shape[3])
        kernel = scope.weight("kernel", shape, self.kernel_initializer.in_groups(self.groups, shape[-2]))
        (top, bottom), (left, right) = self._crop(0), self._crop(1)
        padding = (top, max(bottom, 0)), (left, max(right, 0))
        extra = max(-bottom, 0), max(-right, 0)
        y = conv2d_transpose(x, kernel, strides, padding, dilation, self.groups, extra)
        return activate(self.activation, scope, self.add_bias(scope, y))

    def _crop(self, axis: int) -> Pair:
        """What is cut from both ends of all that the windows reach. A negative number adds instead."""
        stride, extra = pair(self.strides)[axis], pair(self.output_padding or 0)[axis]
        span = _spans(self)[axis]
        if extra >= stride:
            message = f"expected a number below the strides ({stride}), found {extra}."
            raise self.error(message, "output_padding")
        if not isinstance(self.padding, str):
            before, after = pair(self.padding if isinstance(self.padding, int) else self.padding[axis])
            return before, after - extra
        if self.padding == "valid":
            return 0, min(span - stride, 0) if self.output_padding is None else -extra
        total = span - stride if self.output_padding is None else span // 2 * 2 - extra
        return max(total, 0) // 2, total - max(total, 0) // 2
