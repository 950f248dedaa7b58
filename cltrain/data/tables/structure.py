"""How a table's rows belong together: in time, or by an id that recurs. A random split would part them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from cltrain.data.description import Target
from cltrain.engine.graph.dtypes import Array

_ID = r"id|uuid|guid|key|index|idx|no|nr|nbr|num|number|ref|unnamed 0|#"
_INDIVIDUAL = (
    "patient|subject|subj|participant|person|user|customer|client|member|student|employee|speaker|player|respondent"
    "|household|family|account|animal|mouse|rat|chick|session|sequence|seq|recording|trial|episode|trip|mrn"
)
_CODE = (
    "zip|zipcode|postcode|postal|plz|fips|store|shop|outlet|warehouse|branch|site|station|region|district|county"
    "|dept|sku|code"
)
_PLACE = rf"(.* )?({_CODE})( ?({_ID}))?"
_TIME = "time|timestamp|datetime|date|ts|t|period|step|day|week|year"
_CALENDAR = ("year|yr", "quarter|month|mon|mnth|week", "day", "hour|hr", "minute|min")
_MANY_ROWS, _FEWEST_GROUPS, _FEWEST_TIMES, _MOST_UNDATED = 20, 5, 20, 0.1


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_id_name(name: str) -> bool:
    words = _words(name)
    return bool(
        re.fullmatch(
            rf"({_ID})|id .*|.* (id|uuid|guid|key|index|idx|no|nr|nbr)|({_INDIVIDUAL}) ?({_ID})", words
        )
    )


def names_rows(name: str, cells: Sequence[str]) -> bool:
    """Whether a column tells which row or individual this is, and is no measurement."""
    distinct = set(cells)
    is_unique = len(distinct) > 0.95 * len(cells) and not any(
        re.fullmatch(r"-?\d*[.,]\d+", x) for x in distinct
    )
    return is_unique or is_code_name(name)


def ranks(columns: Sequence[Array]) -> Array:
    """Each row's place among the distinct rows, ordered by the first column and then by the next."""
    result = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        distinct, own = factorized(column)
        result = factorized(result * len(distinct) + own)[1] if result.any() else own
    return result


def factorized(column: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each row's place among them. NumPy would sort every string."""
    if column.dtype != object:
        return np.unique(column, return_inverse=True)
    places = {value: place for place, value in enumerate(sorted(set(column)))}
    return np.array([*places], object), np.fromiter(map(places.__getitem__, column), np.int64, len(column))


class Likeness:
    """How alike the targets of pairs of rows are: 1 if they are equal, and 0 if as alike as any two."""

    def __init__(self, target: Target, values: Array):
        self._are_numbers = target.task == "regression"
        columns = values.reshape(len(values), -1).T
        self._ranks = ranks([*(columns[:1] if self._are_numbers else columns)])
        shares = np.bincount(self._ranks) / len(values)
        self._by_chance = 2 * self._ranks.var() if self._are_numbers else 1 - (shares**2).sum()

    def __call__(self, order: Array, pairs: Array | slice = slice(None), caution: float = 2.5) -> float:
        """Of the neighbours in this order, or some `pairs` of them, less `caution` standard errors."""
        steps = np.diff(self._ranks[order])[pairs].astype(np.float64)
        if not len(steps) or not self._by_chance:
            return 0.0
        return float(
            1
            - np.mean(steps**2 if self._are_numbers else steps != 0) / self._by_chance
            - caution / len(steps) ** 0.5
        )


def is_time_name(name: str) -> bool:
    return bool(re.search(r"\b(time|timestamp|datetime|date|ts|epoch|unix)\b|. at$", _words(name)))


def is_code_name(name: str) -> bool:
    """Whether it is the name of a column of labels for places or individuals."""
    return is_id_name(name) or bool(re.fullmatch(f"{_INDIVIDUAL}|{_PLACE}", _words(name)))


def repeated_code(
    name: str, table: Mapping[str, Array], kinds: Mapping[str, str], likeness: Likeness
) -> Literal["group", "category"] | None:
    """Whether a column's values name individuals that have several rows, or stores and the like."""
    values, kind = table[name], kinds[name]
    if kind == "date" or (kind == "number" and (abs(values - np.rint(values)) > 0).any()):
        return None
    if not len(known := np.flatnonzero(values != "" if kind == "category" else ~np.isnan(values))):
        return None
    distinct, codes = factorized(values[known])
    words, rows_each = _words(name), len(known) / len(distinct)
    # Such words as number and index also name quantities.
    is_id = bool(re.fullmatch(r"(.* )?(id|uuid|guid)|id .*", words))
    is_place = bool(re.fullmatch(_PLACE, words)) and not re.search(r"\b(per|of|in|by)\b", words)
    if len(distinct) < _FEWEST_GROUPS or rows_each < 1.05:
        return "category" if (is_place or is_id) and rows_each >= _MANY_ROWS else None
    if re.fullmatch(rf"({_INDIVIDUAL})( ?({_ID}|code|name))?|id", words):
        return "group"
    if is_place:
        return "category"
    is_code = len(distinct) >= _MANY_ROWS and (_look_like_codes(distinct) or is_id_name(name))
    if not is_id and (not is_code or rows_each < 2 or re.search(rf"\b({_TIME}|hour|age)s?\b", words)):
        return None
    order = known[np.lexsort((np.random.default_rng(0).random(len(codes)), codes))]
    alike = likeness(order, within := np.diff(np.sort(codes)) == 0)
    if not is_id:
        # Unlike in a quantity, the next value tells little. Rows that do not stand together need more proof.
        next_alike = 0 if is_id_name(name) else likeness(order, ~within, caution=-1)
        are_together = np.count_nonzero(np.diff(codes)) < len(distinct)
        needed = max(next_alike, 0.1) if are_together else max(3 * next_alike, 0.5)
        if not are_together and kind == "category":  # Such as products, which new rows will have too.
            return None
        clocks = (table[each][known] for [each, *_] in _time_columns(table, kinds))
        is_evident = are_together and (is_id_name(name) or any(_restarts(clock, codes) for clock in clocks))
        if alike <= needed and not is_evident:
            return None
    return "group" if rows_each < _MANY_ROWS or (alike > 0.9 and len(distinct) >= _MANY_ROWS) else "category"


def _restarts(clock: Array, codes: Array) -> bool:
    """Whether time runs on while the code stays, and starts again with the next, as in repeated measures."""
    steps, changes = np.diff(clock), np.diff(codes) != 0
    return bool((steps[~changes] > 0).mean() > 0.9 and (steps[changes] < 0).mean() > 0.9)


def _look_like_codes(distinct: Array) -> bool:
    """Text with digits, numbers that count up from the start, or long numbers of one length."""
    if distinct.dtype == object:
        return all(re.search(r"\d", each) for each in distinct)
    counts_up = distinct[0] <= 1 and np.ptp(distinct) < 1.2 * len(distinct)
    return bool(
        counts_up or (distinct[0] >= 1000 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}"))
    )


def find_split(
    values: Mapping[str, Array], kinds: Mapping[str, str], likeness: Likeness
) -> dict[str, object]:
    """The `group` or the `time` of a validation split; empty if a random one will do."""
    groups = [name for name in values if repeated_code(name, values, kinds, likeness) == "group"]
    times = (each for each in _time_columns(values, kinds) if _is_series(each, values, kinds, likeness))
    # Of visits within patients, the coarser keeps both together.
    group, time = (
        min(groups, key=lambda name: len(set(values[name].tolist())), default=None),
        next(times, None),
    )
    if group and time:
        codes = ranks([values[group]])
        if likeness(np.argsort(codes, kind="stable"), np.diff(np.sort(codes)) == 0) < 0.1:
            group = None
    return {"group": group} if group else {"time": time} if time else {}


def _time_columns(values: Mapping[str, Array], kinds: Mapping[str, str]) -> Iterator[list[str]]:
    named = rf"(\w+ )?({'|'.join([_TIME, *_CALENDAR])})"
    whole = {
        name: _words(name)
        for name in values
        if (kinds[name] == "date" or (kinds[name] == "number" and re.fullmatch(named, _words(name))))
        and np.isnan(values[name]).mean() <= _MOST_UNDATED
    }
    yield from (
        [name] for name in whole if kinds[name] == "date" and not re.search("birth|born|dob", whole[name])
    )
    parts = [next((name for name in whole if re.fullmatch(part, whole[name])), None) for part in _CALENDAR]
    if (parts[0] or parts[1]) and len(found := [name for name in parts if name]) > 1:
        yield found
    yield from (
        [name]
        for name in whole
        if kinds[name] == "number" and re.fullmatch(rf"(\w+ )?({_TIME})", whole[name])
    )


def _is_series(
    names: list[str], values: Mapping[str, Array], kinds: Mapping[str, str], likeness: Likeness
) -> bool:
    """Dates in order are one. Shuffled dates, and numbers in order, are if neighbours have like targets."""
    rows = np.flatnonzero(~np.isnan([values[name] for name in names]).any(0))
    times, is_date = (
        ranks([values[name][rows] for name in names]),
        kinds[names[0]] == "date" or len(names) > 1,
    )
    steps = np.sign(np.diff(times))
    if times.max() + 1 < (_FEWEST_TIMES // 2 if is_date else _FEWEST_TIMES):
        return False
    in_order = abs(steps[steps != 0].mean()) > 0.7  # Also series after series.
    are_alike = max(likeness(rows[np.argsort(times, kind="stable")]), likeness(rows) * in_order) > 0.05
    return bool(in_order or are_alike) if is_date else bool(in_order and are_alike)
