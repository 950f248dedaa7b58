"""The four files in which MNIST and its relatives are published."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from cltrain.data.sources.download import download
from cltrain.data.sources.idx import read_idx
from cltrain.data.splits import Split
from cltrain.errors import InputError


def load_idx_set(
    path: Path | None, copies: Sequence[Path], address: str, checksums: Mapping[str, str]
) -> dict[str, Split]:
    """From `path`; else from the first of `copies` that is complete; else downloaded into the first."""
    folder = path or next((each for each in copies if all(_find(each, name) for name in checksums)), None)
    if folder is not None:
        try:
            return _read_folder(folder, checksums)
        except InputError:
            if path or folder != copies[0]:
                raise
    download(address, checksums, copies[0])
    return _read_folder(copies[0], checksums)


def _read_folder(folder: Path, names: Collection[str]) -> dict[str, Split]:
    files = _files_in(folder, names)
    return {"train": _read_split(*files[:2]), "test": _read_split(*files[2:])}


def _find(folder: Path, name: str) -> Path | None:
    """The file as it is published, or as unpacking tools name it."""
    unpacked = name.removesuffix(".gz")
    spellings = (name, unpacked, unpacked.replace("-idx", ".idx"))
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def _files_in(folder: Path, names: Collection[str]) -> list[Path]:
    if not folder.is_dir():
        found = "a file" if folder.exists() else "nothing there"
        raise InputError(f"{folder}: expected the folder that holds {', '.join(names)}, found {found}.")
    files = {name: _find(folder, name) for name in names}
    if missing := [name for name, file in files.items() if file is None]:
        raise InputError(
            f"{folder} lacks {', '.join(missing)}. Add them, or leave out `path` to have them fetched."
        )
    return [file for file in files.values() if file]


def _read_split(images_file: Path, labels_file: Path) -> Split:
    images, labels = read_idx(images_file, axes=3)[..., None], read_idx(labels_file, axes=1)
    if images.shape[1:] != (28, 28, 1) or not len(images):
        raise InputError(f"{images_file}: expected images of 28 by 28, found the shape {images.shape[:3]}.")
    if len(images) != len(labels):
        raise InputError(
            f"{labels_file}: expected a label for each of the {len(images):,} images in "
            f"{images_file.name}, found {len(labels):,}."
        )
    if labels.max() >= 10:
        row = labels.argmax()
        raise InputError(f"{labels_file}: expected labels from 0 to 9, found {labels[row]} in row {row}.")
    return Split(images, labels.astype(np.int32))
