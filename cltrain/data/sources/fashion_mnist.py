"""Fashion-MNIST, by Zalando Research, under the MIT licence in bundled/LICENSE.txt."""

from importlib import resources
from pathlib import Path

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.sources.base import Source
from cltrain.data.sources.download import cache_folder
from cltrain.data.sources.idx_set import load_idx_set
from cltrain.data.splits import Split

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
        copies = [cache_folder("fashion_mnist"), SYSTEM_COPY]
        return DESCRIPTION, load_idx_set(self.path, copies, ADDRESS, CHECKSUMS)
