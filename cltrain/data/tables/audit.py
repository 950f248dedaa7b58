"""Columns that would teach a model nothing, or let it cheat."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cltrain.data.description import Target
from cltrain.data.tables.cells import alike_spellings
from cltrain.engine.graph.dtypes import Array

_FEWEST_ROWS, _MOST_ROWS = 10, 50_000
_CERTAIN = 0.995
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|no|nr|unnamed: 0)\.?$)|[a-z](Id|ID)$|^#$")


class Finding(NamedTuple):
    column: str
    reason: str
    """Follows the column's name in a sentence."""
    is_useless: bool = True
    """Whether `init` leaves the column out."""


def audit_columns(
    values: Mapping[str, Array], types: Mapping[str, str], description: Target, targets: Array
) -> Iterator[Finding]:
    rows = np.random.default_rng(0).permutation(len(targets))[:_MOST_ROWS]
    for name, column in values.items():
        sample, kind = column[rows], types[name]
        present = sample[sample != ""] if kind == "category" else sample[~np.isnan(sample)]
        distinct = len(set(present.tolist()))
        if not distinct:
            yield Finding(name, "is empty")
        elif len(rows) < _FEWEST_ROWS:
            continue
        elif kind == "category" and distinct > max(0.95 * len(present), _FEWEST_ROWS - 1):
            is_text = np.mean([cell.count(" ") for cell in present]) >= 3
            what = "free text, which the source 'text' reads" if is_text else "an id"
            yield Finding(name, f"differs in nearly every row, and looks like {what}")
        elif kind == "number" and distinct == len(rows) and _is_numeric_id(name, column):
            yield Finding(name, "differs in every row, and looks like an id")
        elif kind != "date" and _copies(sample, kind, description, targets[rows]):
            yield Finding(name, "copies the target, so scores would be too good to be true")
        elif kind == "number" and _separates(sample, description, targets[rows]):
            yield Finding(name, "alone tells every row's class, and may leak the target", is_useless=False)
        elif kind == "category" and (alike := alike_spellings(present.tolist())):
            yield Finding(name, f"has {alike}, which count as different values", is_useless=False)


def _is_numeric_id(name: str, values: Array) -> bool:
    steps = np.diff(np.sort(values))
    counts_up = bool((steps == 1).mean() > 0.9)
    is_time = re.search("year|day|week|month|time|age|step", name, re.IGNORECASE)
    return bool((values == np.rint(values)).all() and (_ID_NAME.search(name) or (counts_up and not is_time)))


def _codes(values: Array) -> Array:
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1].ravel()


def _tells(given: Array, wanted: Array) -> bool:
    """Whether rows that agree in `given` agree in `wanted`, far more often than others do."""
    order = np.argsort(given, kind="stable")
    are_pairs = np.diff(given[order]) == 0
    if are_pairs.sum() < len(given) / 2:
        return False
    by_chance = 1 - ((np.bincount(wanted) / len(wanted)) ** 2).sum()
    return bool((np.diff(wanted[order]) != 0)[are_pairs].mean() < 4 * (1 - _CERTAIN) * by_chance)


def _copies(values: Array, kind: str, description: Target, targets: Array) -> bool:
    """Whether it is a target under other names, or in other units."""
    codes = _codes(values)
    for target in targets.reshape(len(targets), -1).T:
        if _tells(codes, wanted := _codes(target)) and _tells(wanted, codes):
            return True
        if kind == "number" and description.task == "regression":
            known = ~np.isnan(values)
            x, y = values[known], target[known].astype(np.float64)
            if len(x) >= _FEWEST_ROWS and x.std() and y.std():
                same_order = (np.diff(y[np.lexsort((y, x))]) >= 0).all() and len(set(x)) > len(x) / 2
                if same_order or abs(np.corrcoef(x, y)[0, 1]) > 0.9999:
                    return True
    return False


def _separates(values: Array, description: Target, targets: Array) -> bool:
    """Whether each class has a range of the values to itself."""
    if description.task != "classification" or len(values) < 5 * _FEWEST_ROWS:
        return False
    order = np.argsort(values, kind="stable")
    are_tied = np.diff(_codes(values)[order]) == 0
    changes = np.diff(targets[order]) != 0
    return 0 < changes.sum() < len(description.classes) and not (changes & are_tied).any()
