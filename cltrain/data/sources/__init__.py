"""Where samples come from. Importing this package registers the built-in sources."""

from cltrain.data.sources.arrays import Arrays
from cltrain.data.sources.base import Source
from cltrain.data.sources.fashion_mnist import FashionMnist, FashionMnistSample
from cltrain.data.sources.random import Random

__all__ = ["Arrays", "FashionMnist", "FashionMnistSample", "Random", "Source"]
