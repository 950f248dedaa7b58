"""The tokens that a language model reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, Self

from cltrain.data.features.base import CellType, Feature
from cltrain.engine.graph.dtypes import Array
from cltrain.interop.huggingface.language import Language
from cltrain.nn.building.tree import Input
from cltrain.spec.options import Fitted


class Tokens(Feature):
    """A stretch of a corpus. The source `corpus` makes it; no column can hold it."""

    cell_type: ClassVar[CellType | None] = None
    joins_columns = False

    language: Fitted[Language | None] = None
    packed: Fitted[bool] = False
    """Whether a sample holds several documents that must not see each other."""

    @classmethod
    def of(cls, language: Language, length: int, packed: bool = False) -> Self:
        return cls().model_copy(update={"language": language, "shape": (length,), "packed": packed})

    def encode(self, values: Array) -> Array:
        return values

    def inherit(self, earlier: Self) -> Self:
        """The source has used the earlier model's language already."""
        return self

    def as_input(self) -> Input:
        if self.language is None:
            raise ValueError("the tokens of a corpus have no tokenizer.")
        size = self.language.tokens.get_vocab_size()
        return Input(self.shape, "int32", vocabulary=1 + size, corpus="packed" if self.packed else "plain")


def language_of(features: Mapping[str, Feature]) -> Language | None:
    return next((each.language for each in features.values() if isinstance(each, Tokens)), None)
