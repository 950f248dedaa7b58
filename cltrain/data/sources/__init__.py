"""Where samples come from. Importing this package registers the built-in sources."""

from cltrain.data.sources.arrays import Arrays
from cltrain.data.sources.base import BaseSource, Source
from cltrain.data.sources.boxes import Boxes
from cltrain.data.sources.cifar import Cifar10, Cifar100
from cltrain.data.sources.corpus import Corpus
from cltrain.data.sources.image_folder import ImageFolder
from cltrain.data.sources.image_masks import ImageMasks
from cltrain.data.sources.mnist import FashionMnist, FashionMnistSample, Mnist
from cltrain.data.sources.random import Random
from cltrain.data.sources.series import Series
from cltrain.data.sources.table import Penguins, Table, Text

__all__ = [
    "Arrays",
    "BaseSource",
    "Boxes",
    "Cifar10",
    "Cifar100",
    "Corpus",
    "FashionMnist",
    "FashionMnistSample",
    "ImageFolder",
    "ImageMasks",
    "Mnist",
    "Penguins",
    "Random",
    "Series",
    "Source",
    "Table",
    "Text",
]
