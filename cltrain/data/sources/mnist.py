"""MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges."""

from pathlib import Path

from cltrain.data.description import DataDescription
from cltrain.data.sources.base import Source
from cltrain.data.sources.download import cache_folder
from cltrain.data.sources.idx_set import load_idx_set
from cltrain.data.splits import Split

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


class Mnist(Source):
    """60,000 training and 10,000 test images of handwritten digits: 28 by 28, grey."""

    path: Path | None = None
    """The folder of the four official files. Without it: the cache, or a download."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        return DESCRIPTION, load_idx_set(self.path, [cache_folder("mnist")], ADDRESS, CHECKSUMS)
