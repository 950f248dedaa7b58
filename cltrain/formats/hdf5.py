"""HDF5 files as attributes of the root, and arrays and texts by path."""

import io
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.atomic import replacing

Entries = Mapping[str, Array | str]


def _checksum(value: Array | str) -> int:
    """For texts and single numbers, which the library's own checksums do not cover."""
    return zlib.crc32(value.encode() if isinstance(value, str) else np.asarray(value).tobytes())


def write_hdf5(path: Path, attributes: Mapping[str, str | int], entries: Entries) -> None:
    # Built in memory: the library then takes no file lock, and a full disk is an ordinary OSError.
    image = io.BytesIO()
    # From 1.10 on, the file's own structures carry checksums.
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        file.attrs.update(attributes)
        for name, value in entries.items():
            if np.ndim(value):
                file.create_dataset(name, data=value, fletcher32=True)
            else:
                file.create_dataset(name, data=value).attrs["crc32"] = _checksum(value)
    with replacing(path) as target:
        target.write(image.getbuffer())


def _entries(group: Any, prefix: str = "") -> dict[str, Array | str]:
    entries: dict[str, Array | str] = {}
    for key in group:
        name = prefix + key
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise ValueError(f"'{name}' is a link")
        item = group[key]
        if isinstance(item, h5py.Group):
            entries |= _entries(item, f"{name}/")
        elif item.is_virtual or item.external:
            raise ValueError(f"'{name}' keeps its values in another file")
        else:
            entries[name] = item.asstr()[()] if h5py.check_string_dtype(item.dtype) else np.asarray(item)
            if "crc32" in item.attrs and item.attrs["crc32"] != _checksum(entries[name]):
                raise ValueError(f"'{name}' does not match its checksum")
    return entries


def read_hdf5(path: Path) -> tuple[dict[str, Any], dict[str, Array | str]]:
    """The root's attributes, and every dataset. No link is followed, so nothing but this file is read."""
    try:
        source = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    try:
        with source, h5py.File(source, "r") as file:
            return dict(file.attrs), _entries(file)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: not an HDF5 file, or a damaged one: {error}") from error
