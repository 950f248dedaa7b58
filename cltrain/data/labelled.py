"""New labelled samples, with their targets in a trained model's terms."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.inputs import as_samples, check_finite
from cltrain.data.splits import Split
from cltrain.data.targets import class_names
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.arrays import read_arrays
from cltrain.spec.problems import listed

_SUFFIXES = ("_test", "", "_val", "_valid", "_validation", "_train")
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
    return names, next((each for each in _SUFFIXES if f"x{each}" in names), "")


def labelled_shape(path: Path) -> tuple[int, ...]:
    """That of the inputs that `labelled_arrays` would read; () if there are none."""
    _, suffix = _chosen_arrays(path)
    arrays, _ = read_arrays(path, lambda name: name.lower() == f"x{suffix}")
    return next((array.shape for array in arrays.values()), ())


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
    return Split(x, _targets(arrays[wanted[1]], len(x), description, f"{path}: {wanted[1]}"))


def _targets(y: Array, samples: int, description: DataDescription, place: str) -> Array:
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
    return y.astype(np.float32)


def _classes(y: Array, classes: Sequence[str], place: str) -> Array:
    values, positions = np.unique(y, return_inverse=True)
    names = class_names(values)
    if y.dtype.kind != "U" and not any(name.lstrip("-")[:1].isdecimal() for name in classes):
        # Where classes have names, a number is a place among them.
        by_number = {str(number): name for number, name in enumerate(classes)}
        names = [by_number.get(name, name) for name in names]
    return class_numbers(names, classes, place)[positions].reshape(y.shape)
