"""The kinds of data that a model takes, a module for each. Importing one registers its features."""

from cltrain.data.features.arrays import ArrayFeature, Image
from cltrain.data.features.base import Feature
from cltrain.data.features.categories import Category
from cltrain.data.features.imported import Imported
from cltrain.data.features.numbers import Date, Number
from cltrain.data.features.text import Text
from cltrain.data.features.tokens import Tokens

__all__ = ["ArrayFeature", "Category", "Date", "Feature", "Image", "Imported", "Number", "Text", "Tokens"]
