"""CIFAR-10 and CIFAR-100, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

import io
import tarfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.sources.base import Source
from cltrain.data.sources.download import cache_folder, download
from cltrain.data.splits import Split
from cltrain.errors import InputError
from cltrain.formats import reading
from cltrain.formats.limits import check_declared, read_unpacked
from cltrain.formats.pickles import read_plain_pickle

MOST_RATIO = 20
"""Of an archive's content to its size. Photos hardly compress."""
MOST_MEMBERS = 1000
_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
ADDRESS = "https://www.cs.toronto.edu/~kriz/"
CHECKSUMS = {
    "cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    "cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
}


@dataclass(frozen=True)
class _Layout:
    archive: str
    folder: str
    """The one inside the archive."""
    train: tuple[str, ...]
    test: str
    meta: str
    prefix: str = ""
    """Of the keys `labels` and `label_names`."""

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.train, self.test, self.meta)


class _Cifar(Source, abstract=True):
    layout: ClassVar[_Layout]

    path: Path | None = None
    """The official archive, its folder, or what it unpacks to. Without it: the cache, or a download."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        if self.path is not None:
            return self._read(self.path)
        cache, archive = cache_folder(self.type_name), self.layout.archive
        with suppress(InputError):  # What is absent or damaged is fetched.
            return self._read(cache)
        download(ADDRESS, {archive: CHECKSUMS[archive]}, cache)
        return self._read(cache / archive)

    def _read(self, path: Path) -> tuple[DataDescription, dict[str, Split]]:
        layout = self.layout
        pickles = _read_pickles(path, layout)
        try:
            names = pickles[layout.meta][f"{layout.prefix}label_names"]
            classes = tuple(name.decode() if isinstance(name, bytes) else str(name) for name in names)
            splits = {
                name: _join([pickles[file] for file in files], f"{layout.prefix}labels", len(classes))
                for name, files in (("train", layout.train), ("test", [layout.test]))
            }
        except (KeyError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path}: expected the batches of {layout.archive}, but {reason}.") from error
        about = DataDescription(
            input_shape=(32, 32, 3), input_dtype="uint8", input_kind="image", classes=classes
        )
        return about, splits


class Cifar10(_Cifar):
    """50,000 training and 10,000 test photos: 32 by 32, in colour, in ten classes."""

    layout: ClassVar = _Layout(
        "cifar-10-python.tar.gz", "cifar-10-batches-py", _BATCHES, "test_batch", "batches.meta"
    )


class Cifar100(_Cifar):
    """50,000 training and 10,000 test photos: 32 by 32, in colour, in a hundred classes."""

    layout: ClassVar = _Layout(
        "cifar-100-python.tar.gz", "cifar-100-python", ("train",), "test", "meta", "fine_"
    )


def _read_pickles(path: Path, layout: _Layout) -> dict[str, dict[str, Any]]:
    for folder in (path / layout.folder, path):
        if all((folder / name).is_file() for name in layout.files):
            return {name: _unpickled((folder / name).open("rb"), folder / name) for name in layout.files}
    archive = path / layout.archive if path.is_dir() else path
    if not archive.is_file():
        raise InputError(
            f"{path}: expected {layout.archive}, or the files {', '.join(layout.files)} from it, "
            "found neither. Add them, or leave out `path` to have them fetched."
        )
    try:
        with reading(archive):
            return _read_archive(archive, layout)
    except tarfile.TarError as error:
        raise InputError(f"{archive}: the archive is damaged ({error}). Download it again.") from error


def _read_archive(archive: Path, layout: _Layout) -> dict[str, dict[str, Any]]:
    """In memory: nothing is unpacked to the disk."""
    pickles, declared = {}, 0
    with tarfile.TarFile(fileobj=io.BytesIO(read_unpacked(archive, MOST_RATIO))) as members:
        for count, member in enumerate(members, 1):
            if count > MOST_MEMBERS:
                raise ValueError(f"it holds over {MOST_MEMBERS:,} files. Unpack it, and name the folder.")
            declared += member.size  # That of a sparse member is more than it takes in the archive.
            check_declared("its files", declared, archive.stat().st_size, MOST_RATIO)
            name = member.name.rpartition("/")[2]
            if name in layout.files and member.isfile() and (file := members.extractfile(member)):
                pickles[name] = _unpickled(file, archive / name)
    return pickles


def _unpickled(file: IO[bytes], path: Path) -> dict[str, Any]:
    try:
        with file:
            return read_plain_pickle(file)
    except ValueError as error:
        raise InputError(f"{path}: cannot read it: {error}. Download it again.") from error


def _join(batches: Sequence[Mapping[str, Any]], key: str, classes: int) -> Split:
    for batch in batches:
        pixels, labels = np.asarray(batch["data"]), np.asarray(batch[key])
        if pixels.dtype != np.uint8 or labels.ndim != 1 or pixels.shape != (len(labels), 3072):
            raise ValueError(f"one has {pixels.dtype} pixels {pixels.shape} for {labels.size:,} labels")
        if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes:
            raise ValueError(f"one has labels that are not from 0 to {classes - 1}")
    images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch[key] for batch in batches]).astype(np.int32)
    return Split(np.ascontiguousarray(images.transpose(0, 2, 3, 1)), labels)
