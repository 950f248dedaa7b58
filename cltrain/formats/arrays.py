"""Named arrays from users' .npz and HDF5 files. Nothing is unpickled, and no other file is opened."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import RunError
from cltrain.formats import reading
from cltrain.formats.hdf5 import open_hdf5
from cltrain.formats.mapped import check_hdf5_size, map_hdf5_dataset, map_npz_member

Wanted = Callable[[str], bool]


def read_arrays(
    path: Path, wanted: Wanted, in_place: Wanted = lambda name: True
) -> tuple[dict[str, Array], list[str]]:
    """The wanted arrays, and the names of all. The content tells the format.

    Text comes as str, and large arrays of numbers as memory maps: of the file itself if they may be
    `in_place`, and else of a copy.
    """
    with reading(path), path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
        file.seek(0)
        if start == np.lib.format.MAGIC_PREFIX:
            raise ValueError("expected named arrays, found one .npy array. Save with numpy.savez.")
        try:
            arrays, names = (_read_npz if start.startswith(b"PK") else _read_hdf5)(file, wanted, in_place)
            return {
                k: np.char.decode(x, "utf-8") if x.dtype.kind == "S" else x for k, x in arrays.items()
            }, names
        except RunError:
            raise
        except MemoryError as error:
            raise ValueError(f"its arrays do not fit in memory: {error}") from error
        except Exception as error:  # Zip, zlib, NumPy's header parser and HDF5 each raise their own kinds.
            raise ValueError(f"cannot read it as an .npz or HDF5 file: {error}") from error


def _read_npz(file: BinaryIO, wanted: Wanted, in_place: Wanted) -> tuple[dict[str, Array], list[str]]:
    arrays = {}
    with np.load(file, allow_pickle=False) as archive:
        for name in filter(wanted, archive.files):
            try:
                mapped = map_npz_member(file, archive.zip, name, in_place(name))
                arrays[name] = np.asarray(archive[name]) if mapped is None else mapped
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                raise ValueError(
                    f"{name} holds Python objects. Give its rows one length, and save {name}.astype(float), "
                    f"or {name}.astype(str) for class names."
                ) from error
        return arrays, archive.files


def _read_hdf5(file: BinaryIO, wanted: Wanted, in_place: Wanted) -> tuple[dict[str, Array], list[str]]:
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
                mapped = map_hdf5_dataset(file, item, in_place(name))
                arrays[name] = np.asarray(item) if mapped is None else mapped
        return arrays, list(root)


def weight_faults(expected: Mapping[str, Shape], found: Mapping[str, Array]) -> list[str]:
    """All that keeps these arrays from being a model's weights."""
    faults = [f"{name} belongs to no layer" for name in found if name not in expected]
    for name, shape in expected.items():
        if (array := found.get(name)) is None:
            faults.append(f"{name} is missing")
        elif array.shape != shape or array.dtype.kind != "f":
            faults.append(f"{name} should be float32 {shape}, found {array.dtype} {array.shape}")
        elif not (abs(array) <= np.finfo(np.float32).max).all():
            faults.append(f"{name} holds values that are not finite")
    return faults
