"""MNIST and Fashion-MNIST, each published as four IDX files.

MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges. Fashion-MNIST is by Zalando Research, under
the MIT licence in bundled/LICENSE.txt.
"""

import math
import struct
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.sources.base import Source
from cltrain.data.sources.download import cache_folder, download
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats import reading
from cltrain.formats.limits import read_unpacked

MOST_RATIO = 100
"""Of an IDX file's content to its size. MNIST's is 5."""
ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
DESCRIPTION = DataDescription(
    input_shape=(28, 28, 1), input_dtype="uint8", input_kind="image", classes=tuple("0123456789")
)

FASHION_ADDRESS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
# SHA-256, for downloads only: distributions compress the same bytes anew.
FASHION_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
FASHION_SYSTEM_COPY = Path("/usr/share/datasets/fashion-mnist")

_CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
FASHION_DESCRIPTION = DESCRIPTION.model_copy(update={"classes": tuple(_CLOTHES.split(","))})


class Mnist(Source):
    """60,000 training and 10,000 test images of handwritten digits: 28 by 28, grey."""

    path: Path | None = None
    """The folder of the four official files. Without it: the cache, or a download."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        return DESCRIPTION, _load_idx_set(self.path, [cache_folder("mnist")], ADDRESS, CHECKSUMS)


class FashionMnistSample(Source):
    """The first 6,000 training and 1,000 test images of Fashion-MNIST, which come with cltrain."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        bundled = resources.files(__package__) / "bundled" / "fashion_mnist_sample.npz"
        with bundled.open("rb") as file, np.load(file) as arrays:
            return FASHION_DESCRIPTION, {
                name: Split(arrays[f"x_{name}"], arrays[f"y_{name}"].astype(np.int32))
                for name in ("train", "test")
            }


class FashionMnist(Source):
    """60,000 training and 10,000 test images of clothes: 28 by 28, grey, in ten classes."""

    path: Path | None = None
    """The folder of the four official files. Without it: the cache, a system copy, or a download."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        copies = [cache_folder("fashion_mnist"), FASHION_SYSTEM_COPY]
        return FASHION_DESCRIPTION, _load_idx_set(self.path, copies, FASHION_ADDRESS, FASHION_CHECKSUMS)


def _load_idx_set(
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
    if not folder.is_dir():
        found = "a file" if folder.exists() else "nothing there"
        raise InputError(f"{folder}: expected the folder that holds {', '.join(names)}, found {found}.")
    files = [file for name in names if (file := _find(folder, name))]
    if missing := ", ".join(name for name in names if not _find(folder, name)):
        raise InputError(f"{folder} lacks {missing}. Add them, or leave out `path` to have them fetched.")
    return {"train": _read_split(*files[:2]), "test": _read_split(*files[2:])}


def _find(folder: Path, name: str) -> Path | None:
    """The file as it is published, or as unpacking tools name it."""
    unpacked = name.removesuffix(".gz")
    spellings = (name, unpacked, unpacked.replace("-idx", ".idx"))
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def _read_split(images_file: Path, labels_file: Path) -> Split:
    images, labels = _read_idx(images_file, axes=3)[..., None], _read_idx(labels_file, axes=1)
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


def _read_idx(path: Path, axes: int) -> Array:
    with reading(path):
        content = read_unpacked(path, MOST_RATIO)
    start = 4 + 4 * axes
    if len(content) < start or content[:4] != bytes([0, 0, 8, axes]):  # 8 stands for unsigned bytes.
        raise InputError(
            f"{path}: expected an IDX file of {axes}-dimensional bytes, found one that starts with "
            f"{bytes(content[:8])!r}. Download it again."
        )
    shape = struct.unpack_from(f">{axes}I", content, 4)
    if (found := len(content) - start) != (size := math.prod(shape)):
        raise InputError(
            f"{path}: expected {size:,} bytes for the shape {shape}, found {found:,}. Download it again."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
