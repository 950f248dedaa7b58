"""Columns that would teach a model nothing, or let it cheat."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from cltrain.data.description import Target
from cltrain.data.tables.structure import Likeness, is_id_name, ranks, repeated_code
from cltrain.engine.graph.dtypes import Array

_FEWEST_ROWS, _MOST_ROWS = 10, 50_000
_CERTAIN = 0.995


class Finding(NamedTuple):
    column: str
    reason: str
    """Follows the column's name in a sentence."""
    remedy: Literal["ignore", "category"] | None = "ignore"
    """What `init` does with the column."""


def audit_columns(
    values: Mapping[str, Array], types: Mapping[str, str], description: Target, targets: Array
) -> Iterator[Finding]:
    rows = np.random.default_rng(0).permutation(len(targets))[:_MOST_ROWS]
    likeness = Likeness(description, targets)
    for name, column in values.items():
        sample, kind = column[rows], types[name]
        present = sample[sample != ""] if kind == "category" else sample[~np.isnan(sample)]
        distinct = len(set(present.tolist()))
        is_unique = distinct > max(0.95 * len(present), _FEWEST_ROWS - 1)
        if not distinct:
            yield Finding(name, "is empty")
        elif len(rows) < _FEWEST_ROWS:
            continue
        elif kind == "category" and is_unique:
            is_text = np.mean([cell.count(" ") for cell in present]) >= 3
            what = "a name, or free text that needs the type text" if is_text else "an id"
            yield Finding(name, f"differs in nearly every row, and looks like {what}")
        elif kind == "number" and is_unique and _is_numeric_id(name, column[~np.isnan(column)]):
            yield Finding(name, "differs in nearly every row, and looks like an id")
        elif kind != "date" and _copies(sample, kind, description, targets[rows]):
            yield Finding(name, "copies the target, so scores would be too good to be true")
        elif (code := repeated_code(name, values, types, likeness)) == "group":
            yield Finding(name, "looks like an id that several rows share, which new rows will not have")
        elif code and kind == "number":
            yield Finding(name, "holds codes, whose size means nothing", "category")
        elif kind == "number" and _separates(sample, description, targets[rows]):
            yield Finding(name, "alone tells every row's class, and may leak the target", None)


def _is_numeric_id(name: str, values: Array) -> bool:
    steps = np.diff(np.sort(values))
    counts_up = bool((steps == 1).mean() > 0.9)
    is_time = re.search("year|day|week|month|time|age|step", name, re.IGNORECASE)
    return bool((values == np.rint(values)).all() and (is_id_name(name) or (counts_up and not is_time)))


def _tells(given: Array, wanted: Array) -> bool:
    """Whether rows that agree in `given` agree in `wanted`, far more often than others do."""
    order = np.argsort(given, kind="stable")
    are_pairs = np.diff(given[order]) == 0
    if are_pairs.sum() < len(given) / 2:
        return False
    by_chance = 1 - ((np.bincount(wanted) / len(wanted)) ** 2).sum()
    return bool((np.diff(wanted[order]) != 0)[are_pairs].mean() < 4 * (1 - _CERTAIN) * by_chance)


def _copies(values: Array, kind: str, description: Target, targets: Array) -> bool:
    """Whether it is a target under other names, in other units, or put through a function such as log."""
    codes = ranks([values])
    for target in targets.reshape(len(targets), -1).T:
        if _tells(codes, wanted := ranks([target])) and _tells(wanted, codes):
            return True
        if description.task == "regression" and (kind == "number" or codes.max() < _FEWEST_ROWS):
            # A named band stands for the mean of its targets.
            x = values if kind == "number" else (np.bincount(codes, target) / np.bincount(codes))[codes]
            x, y = x[~np.isnan(x)], target[~np.isnan(x)].astype(np.float64)
            varies = len(x) >= _FEWEST_ROWS and x.std() and y.std()
            if varies and (_follows(x, y) or _follows(-x, y) or abs(np.corrcoef(x, y)[0, 1]) > 0.9999):
                return True
    return False


def _follows(x: Array, y: Array) -> bool:
    """Whether x never falls as y rises, but for rounding, a little noise or a few edited cells."""
    if len(np.unique(x)) < 3 or len(np.unique(y)) < _FEWEST_ROWS:
        return False
    order = np.lexsort((x, y))
    steps, rises = np.diff(x[order]), np.diff(y[order]) > 0
    fitting = np.count_nonzero(steps[rises] > 0)
    is_close = len(x) >= 10 * _FEWEST_ROWS and np.corrcoef(ranks([x]), ranks([y]))[0, 1] > 0.9995
    return bool(np.count_nonzero(steps) - fitting <= 0.02 * fitting or is_close)


def _separates(values: Array, description: Target, targets: Array) -> bool:
    """Whether each class has a range of the values to itself."""
    if description.task != "classification" or len(values) < 5 * _FEWEST_ROWS:
        return False
    order = np.argsort(values, kind="stable")
    are_tied = np.diff(ranks([values])[order]) == 0
    changes = np.diff(targets[order]) != 0
    return 0 < changes.sum() < len(description.classes) and not (changes & are_tied).any()
