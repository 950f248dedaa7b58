"""The arrays that a user gives a trained model, to predict or to score."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from cltrain.data.description import DataDescription, Target
from cltrain.data.samples import Arrays
from cltrain.data.splits import Split
from cltrain.data.tables.cells import Cells
from cltrain.data.targets.arrays import class_names
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.arrays import read_arrays
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
_CHUNK_VALUES = 2**20
Inputs = TypeVar("Inputs")


@dataclass(frozen=True)
class Chunk(Generic[Inputs]):
    """A few samples for prediction, raw as the model takes them."""

    names: Sequence[str]
    """What the `input` column calls each."""
    inputs: Inputs
    stems: Sequence[str] = ()
    """For files written about each, such as masks: a relative path without its suffix."""
    sizes: Sequence[tuple[int, int]] = ()
    """Of images: each one's own height and width."""
    broken: Sequence[str] = ()
    """The files that could not be read and have no row, each with its reason."""
    cells: Cells | None = None
    """Of a table: these rows as the file has them."""
    notes: Sequence[str] | None = None
    """Of a table: what is odd in each row."""


def npy_chunks(path: Path, description: DataDescription) -> Iterator[Chunk[Array]]:
    """The file is checked at once, and read as the chunks are taken."""
    chunks: Iterator[Chunk[Any]] = chunks_from(path, {"": as_samples(read_npy(path), description, str(path))})
    return (replace(chunk, inputs=chunk.inputs[""]) for chunk in chunks)


def chunks_from(path: Path, arrays: Arrays) -> Iterator[Chunk[Arrays]]:
    samples = len(next(iter(arrays.values())))
    step = max(1, _CHUNK_VALUES * samples // sum(each.size for each in arrays.values()))
    for start in range(0, samples, step):
        rows = range(start, min(start + step, samples))
        names, stems = [f"{path}[{row}]" for row in rows], [f"{path.stem}-{row}" for row in rows]
        yield Chunk(names, {name: each[start : rows.stop] for name, each in arrays.items()}, stems)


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
    check_finite(samples, source)
    return (
        _as_pixels(samples, source)
        if description.input_dtype == "uint8" and array.dtype != np.uint8
        else samples
    )


def _with_all_axes(array: Array, shape: tuple[int, ...], source: str) -> Array:
    for sample in (shape, shape[:-1]) if shape[-1] == 1 else (shape,):
        if sample in (array.shape[1:], array.shape):
            return array.reshape(-1, *shape)
    channels_first = (shape[-1], *shape[:-1])
    if len(shape) == 3 and shape[-1] <= 4 and channels_first in (array.shape[1:], array.shape):
        return np.moveaxis(array.reshape(-1, *channels_first), 1, -1)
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


def _as_pixels(samples: Array, source: str) -> Array:
    """From 0 to 255, also where 1 stands for white."""
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind in "bf" and low >= 0 and 0 < high <= 1:
        _log.info("%s holds values up to %.3g, so 1 is taken for white.", source, high)
        return samples * np.float32(255)
    if low < 0 or high > 255:
        _log.warning(
            "%s holds values from %.3g to %.3g, but the model takes raw pixels from 0 to 255 "
            "and scales them itself.",
            *(source, low, high),
        )
    return samples


SPLIT_SUFFIXES = ("_test", "", "_val", "_valid", "_validation", "_train")
_CLASSES_SHOWN = 20


def class_numbers(names: Sequence[str], classes: Sequence[str], place: object) -> Array:
    """Classes are matched by name, and those that the model lacks are named."""
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := sorted(set(names) - set(numbers)):
        raise InputError(
            f"{place}: the model has no class {_quoted(unknown)}. Its classes are {_quoted(classes)}. "
            "Rename those samples' class, or remove them."
        )
    return np.array([numbers[name] for name in names], np.int32)


def _quoted(names: Sequence[str]) -> str:
    return listed([f"'{name}'" for name in names], _CLASSES_SHOWN)


def _chosen_arrays(path: Path) -> tuple[dict[str, str], str]:
    """All names by their lower case, and what follows `x` and `y` in those to read."""
    names = {name.lower(): name for name in read_arrays(path, lambda name: False)[1]}
    return names, next((each for each in SPLIT_SUFFIXES if f"x{each}" in names), "")


def labelled_arrays(path: Path, description: DataDescription) -> Split:
    """From an .npz or HDF5 file: `x_test` and `y_test` if it has them, else `x` and `y`."""
    if path.is_dir():
        raise InputError(f"{path}: expected an .npz or HDF5 file with the arrays x and y, found a folder.")
    names, suffix = _chosen_arrays(path)
    wanted = [f"x{suffix}"] if description.target_is_input else [f"x{suffix}", f"y{suffix}"]
    if not set(wanted) <= set(names):
        found = ", ".join(list(names.values())[:12]) or "nothing"
        raise InputError(f"{path}: expected the arrays {' and '.join(wanted)}, found {found}.")
    arrays = {
        name.lower(): each for name, each in read_arrays(path, lambda name: name.lower() in wanted)[0].items()
    }
    x = as_samples(arrays[wanted[0]], description, f"{path}: {wanted[0]}")
    x = np.ascontiguousarray(x, np.uint8 if x.dtype == np.uint8 else np.float32)
    if description.target_is_input:
        return Split(x, None)
    return Split(x, as_targets(arrays[wanted[1]], len(x), description, f"{path}: {wanted[1]}"))


def as_targets(y: Array, samples: int, description: Target, place: str) -> Array:
    shape, has_classes = (samples, *description.target_shape), description.target_kind == "classes"
    if has_classes and y.shape == (*shape, description.outputs) and y.dtype.kind != "U":
        if not (np.isin(y, (0, 1)).all() and (y.sum(-1) == 1).all()):
            raise InputError(f"{place}: expected classes, or one 1 among 0s in each row, found other values.")
        return y.argmax(-1).astype(np.int32)
    if shape not in (y.shape, (*y.shape, 1)) and y.shape != (*shape, 1):
        raise InputError(f"{place}: expected {description.summary()} in the shape {shape}, found {y.shape}.")
    y = (y.astype(np.uint8) if y.dtype.kind == "b" else y).reshape(shape)
    if y.dtype.kind not in ("uifU" if has_classes else "uif"):
        raise InputError(f"{place}: expected numbers, found the type {y.dtype}.")
    check_finite(y, place)
    if has_classes:
        return _classes(y, description.classes, place)
    if description.target_kind != "values" and (y.min() < 0 or y.max() > 1):
        raise InputError(f"{place}: expected values from 0 to 1, found {y.min():g} to {y.max():g}.")
    return y if description.task == "regression" else y.astype(np.float32)


def _classes(y: Array, classes: Sequence[str], place: str) -> Array:
    values, positions = np.unique(y, return_inverse=True)
    names = class_names(values)
    if y.dtype.kind != "U" and not any(name.lstrip("-")[:1].isdecimal() for name in classes):
        # Where classes have names, a number is a place among them.
        by_number = {str(number): name for number, name in enumerate(classes)}
        names = [by_number.get(name, name) for name in names]
    return class_numbers(names, classes, place)[positions].reshape(y.shape)
