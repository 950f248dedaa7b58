"""Each type of column as a model's input, by what was fitted to the training rows."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cltrain.data.tables.dates import months_and_weekdays
from cltrain.data.tables.tokens import PADDING, UNKNOWN, tokenize
from cltrain.engine.graph.dtypes import Array

MOST_ONE_HOT = 16
_LONGEST_BY_DEFAULT, _SHARE_UNCUT = 256, 0.98


class Fitted(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _one_hot(codes: Array, width: int) -> Array:
    return (codes[:, None] == np.arange(width)).astype(np.float32)


class NumberColumn(Fitted):
    kind: Literal["number"] = "number"
    name: str
    fill: float
    """The median, for gaps."""
    mean: float
    scale: float
    """One over the standard deviation; 0 for a constant, of which a model can have learned nothing."""
    marks_gaps: bool
    """Whether a second value tells the model where a gap was filled."""

    @classmethod
    def fit(cls, name: str, values: Array) -> Self:
        gaps = np.isnan(values)
        fill = 0.0 if gaps.all() else float(np.median(values[~gaps]))
        whole = np.where(gaps, fill, values)
        scale = 1 / whole.std() if whole.min() < whole.max() else 0.0
        return cls(name=name, fill=fill, mean=whole.mean(), scale=scale, marks_gaps=bool(gaps.any()))

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps

    def encode(self, values: Array) -> Array:
        gaps = np.isnan(values)
        scaled = (np.where(gaps, self.fill, values) - self.mean) * self.scale
        return np.stack([scaled, gaps][: self.width], axis=1)

    def summary(self) -> str:
        return f"number, gaps filled with {self.fill:g}" if self.marks_gaps else "number"


class DateColumn(Fitted):
    kind: Literal["date"] = "date"
    name: str
    elapsed: NumberColumn
    """Of seconds since 1970."""

    @classmethod
    def fit(cls, name: str, values: Array) -> Self:
        return cls(name=name, elapsed=NumberColumn.fit(name, values))

    @property
    def width(self) -> int:
        return self.elapsed.width + 12 + 7

    def encode(self, values: Array) -> Array:
        known = ~np.isnan(values)
        months, weekdays = months_and_weekdays(np.where(known, values, 0))
        calendar = np.hstack([_one_hot(months, 12), _one_hot(weekdays, 7)]) * known[:, None]
        return np.hstack([self.elapsed.encode(values), calendar])

    def summary(self) -> str:
        return "date: elapsed time, month and weekday"


class CategoryColumn(Fitted):
    kind: Literal["category"] = "category"
    name: str
    values: tuple[str, ...]
    """Their ids count from 1, and 0 is any other value."""
    embedded: bool

    @classmethod
    def fit(cls, name: str, values: Array) -> Self:
        counts = Counter(values.tolist())
        embedded = len(counts) > MOST_ONE_HOT
        # Values that occur once share the vector of unseen ones, which so gets trained.
        kept = sorted(value for value, count in counts.items() if count > 1 or not embedded)
        return cls(name=name, values=tuple(kept), embedded=embedded)

    @cached_property
    def ids(self) -> dict[str, int]:
        """Also for other cases of each value, since a spreadsheet saves true as TRUE."""
        ids = {value: number for number, value in enumerate(self.values, 1)}
        return {form: number for value, number in ids.items() for form in _cases(value.lower())} | ids

    @property
    def width(self) -> int:
        return 1 if self.embedded else len(self.values)

    def encode(self, values: Array) -> Array:
        ids = np.array([self.ids.get(value, 0) for value in values], np.int64)
        return ids[:, None] if self.embedded else _one_hot(ids - 1, self.width)

    def summary(self) -> str:
        shown = [value[:20] or "empty" for value in self.values[:4]] + ["..."] * (len(self.values) > 4)
        examples = f" ({', '.join(shown)})" if shown else ""
        what = "values that recur, embedded" if self.embedded else "values"
        return f"category, {len(self.values):,} {what}{examples}"


class TextColumn(Fitted):
    kind: Literal["text"] = "text"
    name: str
    length: int
    words: tuple[str, ...]
    """In lower case, the commonest first. Their ids follow those of padding and of unknown words."""
    spellings: tuple[str, ...]
    """Mixed cases of those words that the training rows have, such as iPhone."""

    @classmethod
    def fit(cls, name: str, values: Array, length: int | None, vocabulary: int) -> Self:
        spelled, lengths, counts = Counter[str](), [], Counter[str]()
        for tokens in map(tokenize, values):
            spelled.update(tokens)
            lengths.append(len(tokens))
        for token, count in spelled.items():
            counts[token.lower()] += count
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        # Words that occur once stand in for the unknown ones, whose vector so gets trained.
        words = ([word for word in ranked if counts[word] > 1] or ranked)[: vocabulary - UNKNOWN - 1]
        usual, kept = {form for word in words for form in _cases(word)}, set(words)
        spellings = sorted(token for token in spelled if token not in usual and token.lower() in kept)
        covering = 8 * max(1, int(np.ceil(np.quantile(lengths, _SHARE_UNCUT) / 8)))
        length = length or min(covering, _LONGEST_BY_DEFAULT)
        return cls(name=name, length=length, words=tuple(words), spellings=tuple(spellings))

    @cached_property
    def ids(self) -> dict[str, int]:
        """For every spelling that is known. An exported model holds this table, and changes no case."""
        ids = {word: number for number, word in enumerate(self.words, UNKNOWN + 1)}
        usual = {form: number for word, number in reversed(ids.items()) for form in _cases(word)}
        return usual | {form: ids[form.lower()] for form in self.spellings} | ids

    @property
    def vocabulary(self) -> int:
        return UNKNOWN + 1 + len(self.words)

    @property
    def width(self) -> int:
        return self.length

    def encode(self, values: Array) -> Array:
        encoded, find = np.full((len(values), self.length), PADDING, np.float32), self.ids.get
        for row, text in enumerate(values):
            tokens = tokenize(text)[: self.length]
            encoded[row, : len(tokens)] = [find(token, UNKNOWN) for token in tokens]
        return encoded

    def summary(self) -> str:
        return f"text, {self.length} tokens from a vocabulary of {self.vocabulary:,}"


def _cases(word: str) -> tuple[str, ...]:
    return word, word.capitalize(), word.upper()


Column = Annotated[NumberColumn | DateColumn | CategoryColumn | TextColumn, Field(discriminator="kind")]
