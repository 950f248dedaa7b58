"""Columns of free text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field

from cltrain.data.features.base import Feature
from cltrain.data.features.categories import UNSEEN_EXAMPLE, draw, export_lookup, letter_cases
from cltrain.engine.graph.dtypes import Array
from cltrain.interop.huggingface.tokenizer import open_tokenizer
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
_TEXTS_AT_ONCE, _MOST_MEASURED = 4096, 20_000

Length = Annotated[int, Field(ge=1, le=65_536)]
VocabularySize = Annotated[int, Field(ge=3, le=2**24)]


class Text(Feature):
    """Free text, as the ids of its tokens. It is an input of its own, for `embedding` or `pretrained`."""

    joins_columns = False

    length: Length | None = None
    """The most tokens in a sample: longer texts are cut. By default 98% of them fit, up to 256."""
    vocabulary: VocabularySize = 20_000
    """The most ids, counting one for padding and one for unknown words."""
    words: Fitted[tuple[str, ...]] = ()
    """In lower case, the commonest first. Their ids follow those of padding and of unknown words."""
    spellings: Fitted[tuple[str, ...]] = ()
    """Mixed cases of those words that the training rows have, such as iPhone."""
    tokenizer: Fitted[str] = Field(default="", exclude=True, repr=False)
    """That of the pretrained model which reads the text, in place of the words. Each of its ids is raised by
    one, so that 0 is padding whatever the model."""
    most_tokens: Fitted[Length | None] = None
    """What that model takes."""

    def for_model(self, tokenizer: str, most_tokens: int) -> Self:
        if self.length and self.length > most_tokens:
            raise ValueError(
                f"it takes up to {most_tokens} tokens, and the text's 'length' is {self.length}."
            )
        return self.model_copy(update={"tokenizer": tokenizer, "most_tokens": min(most_tokens, 65_536)})

    def to_stored(self) -> dict[str, Any]:
        return super().to_stored() | {"tokenizer": self.tokenizer}

    def _shape(self, lengths: list[int]) -> tuple[int]:
        covering = 8 * max(1, int(np.ceil(np.quantile(lengths, _SHARE_UNCUT) / 8)))
        return (self.length or min(covering, _LONGEST_BY_DEFAULT, self.most_tokens or covering),)

    def _pretrained_ids(self, texts: Array, length: int) -> Iterator[list[int]]:
        tokenizer = open_tokenizer(self.tokenizer, length)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield from (
                each.ids for each in tokenizer.encode_batch_fast([*texts[start : start + _TEXTS_AT_ONCE]])
            )

    def fit(self, values: Array) -> Self:
        if self.tokenizer:
            if not any(values):
                raise ValueError("it holds no text in the training rows.")
            sample = self._pretrained_ids(values[:: len(values) // _MOST_MEASURED + 1], _LONGEST_BY_DEFAULT)
            return self.model_copy(update={"shape": self._shape([*map(len, sample)])})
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
        shape = self._shape(lengths)
        return self.model_copy(update={"shape": shape, "words": tuple(words), "spellings": tuple(spellings)})

    def inherit(self, earlier: Self) -> Self | None:
        """The words keep their ids, whatever the length."""
        if self.tokenizer not in ("", earlier.tokenizer):
            return None
        return earlier.model_copy(update={"shape": (self.length,) if self.length else earlier.shape})

    @cached_property
    def ids(self) -> dict[str, int]:
        """For every spelling that is known. An exported model holds this table, and changes no case."""
        ids = {word: number for number, word in enumerate(self.words, UNKNOWN + 1)}
        usual = {form: number for word, number in reversed(ids.items()) for form in letter_cases(word)}
        return usual | {form: ids[form.lower()] for form in self.spellings} | ids

    def encode(self, values: Array) -> Array:
        encoded, find = np.full((len(values), *self.shape), PADDING, np.int32), self.ids.get
        if self.tokenizer:
            for row, ids in enumerate(self._pretrained_ids(values, self.shape[0])):
                encoded[row, : len(ids)] = np.add(ids, 1)
            return encoded
        for row, text in enumerate(values):
            tokens = tokenize(text)[: self.shape[0]]
            encoded[row, : len(tokens)] = [find(token, UNKNOWN) for token in tokens]
        return encoded

    def as_input(self) -> Input:
        if self.tokenizer:
            size = open_tokenizer(self.tokenizer, self.shape[0]).get_vocab_size()
            return Input(self.shape, "int32", vocabulary=1 + size)
        return Input(self.shape, "int32", vocabulary=UNKNOWN + 1 + len(self.words))

    def summary(self) -> str:
        return f"text, up to {self.shape[0]} tokens from a vocabulary of {self.as_input().vocabulary:,}"

    @property
    def onnx_type(self) -> str | None:
        return None if self.tokenizer else "string"

    def export(self, writer: Writer, values: str) -> str:
        # Standard ONNX cannot split by a pattern, so this is onnxruntime's operator.
        options = {"tokenexp": TOKEN, "mark": 0, "mincharnum": 1, "pad_value": " "}
        tokens = writer.op("Tokenizer", values, domain="com.microsoft", **options)
        ids = export_lookup(writer, tokens, self.ids | {" ": PADDING}, UNKNOWN)
        shape = writer.op("Concat", writer.op("Shape", values), writer.integers(self.shape), axis=0)
        padded = writer.op("Concat", ids, writer.op("Expand", writer.integers(PADDING), shape), axis=1)
        return writer.cast(writer.op("Slice", padded, *map(writer.integers, ([0], self.shape, [1]))), "int32")

    def examples(self, rows: int, generator: np.random.Generator) -> Array:
        if self.tokenizer:
            ids = generator.integers(1, self.as_input().vocabulary, (rows, *self.shape))
            return ids * (np.arange(self.shape[0]) < np.linspace(1, self.shape[0], rows)[:, None])
        lengths = np.linspace(1, self.shape[0] + 2, rows).astype(int)[1:]
        texts = [" ".join([UNSEEN_EXAMPLE, *draw(self.ids, length, generator)]) for length in lengths]
        return np.array(["", *texts], object)
