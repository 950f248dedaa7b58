"""Fashion-MNIST, by Zalando Research, under the MIT licence in bundled/LICENSE.txt."""

from importlib import resources
from pathlib import Path

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.sources.base import Source
from cltrain.data.sources.download import cache_folder, download
from cltrain.data.sources.idx import read_idx
from cltrain.data.splits import Split
from cltrain.errors import InputError

ADDRESS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
# SHA-256, for downloads only: distributions compress the same bytes anew.
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
SYSTEM_COPY = Path("/usr/share/datasets/fashion-mnist")

DESCRIPTION = DataDescription(
    input_shape=(28, 28, 1),
    input_dtype="uint8",
    input_kind="image",
    classes=(
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
)


class FashionMnistSample(Source):
    """The first 6,000 training and 1,000 test images of Fashion-MNIST, which come with cltrain."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        bundled = resources.files(__package__) / "bundled" / "fashion_mnist_sample.npz"
        with bundled.open("rb") as file, np.load(file) as arrays:
            return DESCRIPTION, {
                name: Split(arrays[f"x_{name}"], arrays[f"y_{name}"].astype(np.int32))
                for name in ("train", "test")
            }


class FashionMnist(Source):
    """60,000 training and 10,000 test images of clothes: 28 by 28, grey, in ten classes."""

    path: Path | None = None
    """The folder of the four official files. Without it: the cache, a system copy, or a download."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        files = _files_in(self.path or _find_or_download())
        return DESCRIPTION, {"train": _read_split(*files[:2]), "test": _read_split(*files[2:])}


def _find(folder: Path, name: str) -> Path | None:
    """The file as it is published, or as unpacking tools name it."""
    unpacked = name.removesuffix(".gz")
    spellings = (name, unpacked, unpacked.replace("-idx", ".idx"))
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def _files_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        found = "a file" if folder.exists() else "nothing there"
        raise InputError(f"{folder}: expected the folder that holds {', '.join(CHECKSUMS)}, found {found}.")
    files = {name: _find(folder, name) for name in CHECKSUMS}
    if missing := [name for name, file in files.items() if file is None]:
        raise InputError(
            f"{folder} lacks {', '.join(missing)}. Add them, or leave out `path` to have them fetched."
        )
    return [file for file in files.values() if file]


def _find_or_download() -> Path:
    cache = cache_folder("fashion_mnist")
    for folder in (cache, SYSTEM_COPY):
        if all(_find(folder, name) for name in CHECKSUMS):
            return folder
    download(ADDRESS, CHECKSUMS, cache)
    return cache


def _read_split(images_file: Path, labels_file: Path) -> Split:
    images, labels = read_idx(images_file, axes=3)[..., None], read_idx(labels_file, axes=1)
    if images.shape[1:] != DESCRIPTION.input_shape or not len(images):
        raise InputError(f"{images_file}: expected images of 28 by 28, found the shape {images.shape[:3]}.")
    if len(images) != len(labels):
        raise InputError(
            f"{labels_file}: expected a label for each of the {len(images):,} images in "
            f"{images_file.name}, found {len(labels):,}."
        )
    if labels.max() >= DESCRIPTION.outputs:
        row = labels.argmax()
        raise InputError(f"{labels_file}: expected labels from 0 to 9, found {labels[row]} in row {row}.")
    return Split(images, labels.astype(np.int32))
