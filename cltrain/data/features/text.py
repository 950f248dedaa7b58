"""Columns of free text."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from cltrain.data.features.base import Feature
from cltrain.data.features.categories import UNSEEN_EXAMPLE, draw, export_lookup, letter_cases
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import Input
from cltrain.spec.options import Fitted

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

# Explicit ranges, so that Python and an ONNX runtime agree whatever their versions of Unicode.
_SPACES = "\x01-\x20\x7f-\xa0\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ufe00-\ufe0f\ufeff"
_DIGITS_AND_SIGNS = "!-@\\[-`{-~\xa1-\xbf\xd7\xf7\u2010-\u2bff\U0001f000-\U0001faff"
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3001-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"

TOKEN = f"[^{_SPACES}{_DIGITS_AND_SIGNS}{_UNSPACED_SCRIPTS}]+|[^{_SPACES}]"
"""A run of letters, or any other single character. So a number that was never seen still has known digits."""
PADDING, UNKNOWN = 0, 1

tokenize = re.compile(TOKEN).findall
_LONGEST_BY_DEFAULT, _SHARE_UNCUT = 256, 0.98

Length = Annotated[int, Field(ge=1, le=65_536)]
VocabularySize = Annotated[int, Field(ge=3, le=2**24)]


class Text(Feature):
    """Free text, as the ids of its tokens. It is an input of its own, which `embedding` reads."""

    joins_columns = False

    length: Length | None = None
    """The most tokens in a sample: longer texts are cut. By default 98% of them fit, up to 256."""
    vocabulary: VocabularySize = 20_000
    """The most ids, counting one for padding and one for unknown words."""
    words: Fitted[tuple[str, ...]] = ()
    """In lower case, the commonest first. Their ids follow those of padding and of unknown words."""
    spellings: Fitted[tuple[str, ...]] = ()
    """Mixed cases of those words that the training rows have, such as iPhone."""

    def fit(self, values: Array) -> Self:
        spelled, lengths, counts = Counter[str](), [], Counter[str]()
        for tokens in map(tokenize, values):
            spelled.update(tokens)
            lengths.append(len(tokens))
        for token, count in spelled.items():
            counts[token.lower()] += count
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        # Words that occur once stand in for the unknown ones, whose vector so gets trained.
        words = ([word for word in ranked if counts[word] > 1] or ranked)[: self.vocabulary - UNKNOWN - 1]
        if not words:
            raise ValueError("it holds no text in the training rows.")
        usual, kept = {form for word in words for form in letter_cases(word)}, set(words)
        spellings = sorted(token for token in spelled if token not in usual and token.lower() in kept)
        covering = 8 * max(1, int(np.ceil(np.quantile(lengths, _SHARE_UNCUT) / 8)))
        shape = (self.length or min(covering, _LONGEST_BY_DEFAULT),)
        return self.model_copy(update={"shape": shape, "words": tuple(words), "spellings": tuple(spellings)})

    def inherit(self, earlier: Self) -> Self:
        """The words keep their ids, whatever the length."""
        return earlier.model_copy(update={"shape": (self.length,) if self.length else earlier.shape})

    @cached_property
    def ids(self) -> dict[str, int]:
        """For every spelling that is known. An exported model holds this table, and changes no case."""
        ids = {word: number for number, word in enumerate(self.words, UNKNOWN + 1)}
        usual = {form: number for word, number in reversed(ids.items()) for form in letter_cases(word)}
        return usual | {form: ids[form.lower()] for form in self.spellings} | ids

    def encode(self, values: Array) -> Array:
        encoded, find = np.full((len(values), *self.shape), PADDING, np.int32), self.ids.get
        for row, text in enumerate(values):
            tokens = tokenize(text)[: self.shape[0]]
            encoded[row, : len(tokens)] = [find(token, UNKNOWN) for token in tokens]
        return encoded

    def as_input(self) -> Input:
        return Input(self.shape, "int32", vocabulary=UNKNOWN + 1 + len(self.words))

    def summary(self) -> str:
        return f"text, up to {self.shape[0]} tokens from a vocabulary of {self.as_input().vocabulary:,}"

    @property
    def onnx_type(self) -> str:
        return "string"

    def export(self, writer: Writer, values: str) -> str:
        # Standard ONNX cannot split by a pattern, so this is onnxruntime's operator.
        options = {"tokenexp": TOKEN, "mark": 0, "mincharnum": 1, "pad_value": " "}
        tokens = writer.op("Tokenizer", values, domain="com.microsoft", **options)
        ids = export_lookup(writer, tokens, self.ids | {" ": PADDING}, UNKNOWN)
        shape = writer.op("Concat", writer.op("Shape", values), writer.integers(self.shape), axis=0)
        padded = writer.op("Concat", ids, writer.op("Expand", writer.integers(PADDING), shape), axis=1)
        return writer.cast(writer.op("Slice", padded, *map(writer.integers, ([0], self.shape, [1]))), "int32")

    def examples(self, rows: int, generator: np.random.Generator) -> Array:
        lengths = np.linspace(1, self.shape[0] + 2, rows).astype(int)[1:]
        texts = [" ".join([UNSEEN_EXAMPLE, *draw(self.ids, length, generator)]) for length in lengths]
        return np.array(["", *texts], object)
