"""A table's target columns as classes, labels or numbers."""

import functools
import logging
import re
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from cltrain.data.description import Reading, Target
from cltrain.data.samples import Arrays
from cltrain.data.tables import numbers
from cltrain.data.tables.cells import GAPS, Cells, fold_name, usual_spellings
from cltrain.data.tables.values import ValueReader, infer_type
from cltrain.data.targets.arrays import FEW_CLASSES, UnfitTargets, look_like_classes
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
_SEPARATORS = ("[;|]", ",", r"(?<=\w) ?[/+&] ?(?=\w)", " ")
_NO_CLASS = ("", "?", "#N/A")
_SWITCHES = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), 1.0)
_SWITCHES |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n"), 0.0)


class TableTargets(NamedTuple):
    rows: Array
    """The rows that have a target."""
    facts: dict[str, Any]
    """Fields of a Target."""
    values: Array
    """For those rows."""


def table_targets(
    cells: Cells,
    names: Sequence[str],
    reader: ValueReader,
    task: Reading | None = None,
    types: Mapping[str, str] | None = None,
    is_alone: bool = True,
    classified: bool = False,
) -> TableTargets:
    """`types` are those that the user gave. Raises UnfitTargets if the columns cannot serve the task.

    Rows that lack the target are skipped if it `is_alone`, and otherwise left to the other targets.
    """
    found = _read_targets(cells, names, reader, task, types, classified)
    _tell_of_missing(cells, names, found.rows, is_alone)
    return found


def _read_targets(
    cells: Cells,
    names: Sequence[str],
    reader: ValueReader,
    task: Reading | None,
    types: Mapping[str, str] | None,
    classified: bool = False,
) -> TableTargets:
    names, types = [cells.name_of(name) for name in names], types or {}
    are_switches = all(_switches(cells.column(name)) is not None for name in names)
    if task == "multi_label" and len(names) == 1 and not are_switches:
        return _listed_labels(cells, names[0], None)
    if task == "multi_label" or (task is None and len(names) > 1 and are_switches):
        return _label_columns(cells, names)
    if len(names) > 1 and task == "classification":
        raise UnfitTargets(f"classification takes one target column, found {len(names)}. Use multi_label.")
    if len(names) > 1 or task == "regression":
        return _quantities(cells, names, reader)
    name = names[0]
    kind = types.get(name) or infer_type(cells, name, is_target=True)
    if kind == "date" and task is None:
        raise UnfitTargets(f"the target '{name}' holds dates. Predict a number, such as the days until then.")
    if kind != "number":
        if task is None and name not in types and _lists_labels(cells.column(name), name, classified):
            return _listed_labels(cells, name, None)
        return _classes(cells, name, cells.column(name), None, task is None and not classified)
    values = reader.read(cells, name, "number")
    if task is None and (name in types or not look_like_classes(values[~np.isnan(values)], classified)):
        return _quantities(cells, names, reader)
    return _classes(cells, name, _class_names(cells.column(name), values), values, False)


def share_a_head(cells: Cells, names: Sequence[str], reader: ValueReader) -> bool:
    """Whether the columns are of one kind: all quantities, or all labels that are there or not."""
    if len(names) == 1 or all(_switches(cells.column(name)) is not None for name in names):
        return True
    return all(
        _read_targets(cells, [name], reader, None, None).facts["task"] == "regression" for name in names
    )


def known_targets(
    cells: Cells, names: Sequence[str], reader: ValueReader, description: Target, is_alone: bool = True
) -> tuple[Array, Array]:
    """The rows of new data that have a target, and those targets in a trained model's numbering."""
    if description.task == "regression":
        found = _quantities(cells, names, reader)
    elif description.task == "multi_label" and tuple(names) == description.classes:
        found = _label_columns(cells, names)
    elif description.task == "multi_label":
        found = _listed_labels(cells, names[0], description.classes)
    else:
        column = cells.column(names[0])
        numbering = _numbering(cells, column, description.classes)
        rows = _with_target(cells, names, np.array([numbering[cell] < 0 for cell in column]))
        found = TableTargets(rows, {}, np.array([numbering[column[row]] for row in rows], np.int32))
    _tell_of_missing(cells, names, found.rows, is_alone)
    return found.rows, found.values


def join_targets(found: Mapping[str, tuple[Array, Array]]) -> tuple[Array, Arrays, Arrays]:
    """From each output's rows and values to the rows that have any target, with `targets` and `present`."""
    rows = functools.reduce(np.union1d, (own for own, _ in found.values()))
    targets, present = {}, {}
    for output, (own, values) in found.items():
        targets[output] = np.zeros((len(rows), *values.shape[1:]), values.dtype)
        targets[output][np.searchsorted(rows, own)] = values
        if len(own) < len(rows):
            present[output] = np.isin(rows, own).astype(np.float32)
    return rows, targets, present


def _with_target(cells: Cells, names: Sequence[str], lacking: Array) -> Array:
    if lacking.all():
        raise InputError(f"{cells.path}: no row has a target: the column {_either(names)} is empty.")
    return np.flatnonzero(~lacking)


def _either(names: Sequence[str]) -> str:
    return " or ".join(f"'{name}'" for name in names[:5])


def _tell_of_missing(cells: Cells, names: Sequence[str], rows: Array, are_skipped: bool) -> None:
    if len(lines := np.delete(cells.lines, rows)):
        some = f"{len(lines):,} row{'s' * (len(lines) > 1)} with no value in {_either(names)}"
        what = f"skipped {some}" if are_skipped else f"only the other targets count in {some}"
        _log.warning("%s: %s: line %s.", cells.path, what, listed([*map(str, lines)], 8))


def _quantities(cells: Cells, names: Sequence[str], reader: ValueReader) -> TableTargets:
    values = np.stack([reader.read(cells, name, "number") for name in names], axis=1)
    for column in values.T:
        column[np.isin(column, numbers.find_sentinels(column))] = np.nan
    rows = _with_target(cells, names, np.isnan(values).any(axis=1))
    facts = {"task": "regression", "columns": tuple(names), "target_shape": (len(names),)}
    return TableTargets(rows, facts, values[rows])


def _class_names(column: Sequence[str], values: Array) -> list[str]:
    """Whole numbers have one name however they are written; 1.1 and 1.10 stay as typed."""
    if (values == np.rint(values))[~np.isnan(values)].all():
        distinct, places = np.unique(values, return_inverse=True)
        names = ["" if np.isnan(value) else str(int(value)) for value in distinct.tolist()]
        return list(np.array(names, object)[places])
    return ["" if np.isnan(value) else cell for cell, value in zip(column, values, strict=True)]


def _classes(
    cells: Cells, name: str, labels: Sequence[str], values: Array | None, is_inferred: bool
) -> TableTargets:
    if spellings := usual_spellings(Counter(labels)):
        _log.info("%s: in the target '%s', '%s' counts as '%s'.", cells.path, name, *min(spellings.items()))
        labels = [sys.intern(spellings.get(label, label)) for label in labels]
    rows = _with_target(cells, [name], np.fromiter(map(_NO_CLASS.__contains__, labels), bool, len(labels)))
    ranks = dict(zip(labels, labels if values is None else map(float, values), strict=True))
    classes = sorted(ranks.keys() - _NO_CLASS, key=lambda label: (ranks[label], label))
    if len(classes) < 2:
        raise UnfitTargets(f"every target is {classes[0]}, so there is nothing to learn. Add other rows.")
    if len(classes) > FEW_CLASSES and len(classes) > (0.5 if is_inferred else 0.9) * len(rows):
        raise UnfitTargets(
            f"the target '{name}' has {len(classes):,} different values in {len(rows):,} rows, such as "
            f"'{classes[0][:40]}', which leaves too few rows for each class. Choose another "
            "column, or write plain numbers. If they are classes or lists of labels, set data.task or --task."
        )
    numbering = {label: number for number, label in enumerate(classes)}
    encoded = np.fromiter(map(numbering.get, labels, repeat(-1)), np.int32, len(labels))[rows]
    return TableTargets(rows, {"task": "classification", "classes": tuple(classes)}, encoded)


def _numbering(cells: Cells, column: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    """For each cell its class's number, or -1 for none."""
    numbering = dict.fromkeys(_NO_CLASS, -1) | {name: number for number, name in enumerate(classes)}
    others = [cell for cell in dict.fromkeys(column) if cell not in numbering]
    are_whole = all(re.fullmatch(r"0|-?[1-9]\d*", name) for name in classes)
    values = np.fmin(*numbers.readings(others))
    are_numbers = not np.isnan(np.fmin(*numbers.readings(classes))).any()
    for cell, value in zip(others, values, strict=True):
        same = [name for name in classes if fold_name(name).rstrip(".") == fold_name(cell).rstrip(".")]
        same += [name for name in classes if are_whole and int(name) == value]
        if len(same) == 1 or (are_numbers and np.isnan(value)):
            numbering[cell] = numbering[same[0]] if same else -1
        else:
            raise _unknown(cells, column.index(cell), "class", cell, classes)
    return numbering


def _unknown(cells: Cells, row: int, noun: str, name: str, known: Sequence[str]) -> InputError:
    shown = listed(known, 20)
    return InputError(
        f"{cells.place(row)}: the model has no {noun} '{name}'. It knows: {shown}. Correct or remove the row."
    )


def _switches(column: Sequence[str]) -> Array | None:
    if not all(cell in _SWITCHES or cell in GAPS for cell in map(str.lower, column)):
        return None
    values = np.fromiter((_SWITCHES.get(cell.lower(), np.nan) for cell in column), float, len(column))
    # Where labels are only ticked, an empty cell is a no.
    return values if (values == 0).any() else np.where(np.array(column) == "", 0, values)


def _label_columns(cells: Cells, names: Sequence[str]) -> TableTargets:
    columns = []
    for name in names:
        column = cells.column(name)
        if (values := _switches(column)) is None:
            row = next(row for row, cell in enumerate(column) if _switches([cell]) is None)
            raise InputError(
                f"{cells.place(row)}: expected 0 or 1, yes or no, or true or false for the label '{name}', "
                f"found '{column[row][:40]}'."
            )
        columns.append(values)
    stacked = np.stack(columns, axis=1)
    rows = _with_target(cells, names, np.isnan(stacked).any(axis=1))
    return _labels(rows, names, stacked[rows])


def _split_labels(cell: str, separator: str) -> list[str]:
    """Also from a list as Python or JSON write it."""
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", cell)
        parts = (
            [a or b for a, b in quoted]
            if quoted
            else re.split("[,;]" if separator != " " else " ", cell[1:-1])
        )
    else:
        parts = re.split(separator, cell)
    return [part.strip() for part in parts if part.strip()]


def _separator(distinct: Collection[str], known: Collection[str] = ()) -> str:
    """Labels may hold the weaker ones, as `new york` does. So the one that leaves the fewest new labels."""
    joined = "".join(distinct)
    strong = [each for each in _SEPARATORS[:2] if re.search(each, joined) and not known]
    return min(
        strong[:1] or _SEPARATORS,
        key=lambda each: len({x for cell in distinct for x in _split_labels(cell, each)} - {*known}),
    )


def _lists_labels(column: Sequence[str], name: str, classified: bool) -> bool:
    """Whether the cells combine a few labels in many ways, as `cat;dog` does and `very good` does not."""
    distinct = set(column) - {""}
    separator = _separator(distinct)
    lists = [_split_labels(cell, separator) for cell in distinct]
    labels, alone = {label for each in lists for label in each}, {each[0] for each in lists if len(each) == 1}
    if (
        all(re.fullmatch(r"""\[\s*(['"].*)?\]""", cell) for cell in distinct)
        and max(map(len, lists), default=0) > 1
    ):
        are_lists = True
    elif len(labels) >= len(distinct) or separator == _SEPARATORS[0]:
        are_lists = len(labels) < len(distinct) and max(map(len, lists)) > 1
    else:
        in_many_ways = len(distinct) >= 2 * len(labels) and not _are_phrases(lists)
        are_lists = (in_many_ways or len(alone) >= 0.9 * len(labels)) and not classified
    if are_lists and sum(len(set(each)) < len(each) for each in lists) > 0.2 * len(lists):
        raise UnfitTargets(
            f"the target '{name}' holds sequences, such as '{max(distinct, key=len)[:40]}', in which "
            "a tag may recur. To learn which tags occur, set data.task or --task to multi_label."
        )
    return are_lists


def _are_phrases(lists: Sequence[Sequence[str]]) -> bool:
    """As in `dark red` or `Paris, France`: all have one length, and each word has its own place."""
    places = {(word, place) for each in lists for place, word in enumerate(each)}
    return len(set(map(len, lists))) == 1 and len(places) == len({word for word, _ in places})


def _listed_labels(cells: Cells, name: str, known: Sequence[str] | None) -> TableTargets:
    """An empty cell is a row with none of the labels."""
    column = cells.column(name)
    separator = _separator(set(column), known or ())
    by_row = [set(_split_labels(cell, separator)) for cell in column]
    labels = known or sorted(set().union(*by_row))
    numbering = {label: number for number, label in enumerate(labels)}
    values = np.zeros((len(column), len(labels)), np.float32)
    for row, present in enumerate(by_row):
        if unknown := present - numbering.keys():
            raise _unknown(cells, row, "label", min(unknown), labels)
        values[row, [numbering[label] for label in present]] = 1
    return _labels(np.arange(len(column)), labels, values)


def _labels(rows: Array, names: Sequence[str], values: Array) -> TableTargets:
    facts = {"task": "multi_label", "classes": tuple(names), "target_shape": (len(names),)}
    return TableTargets(rows, facts, values.astype(np.float32))
