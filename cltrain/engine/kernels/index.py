"""Integer index expressions that simplify themselves by their ranges.

An index is a constant plus multiples of atoms. Keeping that form is what lets a generator see that
a load is contiguous across vector lanes, or that two chains of views name the same element.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from cltrain.engine.graph.dtypes import Shape

LANE = "lane"


class Atom(NamedTuple):
    kind: Literal["variable", "quotient", "remainder", "within", "lookup", "capped"]
    operand: Any
    """A variable's name; for the other kinds, an Index."""
    parameter: Any
    """The divisor, the table of a lookup, or the cap."""
    low: int
    high: int
    per_lane: bool


class Index:
    __slots__ = ("_hash", "constant", "high", "low", "per_lane", "terms")

    def __init__(self, terms: Mapping[Atom, int] | None = None, constant: int = 0):
        self.terms = {atom: factor for atom, factor in (terms or {}).items() if factor}
        self.constant = constant
        self.low = constant + sum(c * (a.low if c > 0 else a.high) for a, c in self.terms.items())
        self.high = constant + sum(c * (a.high if c > 0 else a.low) for a, c in self.terms.items())
        self.per_lane = any(atom.per_lane for atom in self.terms)
        self._hash = hash((frozenset(self.terms.items()), constant))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and (self.constant, self.terms) == (other.constant, other.terms)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Index(terms, self.constant + other.constant)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return Index({atom: c * factor for atom, c in self.terms.items()}, self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole
        if factored := rest._factor(divisor):
            unit, coarse, _ = factored
            return whole + coarse // (divisor // unit)
        atom = rest._sole_atom()
        if atom and atom.kind == "quotient":
            return whole + atom.operand // (atom.parameter * divisor)
        if atom and atom.kind == "remainder" and atom.parameter % divisor == 0:
            return whole + atom.operand // divisor % (atom.parameter // divisor)
        return whole + _atom("quotient", rest, divisor, 0, rest.high // divisor)

    def __mod__(self, divisor: int) -> Index:
        _, rest = self._split(divisor)
        if rest.high < divisor:
            return rest
        if factored := rest._factor(divisor):
            unit, coarse, fine = factored
            return coarse % (divisor // unit) * unit + fine
        atom = rest._sole_atom()
        if atom and atom.kind == "remainder" and atom.parameter % divisor == 0:
            return atom.operand % divisor
        return _atom("remainder", rest, divisor, 0, divisor - 1)

    def _split(self, unit: int) -> tuple[Index, Index]:
        """(whole, rest) with self = whole * unit + rest, where rest starts in [0, unit)."""
        rest = Index({a: c for a, c in self.terms.items() if c % unit}, self.constant)
        carry = rest.low // unit
        whole = Index({a: c // unit for a, c in self.terms.items() if not c % unit}, carry)
        return whole, rest - carry * unit

    def _factor(self, divisor: int) -> tuple[int, Index, Index] | None:
        """(unit, coarse, fine) with self = coarse * unit + fine, fine below unit, and unit | divisor."""
        for unit in sorted({math.gcd(c, divisor) for c in self.terms.values()} - {1}, reverse=True):
            coarse, fine = self._split(unit)
            if fine.high < unit:
                return unit, coarse, fine
        return None

    def _sole_atom(self) -> Atom | None:
        return next(iter(self.terms)) if not self.constant and list(self.terms.values()) == [1] else None

    def first_lane(self) -> Index | None:
        """The index of lane 0, if the lanes are consecutive."""
        by_lane = [(atom, factor) for atom, factor in self.terms.items() if atom.per_lane]
        if len(by_lane) == 1 and by_lane[0][0].operand == LANE and by_lane[0][1] == 1:
            return self - Index(dict(by_lane))
        return None

    def variables(self) -> set[str]:
        names = ({a.operand} if a.kind == "variable" else a.operand.variables() for a in self.terms)
        return set().union(*names)

    def is_multiple_of(self, n: int) -> bool:
        return not any(factor % n for factor in (self.constant, *self.terms.values()))

    def unguarded(self) -> Index:
        """The same value without the promises of `within`, whose terms may then cancel or join."""
        parts = (
            a.operand.unguarded() * c if a.kind == "within" else Index({a: c}) for a, c in self.terms.items()
        )
        return _rejoin(sum(parts, Index(constant=self.constant)))


ZERO = Index()


class Bound(NamedTuple):
    """The condition 0 <= index < length."""

    value: Index
    length: int


Mask = tuple[Bound, ...]


def _atom(kind: Any, operand: Index, parameter: Any, low: int, high: int) -> Index:
    if low == high:
        return Index(constant=low)
    return Index({Atom(kind, operand, parameter, low, high, operand.per_lane): 1})


def variable(name: str, length: int, per_lane: bool = False) -> Index:
    """A C variable that runs over 0 .. length - 1."""
    return Index({Atom("variable", name, None, 0, length - 1, per_lane): 1}) if length > 1 else ZERO


def lanes(first: Index, width: int) -> Index:
    """The elements of vector number `first`."""
    return first * width + variable(LANE, width, per_lane=True)


def row_lanes(vector: Index, length: int, width: int) -> Index:
    """As `lanes`, in rows of this length. Where vectors do not fill a row, its last two overlap."""
    if length % width == 0:
        return lanes(vector, width)
    count, last = length // width + 1, length - width
    return (
        vector // count * length + _atom("capped", vector % count * width, last, 0, last) + lanes(ZERO, width)
    )


def lookup(table: Sequence[int], position: Index) -> Index:
    return _atom("lookup", position, tuple(table), min(table), max(table))


def within(index: Index, length: int, bounds: list[Bound]) -> Index:
    """The index, taken to be below `length`. If it may not be, the condition is added to `bounds`."""
    if index.low >= 0 and index.high < length:
        return index
    if (start := index.first_lane()) is not None:
        width = (index - start).high + 1
        if start.is_multiple_of(width) and length % width == 0:  # All lanes are in, or all out.
            return lanes(within(start // width, length // width, bounds), width)
    bounds.append(Bound(index, length))
    return _atom("within", index, None, 0, length - 1)


def every(step: int, offset: Index, length: int, bounds: list[Bound]) -> Index:
    """Which of `length` points, `step` apart, lies at `offset`."""
    within(offset % step, 1, bounds)
    return within(offset // step, length, bounds)


def unravel(index: Index, shape: Shape) -> list[Index]:
    """Row-major coordinates."""
    coordinates, stride, total = [], 1, math.prod(shape)
    for length in reversed(shape):
        above = index // stride if length > 1 else ZERO
        stride *= length
        coordinates.append(above if stride == total else above % length)
    return coordinates[::-1]


def ravel(coordinates: Iterable[Index], shape: Shape) -> Index:
    flat = ZERO
    for coordinate, length in zip(coordinates, shape, strict=True):
        flat = flat * length + coordinate
    return _rejoin(flat)


def _rejoin(index: Index) -> Index:
    """Puts x // n * n + x % n together again."""
    for atom, factor in index.terms.items():
        if atom.kind != "remainder":
            continue
        above = atom.operand // atom.parameter * (factor * atom.parameter)
        if above.terms and all(index.terms.get(a) == c for a, c in above.terms.items()):
            return _rejoin(index - above - Index({atom: factor}) + atom.operand * factor)
    return index
