"""Named arrays from users' .npz and HDF5 files. Nothing is unpickled, and no other file is opened."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError, RunError
from cltrain.formats.hdf5 import open_hdf5
from cltrain.formats.mapped import check_hdf5_size, map_hdf5_dataset, map_npz_member

Wanted = Callable[[str], bool]


def read_arrays(path: Path, wanted: Wanted) -> tuple[dict[str, Array], list[str]]:
    """The wanted arrays, and the names of all. The content tells the format.

    Text comes as str, and large arrays of numbers as memory maps.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    with file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
        file.seek(0)
        if start == np.lib.format.MAGIC_PREFIX:
            raise InputError(f"{path}: expected named arrays, found one .npy array. Save with numpy.savez.")
        try:
            arrays, names = (_read_npz if start.startswith(b"PK") else _read_hdf5)(file, wanted)
            return {name: _decoded(array) for name, array in arrays.items()}, names
        except RunError:
            raise
        except MemoryError as error:
            raise InputError(f"{path}: its arrays do not fit in memory: {error}") from error
        except Exception as error:  # Zip, zlib, NumPy's header parser and HDF5 each raise their own kinds.
            raise InputError(f"{path}: cannot read it as an .npz or HDF5 file: {error}") from error


def _read_npz(file: BinaryIO, wanted: Wanted) -> tuple[dict[str, Array], list[str]]:
    arrays = {}
    with np.load(file, allow_pickle=False) as archive:
        for name in filter(wanted, archive.files):
            try:
                mapped = map_npz_member(file, archive.zip, name)
                arrays[name] = np.asarray(archive[name]) if mapped is None else mapped
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                raise ValueError(
                    f"{name} holds Python objects. Give its rows one length, and save {name}.astype(float), "
                    f"or {name}.astype(str) for class names."
                ) from error
        return arrays, archive.files


def _read_hdf5(file: BinaryIO, wanted: Wanted) -> tuple[dict[str, Array], list[str]]:
    arrays = {}
    with open_hdf5(file) as root:
        for name in filter(wanted, root):
            item = root[name] if isinstance(root.get(name, getlink=True), h5py.HardLink) else None
            if not isinstance(item, h5py.Dataset) or item.is_virtual or item.external:
                raise ValueError(f"{name} is a group or a link, and not an array in this file.")
            check_hdf5_size(item)
            if h5py.check_string_dtype(item.dtype):
                arrays[name] = np.array(item.asstr("utf-8")[()], str)
            else:
                mapped = map_hdf5_dataset(file, item)
                arrays[name] = np.asarray(item) if mapped is None else mapped
        return arrays, list(root)


def _decoded(array: Array) -> Array:
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
