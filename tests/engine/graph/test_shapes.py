"""Misfits are refused while the graph is built, with the shapes in the message."""

import numpy as np
import pytest

from cltrain import engine as e
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import ShapeError


def t(*shape, dtype="float32"):
    return placeholder("x", shape, dtype)


IMAGES = t(2, 5, 5, 4)
MISFITS = {
    "(2, 3) and (4,) do not broadcast": lambda: t(2, 3) + t(4),
    "(2, 3) and (2,) do not broadcast": lambda: e.where(t(2, 3) > 0, t(2), 0),
    "cannot broadcast (2, 3) to (3,)": lambda: t(2, 3).broadcast_to((3,)),
    "cannot reshape (2, 3) to (4, -1)": lambda: t(2, 3).reshape(4, -1),
    "cannot reshape (2, 3) to (-1, -1)": lambda: t(2, 3).reshape(-1, -1),
    "cannot reshape (2, 3) to (0, -1)": lambda: t(2, 3).reshape(0, -1),
    "(0, 0) does not name each axis of (2, 3) once": lambda: t(2, 3).permute(0, 0),
    "(2, 3) has no axis 2": lambda: t(2, 3).sum(2),
    "(2, 3) has no axis -3": lambda: e.softmax(t(2, 3), -3),
    "index 2 is outside an axis of length 2": lambda: t(2, 3)[2],
    "3 indices are too many for the shape (2, 3)": lambda: t(2, 3)[0, 0, 0],
    "use gather()": lambda: t(2, 3)[t(2, dtype="int32")],
    "empty shape (0, 3)": lambda: t(2, 3)[2:],
    "matrices of shapes (2, 3) and (4, 5)": lambda: t(2, 3) @ t(4, 5),
    "(2,) and (3,) do not broadcast": lambda: t(2, 1, 4) @ t(3, 4, 5),
    "(2, 3) and (4, 3) must be the same but for axis 1": lambda: e.concat([t(2, 3), t(4, 3)], 1),
    "at least one tensor": lambda: e.concat([], 0),
    "(2, 3) needs 2 pairs": lambda: e.pad(t(2, 3), [(1, 1)]),
    "sizes from 0 up": lambda: e.pad(t(2), [(-1, 1)]),
    "indices must be integers, found float32": lambda: e.gather(t(2, 3), t(2)),
    "(2, 3) do not match indices of shape (3,)": lambda: e.scatter_add(t(2, 3), t(3, dtype="int32"), 5),
    "mod takes integers, found float32": lambda: t(2) % 2,
    "integers must fit in 32 bits": lambda: e.constant(np.array([0, 2**31])),
    "expected numbers": lambda: e.constant(["a"]),
    "(batch, height, width, channels), found (2, 3)": lambda: e.conv2d(t(2, 3), t(1, 1, 3, 3)),
    "(batch, height, width, channels), found (2, 5, 5)": lambda: e.max_pool(t(2, 5, 5), (2, 2), (2, 2)),
    "7x3 window does not fit the 5x5 input": lambda: e.conv2d(IMAGES, t(3, 3, 4, 1), dilation=(3, 1)),
    "(3, 3, 3, 8) in 1 group(s) does not fit 4 channels": lambda: e.conv2d(IMAGES, t(3, 3, 3, 8)),
    "(3, 3, 2, 5) in 2 group(s)": lambda: e.conv2d(IMAGES, t(3, 3, 2, 5), groups=2),
    "(3, 3, 4, 8) in 1 group(s)": lambda: e.conv2d_transpose(IMAGES, t(3, 3, 4, 8)),
    "four axes, found (3, 3)": lambda: e.conv2d(IMAGES, t(3, 3)),
    "groups must be at least 1, found 0": lambda: e.conv2d_transpose(IMAGES, t(3, 3, 4, 4), groups=0),
    "strides=(0, 1)": lambda: e.avg_pool(IMAGES, (2, 2), (0, 1)),
    "padding=((-1, 0), (0, 0))": lambda: e.conv2d(IMAGES, t(3, 3, 4, 4), padding=((-1, 0), (0, 0))),
    "(1, 0) must be below the strides": lambda: e.conv2d_transpose(
        IMAGES, t(3, 3, 4, 4), output_padding=(1, 0)
    ),
    "shape (4,), found (1,) and (4,)": lambda: e.batch_norm(IMAGES, t(1), t(4), 1e-5),
}


@pytest.mark.parametrize("message", MISFITS)
def test_misfit_is_explained(message):
    with pytest.raises(ShapeError) as caught:
        MISFITS[message]()
    assert message in str(caught.value)


def test_tensor_has_no_truth_value():
    with pytest.raises(TypeError, match="use where"):
        bool(t() > 0)


@pytest.mark.parametrize(
    ("tensor", "dtype"),
    [
        (t(2, dtype="uint8") + 1, "int32"),
        (t(2, dtype="uint8") / 255, "float32"),
        (t(2, dtype="uint32") * 3, "uint32"),
        (t(2, dtype="int32") * 0.5, "float32"),
        (t(2, dtype="bool").sum(), "int32"),
        (t(2, dtype="uint8").max(), "uint8"),
        ((t(2) > 0) & (t(2) < 1), "bool"),
        (np.ones(2) + t(2, dtype="int32"), "float32"),
    ],
)
def test_result_type(tensor, dtype):
    assert tensor.dtype == dtype
