"""Arrays that users have saved themselves."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cltrain.data.arrays import check_finite
from cltrain.data.description import DataDescription
from cltrain.data.rows import left_on_disk
from cltrain.data.sources.base import Source
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.arrays import read_arrays

_log = logging.getLogger(__name__)
_SUFFIXES = {"train": ("", "_train"), "validation": ("_val", "_valid", "_validation"), "test": ("_test",)}
_NAMES = [stem + suffix for suffixes in _SUFFIXES.values() for suffix in suffixes for stem in "xy"]


class Arrays(Source):
    """Inputs `x` and targets `y` from an .npz or HDF5 file, a sample a row.

    With `x_train` and `y_train`, it may also hold `x_test` and `y_test`, and `x_val` and `y_val`.
    """

    known_as = ("npz", "numpy", "hdf5", "h5")

    path: Path
    """The file."""

    channels_first: bool | None = None
    """Whether axis 1 holds the channels. By default it does in shapes such as (N, 3, 32, 32)."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        # Only the inputs are always read as `Rows`, which notice if the file is saved again.
        stored, names = read_arrays(
            self.path, lambda name: name.lower() in _NAMES, lambda name: name[0] in "xX"
        )
        found = {
            split: (self._name(stored, "x", split), self._name(stored, "y", split)) for split in _SUFFIXES
        }
        first_x, first_y = found["train"]
        if first_x is None:
            held = ", ".join(names[:12]) or "nothing"
            raise InputError(
                f"{self.path}: expected the arrays x and y, or x_train and y_train, found {held}. "
                "Name them when saving: numpy.savez(file, x=inputs, y=targets)."
            )
        splits, arrays = {}, self._channels_last(stored, first_x)
        for split, (x, y) in found.items():
            if x is not None:
                inputs = self._inputs(arrays, x, first_x)
                targets = None if y is None else self._targets(arrays, y, first_y or y, x)
                splits[split] = Split(inputs, targets)
            if (x is None and y is not None) or (x is not None and (y is None) != (first_y is None)):
                lone = x if y is None else y if x is None else first_x
                raise InputError(f"{self.path}: {lone} has no partner. Give each split both its x and its y.")
        train = splits["train"].inputs
        dtype = "uint8" if train.dtype == np.uint8 else "float32"
        return DataDescription.model_validate({"input_shape": train.shape[1:], "input_dtype": dtype}), splits

    def _name(self, arrays: Mapping[str, Array], stem: str, split: str) -> str | None:
        names = [name for name in arrays if name.lower() in [stem + suffix for suffix in _SUFFIXES[split]]]
        if len(names) > 1:
            raise InputError(f"{self.path}: {' and '.join(names)} both name the {split} split. Keep one.")
        return names[0] if names else None

    def _inputs(self, arrays: Mapping[str, Array], name: str, first: str) -> Array:
        x = self._like_the_first(arrays, name, first)
        if x.dtype.kind not in "buif":
            raise InputError(f"{self.path}: expected real numbers in {name}, found the type {x.dtype}.")
        check_finite(left_on_disk(x), f"{self.path}: {name}")
        is_bytes = arrays[first].dtype == np.uint8
        if is_bytes and x.dtype != np.uint8:
            raise InputError(
                f"{self.path}: {first} holds bytes, but {name} holds {x.dtype}. Save both alike."
            )
        # A lone feature and a grey image may lack their last axis.
        x = x[..., None] if x.ndim == 1 or (x.ndim == 3 and is_bytes) else x
        return left_on_disk(x, np.uint8 if is_bytes else np.float32)

    def _targets(self, arrays: Mapping[str, Array], name: str, first: str, inputs: str) -> Array:
        y = self._like_the_first(arrays, name, first)
        if len(y) != len(arrays[inputs]):
            raise InputError(
                f"{self.path}: expected a target for each of the {len(arrays[inputs]):,} rows of {inputs}, "
                f"found {len(y):,} in {name}, whose shape is {y.shape}."
            )
        if (y.dtype.kind == "U") != (arrays[first].dtype.kind == "U"):
            raise InputError(f"{self.path}: of {first} and {name}, only one holds text. Save both alike.")
        if y.dtype.kind not in "buifU":
            raise InputError(f"{self.path}: expected numbers or text in {name}, found the type {y.dtype}.")
        check_finite(y, f"{self.path}: {name}")
        return y.astype(np.uint8) if y.dtype.kind == "b" else y

    def _like_the_first(self, arrays: Mapping[str, Array], name: str, first: str) -> Array:
        array, shape = arrays[name], arrays[first].shape[1:]
        if not array.ndim or not array.size:
            raise InputError(f"{self.path}: expected a row for each sample in {name}, found {array.shape}.")
        if array.shape[1:] != shape:
            raise InputError(
                f"{self.path}: expected rows of the shape {shape} in {name}, as in {first}, "
                f"found {array.shape[1:]}."
            )
        return array

    def _channels_last(self, arrays: Mapping[str, Array], first: str) -> Mapping[str, Array]:
        """Also the targets that have a value for each pixel."""
        shape = arrays[first].shape
        looks_so = len(shape) == 4 and shape[1] <= 4 < min(shape[2:])
        if not (looks_so if self.channels_first is None else self.channels_first):
            return arrays
        if self.channels_first is None:
            _log.info("%s: %s has the shape %s, so its channels come first.", self.path, first, shape)
        return {
            name: np.moveaxis(x, 1, -1) if x.ndim > 2 and x.shape[2:] == shape[2:] else x
            for name, x in arrays.items()
        }
