"""Windows and convolutions in NumPy."""

from collections.abc import Iterator

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.spatial import Window


def _taps(window: Window, shape: Shape) -> Iterator[tuple[slice, ...]]:
    """For each tap, the pixels of the padded image that it reads."""
    counts = window.positions(shape)
    for tap in np.ndindex(*window.size):
        starts = [tap[axis] * window.dilation[axis] for axis in (0, 1)]
        runs = zip(starts, counts, window.strides, strict=True)
        yield (slice(None), *(slice(start, start + (n - 1) * step + 1, step) for start, n, step in runs))


def windows(x: Array, window: Window) -> Array:
    padded = np.pad(x, [(0, 0), *window.padding, (0, 0)])
    return np.stack([padded[pixels] for pixels in _taps(window, x.shape)], axis=3)


def fold(taps: Array, window: Window, shape: Shape) -> Array:
    padded = np.pad(np.zeros(shape, taps.dtype), [(0, 0), *window.padding, (0, 0)])
    for tap, pixels in enumerate(_taps(window, shape)):
        padded[pixels] += taps[:, :, :, tap]
    (top, _), (left, _) = window.padding
    return padded[:, top : top + shape[1], left : left + shape[2]]


def _patches(x: Array, window: Window, groups: int) -> Array:
    """(groups, output pixels, taps * channels per group)"""
    taps = windows(x, window)
    split = taps.reshape(-1, taps.shape[3], groups, x.shape[3] // groups)
    return split.transpose(2, 0, 1, 3).reshape(groups, len(split), -1)


def _by_group(x: Array, groups: int) -> Array:
    """(groups, all leading axes, channels per group)"""
    return x.reshape(-1, groups, x.shape[-1] // groups).transpose(1, 0, 2)


def conv(x: Array, kernel: Array, shape: Shape, window: Window, groups: int) -> Array:
    return (_patches(x, window, groups) @ _by_group(kernel, groups)).transpose(1, 0, 2).reshape(shape)


def conv_input_gradient(y: Array, kernel: Array, shape: Shape, window: Window, groups: int) -> Array:
    patches = _by_group(y, groups) @ _by_group(kernel, groups).transpose(0, 2, 1)
    taps = patches.reshape(groups, patches.shape[1], -1, kernel.shape[2]).transpose(1, 2, 0, 3)
    return fold(taps.reshape(*y.shape[:3], -1, shape[3]), window, shape)


def conv_kernel_gradient(x: Array, y: Array, shape: Shape, window: Window, groups: int) -> Array:
    products = _patches(x, window, groups).transpose(0, 2, 1) @ _by_group(y, groups)
    return products.transpose(1, 0, 2).reshape(shape)
