"""Samples that a user gives for prediction."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
_CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Chunk:
    """A few samples for prediction, raw as the model takes them."""

    names: Sequence[str]
    """What the `input` column calls each."""
    inputs: Array
    stems: Sequence[str] = ()
    """For files written about each, such as masks: a relative path without its suffix."""
    sizes: Sequence[tuple[int, int]] = ()
    """Of images: each one's own height and width."""
    broken: Sequence[str] = ()
    """The files that could not be read and have no row, each with its reason."""


def npy_chunks(path: Path, description: DataDescription) -> Iterator[Chunk]:
    """The file is checked at once, and read as the chunks are taken."""
    samples = as_samples(read_npy(path), description, str(path))
    step = max(1, _CHUNK_VALUES // samples[0].size)

    def chunk(start: int) -> Chunk:
        rows = range(start, min(start + step, len(samples)))
        names, stems = [f"{path}[{row}]" for row in rows], [f"{path.stem}-{row}" for row in rows]
        return Chunk(names, samples[start : rows.stop], stems)

    return map(chunk, range(0, len(samples), step))


def read_npy(path: Path) -> Array:
    """The array, left on the disk until it is used. Nothing is unpickled."""
    try:
        with path.open("rb") as file:
            is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
        if is_npy:
            return np.load(path, mmap_mode="r", allow_pickle=False)
    except IsADirectoryError:
        pass
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except Exception as error:  # The header is a Python literal, and its parser raises many kinds.
        raise InputError(f"{path}: expected an array of numbers, but it cannot be read: {error}") from error
    raise InputError(f"{path}: expected a .npy file, as numpy.save writes it: this model takes arrays.")


def as_samples(values: Any, description: DataDescription, source: str) -> Array:
    """The values as rows of the model's input shape. A lone sample or channel may lack its axis."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{source}: expected samples of one shape: {error}") from error
    if array.dtype.kind not in "buif":
        raise InputError(f"{source}: expected real numbers, found values of the type {array.dtype}.")
    samples = _with_all_axes(array, description.input_shape, source)
    if not len(samples):
        raise InputError(f"{source}: expected at least one sample, found the shape {array.shape}.")
    _check_values(samples, description, source)
    return samples


def _with_all_axes(array: Array, shape: tuple[int, ...], source: str) -> Array:
    for sample in (shape, shape[:-1]) if shape[-1] == 1 else (shape,):
        if sample in (array.shape[1:], array.shape):
            return array.reshape(-1, *shape)
    channels_first = (shape[-1], *shape[:-1])
    if array.shape[-len(shape) :] == channels_first:
        advice = f"Channels come last here: use numpy.moveaxis(x, {-len(shape)}, -1)."
    elif array.ndim > 1 and np.prod(array.shape[1:]) == np.prod(shape):
        advice = f"Use x.reshape{(-1, *shape)}, if the values are in that order."
    else:
        advice = "Give samples as the training data holds them."
    expected = ", ".join(map(str, ("samples", *shape)))
    raise InputError(f"{source}: expected the shape ({expected}), found {array.shape}. {advice}")


def check_finite(samples: Array, source: str) -> None:
    if samples.dtype.kind != "f":
        return
    rows = max(1, _CHUNK_VALUES // samples[0].size)
    for start in range(0, len(samples), rows):
        chunk = samples[start : start + rows].reshape(-1, samples[0].size)
        usable = abs(chunk) <= np.finfo(np.float32).max
        if not usable.all():
            row, column = np.argwhere(~usable)[0]
            place = f"row {start + row}" + (f", column {column}" if samples.ndim == 2 else "")
            raise InputError(
                f"{source}: expected finite float32 numbers, found {chunk[row, column]} in {place} "
                "(counted from 0). Fill it in, or remove the row."
            )


def _check_values(samples: Array, description: DataDescription, source: str) -> None:
    check_finite(samples, source)
    if description.input_dtype == "uint8" and samples.dtype != np.uint8:
        low, high = float(samples.min()), float(samples.max())
        if low < 0 or high > 255 or 0 < high <= 1:
            _log.warning(
                "%s holds values from %.3g to %.3g, but the model takes raw pixels from 0 to 255 "
                "and scales them itself.",
                *(source, low, high),
            )
