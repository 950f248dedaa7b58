"""Columns of categories."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field

from cltrain.data.features.base import Feature, export_one_hot, one_hot
from cltrain.data.tables.cells import GAPS, TRUTH_VALUES, fold_name, usual_spellings
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import Input
from cltrain.spec.options import Fitted
from cltrain.spec.problems import listed

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

MOST_ONE_HOT = 16
_OFTEN_NEW = 0.2  # Where this share of the training rows was rare, a new value is nothing odd.
UNSEEN_EXAMPLE = "Unseen-ñ 7"


class Category(Feature):
    """One of a set of values. Up to 16 are one-hot, and each of a larger set gets a learned vector."""

    known_as = ("categorical", "string", "factor")

    values: Fitted[tuple[str, ...]] = ()
    """Their ids count from 1, and 0 is any other value."""
    embedded: Fitted[bool] = False
    spellings: Fitted[dict[str, str]] = Field(default_factory=dict)
    """For other ways in which the training rows write a value, that value."""
    rare: Fitted[float] = 0.0
    """The share of the filled training cells that had none of the values."""

    def fit(self, values: Array) -> Self:
        spellings = usual_spellings(Counter(values.tolist()))
        counts = Counter(spellings.get(value, value) for value in values)
        embedded = len(counts) > MOST_ONE_HOT
        # Values that occur once share the vector of unseen ones, which so gets trained.
        kept = sorted(value for value, count in counts.items() if count > 1 or not embedded)
        rare = (len(counts) - len(kept)) / max((values != "").sum(), 1)
        return self.model_copy(
            update={
                "values": tuple(kept),
                "embedded": embedded,
                "rare": rare,
                "spellings": {k: x for k, x in spellings.items() if x in kept},
            }
        )

    @cached_property
    def ids(self) -> dict[str, int]:
        """Also for other cases of each value, since a spreadsheet saves true as TRUE."""
        ids = {value: number for number, value in enumerate(self.values, 1)}
        ids |= {form: ids[value] for form, value in self.spellings.items()}
        if len(gaps := [value for value in self.values if not _plain_form(value)]) == 1:
            ids.setdefault("", ids[gaps[0]])  # A data frame saves NA as an empty cell.
        return {form: number for value, number in ids.items() for form in letter_cases(value.lower())} | ids

    def encode(self, values: Array) -> Array:
        ids = np.array([self.ids.get(value, 0) for value in values], np.int32)
        return ids if self.embedded else one_hot(ids - 1, len(self.values))

    def match(self, values: Array) -> Array:
        """Spreadsheets and data frames drop leading zeros, add .0, and turn NA into an empty cell."""
        forms = Counter(map(_plain_form, self.values))
        known = {form: value for value in self.values if forms[form := _plain_form(value)] == 1}
        found = {value: known.get(_plain_form(value), value) for value in set(values) - self.ids.keys()}
        return np.array([found.get(value, value) for value in values], object) if found else values

    def remarks(self, values: Array) -> dict[int, str]:
        how = "rare or unseen" if self.embedded else "unseen"
        unseen = ((row, value) for row, value in enumerate(values) if value not in self.ids)
        return {
            row: f"'{x[:40]}' is {how} in training" if x else "is empty"
            for row, x in unseen
            if self.rare < _OFTEN_NEW
        }

    def misfit(self, values: Array) -> str | None:
        given = set(values) - {""}
        if self.rare >= _OFTEN_NEW or (values != "").mean() < 0.5 or given & self.ids.keys():
            return None
        known = listed(self.values, 8)
        return f"none of its values, such as '{min(given)[:40]}', was seen in training. Those were: {known}"

    def as_input(self) -> Input:
        return Input((), "int32", categories=len(self.values) + 1) if self.embedded else Input(self.shape)

    def summary(self) -> str:
        shown = [value[:20] or "empty" for value in self.values[:4]] + ["..."] * (len(self.values) > 4)
        examples = f" ({', '.join(shown)})" if shown else ""
        what = "values that recur, embedded" if self.embedded else "values"
        return f"category, {len(self.values):,} {what}{examples}"

    @property
    def onnx_type(self) -> str:
        return "string"

    def export(self, writer: Writer, values: str) -> str:
        ids = export_lookup(writer, values, self.ids, 0)
        if self.embedded:
            return writer.cast(ids, "int32")
        return export_one_hot(writer, writer.op("Unsqueeze", ids, writer.integers([1])), 1, len(self.values))

    def examples(self, rows: int, generator: np.random.Generator) -> Array:
        return np.array(["", UNSEEN_EXAMPLE, *draw(self.ids, rows - 2, generator)], object)


def _plain_form(value: str) -> str:
    value = TRUTH_VALUES.get(value.lower(), value)
    if re.fullmatch(r"[+-]?\d{1,30}([.,]\d{1,30})?", value):
        return f"{Decimal(value.replace(',', '.')).normalize():f}"
    return "" if value.lower() in GAPS else fold_name(value).rstrip(".")


def letter_cases(word: str) -> tuple[str, ...]:
    return word, word.capitalize(), word.upper()


def draw(choices: Iterable[str], count: int, generator: np.random.Generator) -> list[str]:
    return np.resize(generator.permutation(np.array([*choices] or [""], object)), count).tolist()


def export_lookup(writer: Writer, x: str, ids: Mapping[str, int], default: int) -> str:
    ids = ids or {"": default}  # The operator needs a key.
    options = {"keys_strings": list(ids), "values_int64s": list(ids.values()), "default_int64": default}
    return writer.op("LabelEncoder", x, domain="ai.onnx.ml", **options)
