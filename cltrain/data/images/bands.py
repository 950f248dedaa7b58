"""Images that hold measurements: more than 8 bits a value, or other bands than grey or colour.

Pillow would cut these to 8 bits and three bands, so tifffile and imagecodecs read them.
"""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cltrain.engine.graph.dtypes import Array

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It names no file; a broken one is named later.
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_START = b"\x89PNG"
_PNG_BITS_AT = 24
_PNG_16_BIT_COLOUR = b"\x10\x02"
_ORIENTATION_TAG, _NO_DATA_TAG = 274, 42113
_MOST_JUDGED = 2**28  # The limit on an image's size is checked only later.
_USUAL_NO_DATA = (-999, -9999, -32767, -32768, -99999)
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


class Bands(NamedTuple):
    shape: tuple[int, int, int]
    dtype: np.dtype
    orientation: int
    read: Callable[[], Array]
    """Gives floats of that shape, with NaN where there is no data."""


def open_bands(path: str) -> Bands | None:
    """For a TIFF of measurements, or a PNG with 16 bits for each colour. Only alpha is decoded yet."""
    with Path(path).open("rb") as file:
        start = file.read(_PNG_BITS_AT + 2)
    if start.startswith(_TIFF_STARTS):
        return _open_tiff(path)
    if not start.startswith(_PNG_START) or start[_PNG_BITS_AT:] != _PNG_16_BIT_COLOUR:
        return None
    from imagecodecs import png_decode

    width, height = np.frombuffer(start[16:_PNG_BITS_AT], ">u4").tolist()
    return Bands(
        (height, width, 3),
        np.dtype(np.uint16),
        1,
        lambda: png_decode(Path(path).read_bytes())[..., :3].astype(np.float32),
    )


def _open_tiff(path: str) -> Bands | None:
    import tifffile

    with tifffile.TiffFile(path) as file:
        if not file.series:  # Pillow then tells what is wrong.
            return None
        series, page = file.series[0], file.series[0].keyframe
        # Of unrelated pages (I), the first is read. Channels, slices and times are all bands.
        first = 0 if series.axes[0] == "I" else slice(None)
        axes, shape = series.axes.lstrip("I"), series.shape[series.axes[0] == "I" :]
        orientation, no_data = (page.tags.valueof(tag) for tag in (_ORIENTATION_TAG, _NO_DATA_TAG))
    rows, columns = axes.index("Y"), axes.index("X")
    if axes == "QYX" and shape[2] < shape[0]:  # An array that was saved channels-last, with no axis named.
        rows, columns = 0, 1
    height, width = shape[rows], shape[columns]
    has_alpha = axes == "YXS" and len(page.extrasamples) == 1 and page.extrasamples[0] != 0
    # Writers call any fourth band alpha, but true alpha is mostly clear or opaque.
    if has_alpha and math.prod(shape) <= _MOST_JUDGED:
        alpha = tifffile.imread(path)[first][..., -1]
        has_alpha = np.isin(alpha, (0, 1, 255, 65535, alpha.max())).mean() > 0.5
    count = math.prod(shape) // (height * width) - has_alpha
    colours = page.samplesperpixel - len(page.extrasamples)
    if page.photometric > 2 or (page.dtype in (bool, np.uint8) and count == colours):
        return None

    def read() -> Array:
        stored = np.moveaxis(tifffile.imread(path)[first], (rows, columns), (0, 1)).reshape(height, width, -1)
        absent = ~(abs(stored) < np.float32(1e38)) | (stored == float(no_data or "nan"))
        if (lowest := np.fmin.reduce(stored, None)) in _USUAL_NO_DATA:  # Unless other values come near it.
            absent |= (stored == lowest) & ~((stored > lowest) & (stored < lowest / 2)).any()
        values = np.where(absent, np.float32("nan"), stored)[..., :count]
        if has_alpha:
            values[stored[..., -1] == 0] = np.nan
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            return (2**page.bitspersample - 1 if stored.dtype.kind == "u" else 1) - values
        return values

    return Bands((height, width, count), np.dtype(page.dtype), int(orientation or 1), read)


def value_range(values: Array) -> tuple[float, float]:
    """NaN if there is no data."""
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))


def scaled(values: Array, dtype: np.dtype, fitted: tuple[float, float] | None) -> Array:
    """From 0 to 1: by the data set's range, or for a model of 8-bit images as a viewer shows the values."""
    if fitted and dtype != np.uint8:
        black, white = fitted
        far = abs(values - (black + white) / 2) > 2 * (white - black)
        is_foreign, learned = far.mean() > 0.5, f"values from {black:g} to {white:g}"
    else:
        black, white = 0, 1 if dtype.kind == "f" else 255 if dtype == np.uint8 else 65535
        high = value_range(values)[1]
        # With 12 bits or fewer in 16, only a few greys would be left.
        is_foreign, learned = high > 2 * white or (white > 255 and 0 < high < 2**12), "8 bits"
    if is_foreign:
        low, high = value_range(values)
        raise ValueError(
            f"its values run from {low:g} to {high:g}, but the training images have {learned}. "
            "Convert it to their scale"
        )
    return np.nan_to_num((values - black) / (white - black)).clip(0, 1).astype(np.float32)


def with_channels(values: Array, channels: int) -> Array:
    """Grey and colour convert into each other. No other band is dropped or made up."""
    count = values.shape[-1]
    if count == channels:
        return values
    if {count, channels} != {1, 3}:
        raise ValueError(f"it has {count} band{'s' * (count > 1)}, but 'channels' is {channels}")
    return values @ _LUMA if count == 3 else values.repeat(3, -1)
