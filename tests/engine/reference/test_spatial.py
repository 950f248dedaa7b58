"""The reference's convolutions, pools and batch norm against PyTorch: values and gradients, in float64."""

import numpy as np
import pytest

from cltrain import engine as e
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate


def both_sides(padding):
    return tuple((n, n) for n in padding)


@pytest.fixture
def agree(torch):
    """Compares two functions of images and weights, giving each its own library's layouts."""

    def check(ours, theirs, *shapes):
        rng = np.random.default_rng(0)
        arguments = [placeholder(str(position), shape) for position, shape in enumerate(shapes)]
        arrays = {str(position): rng.normal(size=shape) for position, shape in enumerate(shapes)}
        leaves = [torch.tensor(array, requires_grad=True) for array in arrays.values()]
        result = ours(*arguments)
        arrays["upstream"] = rng.normal(size=result.shape)
        gradients = e.grad((result * placeholder("upstream", result.shape)).sum(), arguments)
        found = evaluate(dict(enumerate([result, *gradients])), arrays, float_type=np.float64)

        images, *weights = leaves
        weights = [w.permute(3, 2, 0, 1).contiguous() if w.ndim == 4 else w for w in weights]
        expected = theirs(images.permute(0, 3, 1, 2).contiguous(), *weights).permute(0, 2, 3, 1)
        assert result.shape == expected.shape
        expected.backward(torch.tensor(arrays["upstream"]))
        for array, tensor in zip(found.values(), [expected, *(leaf.grad for leaf in leaves)], strict=True):
            np.testing.assert_allclose(array, tensor.detach().numpy(), rtol=1e-10, atol=1e-10)

    return check


@pytest.fixture
def functional(torch):
    return torch.nn.functional


CONVOLUTIONS = pytest.mark.parametrize(
    ("size", "strides", "padding", "dilation", "groups", "filters"),
    [
        ((3, 3), (1, 1), (1, 1), (1, 1), 1, 5),
        ((1, 1), (2, 2), (0, 0), (1, 1), 1, 1),
        ((3, 2), (2, 3), (2, 0), (1, 1), 1, 7),
        ((2, 3), (1, 2), (0, 3), (3, 2), 1, 3),
        ((3, 3), (2, 1), (1, 0), (1, 2), 3, 9),
        ((3, 2), (2, 2), (1, 1), (2, 1), 6, 6),
        ((2, 3), (1, 1), (0, 1), (1, 1), 6, 12),
        ((7, 11), (1, 1), (0, 0), (1, 1), 2, 2),
    ],
)


@CONVOLUTIONS
def test_conv2d(agree, functional, size, strides, padding, dilation, groups, filters):
    agree(
        lambda x, w: e.conv2d(x, w, strides, both_sides(padding), dilation, groups),
        lambda x, w: functional.conv2d(x, w, None, strides, padding, dilation, groups),
        (2, 7, 11, 6),
        (*size, 6 // groups, filters),
    )


@CONVOLUTIONS
@pytest.mark.parametrize("widest", [False, True])
def test_conv2d_transpose(agree, functional, size, strides, padding, dilation, groups, filters, widest):
    extra = tuple(stride - 1 if widest else 0 for stride in strides)
    agree(
        lambda x, w: e.conv2d_transpose(x, w, strides, both_sides(padding), dilation, groups, extra),
        lambda x, w: functional.conv_transpose2d(x, w, None, strides, padding, extra, groups, dilation),
        (2, 5, 3, 6),
        (*size, filters // groups, 6),
    )


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_conv2d_with_uneven_padding(agree, functional, groups):
    agree(
        lambda x, w: e.conv2d(x, w, (2, 2), ((0, 1), (3, 2)), groups=groups),
        lambda x, w: functional.conv2d(functional.pad(x, (3, 2, 0, 1)), w, stride=2, groups=groups),
        (2, 6, 7, 4),
        (3, 2, 4 // groups, 8),
    )


POOLS = pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [((2, 2), (2, 2), (0, 0)), ((3, 3), (2, 2), (1, 1)), ((2, 5), (3, 1), (1, 2)), ((7, 11), (1, 1), (0, 0))],
)


@POOLS
def test_max_pool(agree, functional, size, strides, padding):
    # Values below zero, where padding with zeros would win.
    agree(
        lambda x: e.max_pool(x - 5, size, strides, both_sides(padding)),
        lambda x: functional.max_pool2d(x - 5, size, strides, padding),
        (2, 7, 11, 3),
    )


@POOLS
@pytest.mark.parametrize("count_padding", [False, True])
def test_avg_pool(agree, functional, size, strides, padding, count_padding):
    agree(
        lambda x: e.avg_pool(x, size, strides, both_sides(padding), count_padding),
        lambda x: functional.avg_pool2d(x, size, strides, padding, count_include_pad=count_padding),
        (2, 7, 11, 3),
    )


def test_batch_norm(agree, functional):
    agree(
        lambda x, gamma, beta: e.batch_norm(x, gamma, beta, 1e-3)[0],
        lambda x, gamma, beta: functional.batch_norm(x, None, None, gamma, beta, training=True, eps=1e-3),
        (2, 7, 11, 3),
        (3,),
        (3,),
    )
