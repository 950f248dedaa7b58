"""A first layer that removes the correlations between neighbouring pixels."""

import math

import numpy as np
from pydantic import PositiveFloat

from cltrain.engine import Tensor, conv2d
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import ShapeError
from cltrain.nn.layer import Scope, expect_axes
from cltrain.nn.layers.activations import ActivationOption, activate
from cltrain.nn.layers.convolution import KernelSize, Strides
from cltrain.nn.layers.core import WithBias
from cltrain.nn.layers.windows import PaddingOption, pair, sides_of

_MOST_IN_PATCH, _VALUES_MEASURED = 1024, 2**21


class Whitening(WithBias):
    """A convolution that gives each patch's principal components at a mean square of 1, and their negatives.

    Shape: (batch, height, width, channels) -> (batch, new height, new width, 2 * values in a patch). The
    kernel is fitted to the training images before the first step, and never trains.
    """

    known_as = ("whiten", "patch_whitening", "pca_whitening", "zca")

    kernel_size: KernelSize = 2
    strides: Strides = 1
    padding: PaddingOption = "valid"
    epsilon: PositiveFloat = 5e-4
    """Added to each component's mean square, so that the weakest are not enlarged without limit."""
    activation: ActivationOption = None

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_axes(x, "height", "width", "channels")
        size, strides = pair(self.kernel_size), pair(self.strides)
        if size[0] > x.shape[1] or size[1] > x.shape[2]:
            raise ShapeError(f"a {size[0]}x{size[1]} patch does not fit the {x.shape[1]}x{x.shape[2]} input")
        if (values := math.prod(size) * x.shape[3]) > _MOST_IN_PATCH:
            raise ShapeError(
                f"a patch has {values:,} values, and the limit is {_MOST_IN_PATCH:,}. Lower 'kernel_size'"
            )
        kernel = scope.fitted("kernel", (*size, x.shape[3], 2 * values), x, self._kernel)
        y = conv2d(x, kernel, strides, sides_of(self.padding, x.shape[1:3], size, strides))
        return activate(self.activation, scope, self.add_bias(scope, y))

    def _kernel(self, images: Array) -> Array:
        shape = (*pair(self.kernel_size), images.shape[3])
        patches = np.lib.stride_tricks.sliding_window_view(images, shape, (1, 2, 3))
        count, values = math.prod(patches.shape[:3]), math.prod(shape)
        wanted = min(count, max(_VALUES_MEASURED // values, 16 * values))
        places = np.unravel_index(np.random.default_rng(0).choice(count, wanted, False), patches.shape[:3])
        rows = patches[places].reshape(wanted, values).astype(np.float64)
        squares, directions = np.linalg.eigh(rows.T @ rows / wanted)
        filters = directions / np.sqrt(np.maximum(squares, 0) + self.epsilon)
        # With both signs, an activation such as relu loses nothing.
        return np.concatenate([filters, -filters], 1).reshape(*shape, -1)
