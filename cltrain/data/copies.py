"""Tells samples apart by their content, so that copies and earlier training rows stay out of validation."""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from cltrain.data.images.cache import RowCache, file_content, file_digest, stamp
from cltrain.data.rows import chunks_of, is_on_disk
from cltrain.data.samples import Samples
from cltrain.data.schema import Schema
from cltrain.data.windows import Windows
from cltrain.engine.graph.dtypes import Array
from cltrain.threads import in_parallel

_CHANCE_TWINS = 0.05  # If this share of rows would have a twin by chance, repeats are natural.
_MOST_COPIES, _MOST_COPIES_SHARE = 20, 0.02  # A commoner value is a default, such as an empty text.
_MOST_COLUMNS = 64
_AUGMENTED = re.compile(r"\.rf\.[0-9a-zA-Z]{20,32}\.\w+$")
"""Roboflow exports several augmented versions of a photo, whose names differ only in this ending."""
_COMPARED_AT_ONCE = 256
_MOST_COMPARED, _SIDE_READ, _THUMBNAIL, _NOISE = 20_000, 64, 8, 0.12


@dataclass(frozen=True)
class Digests:
    """64 bits for each raw sample. They depend neither on the order of rows and columns, nor on any place."""

    samples: Samples[Array]
    schema: Schema

    def _of_column(self, name: str) -> Array:
        if paths := self.samples.origins and self.samples.origins.paths():  # Whatever size they are read at.
            cache = RowCache((paths[0], "digests"), (1,), "<u8", "Comparing {:,} files")
            return np.array(cache.rows([*map(stamp, paths)], file_digest, paths).rows)[:, 0]
        return self._photos[name] if name in self._photos else _of_values(self.samples.inputs[name])

    @cached_property
    def _photos(self) -> dict[str, Array]:
        names = [name for name, feature in self.schema.features.items() if feature.cell_type == "path"]
        return {name: _of_values(self.samples.inputs[name], are_paths=True) for name in names}

    @cached_property
    def _inputs(self) -> Array:
        return _combined(
            map(self._of_column, names := sorted(self.samples.inputs, key=str.casefold)), len(names)
        )

    @cached_property
    def _answers(self) -> list[Array]:
        return [_of_values(each) for each in self.samples.targets.values() if each[0].size <= _MOST_COLUMNS]

    @cached_property
    def _ways(self) -> tuple[Array, Array, Array]:
        """Of the inputs; of those and the targets; and of those and how many such rows came before."""
        rows = _combined([self._inputs, *self._answers], 1 + len(self._answers))
        order, before = np.argsort(rows, kind="stable"), np.empty(len(rows), np.uint64)
        before[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        return self._inputs, rows, _combined([rows, before], 2)

    @cached_property
    def keys(self) -> Array:
        """Equal for copies. Rows that repeat only since few combinations are possible differ."""
        inputs, rows, numbered = self._ways
        answers = math.prod(map(_variety, self._answers))
        keys = np.where(_are_copies(rows, self._input_variety * answers), rows, numbered)
        return np.where(_are_copies(inputs, self._input_variety), inputs, keys)

    @property
    def repeat_by_chance(self) -> bool:
        return not _are_copies(self._inputs, self._input_variety).any()

    @cached_property
    def _input_variety(self) -> float:
        variety = 1.0
        for name, values in self.samples.inputs.items():
            # Once no twin is likely, the other columns change nothing.
            if (
                variety > len(values) / _CHANCE_TWINS
                or values[:1].size > _MOST_COLUMNS
                or (self.schema.dialect and not self.schema.features[name].joins_columns)
            ):
                return math.inf
            columns = [self._of_column(name)] if values.ndim == 1 else values[:].reshape(len(values), -1).T
            variety *= math.prod(map(_variety, columns))
        return variety

    @property
    def order(self) -> Array:
        """One for all the targets in their order. It tells the same rows after edits to their inputs.

        Masks and boxes are too large to read for that, so there the inputs must be the same.
        """
        return _digests([b"".join(each.tobytes() for each in self._answers or [self._inputs])])

    @property
    def checksum(self) -> int:
        """Of the samples in their order, with each image's file in place of its pixels."""
        inputs = [*map(id, self.samples.inputs.values())]
        targets = {name: x for name, x in self.samples.targets.items() if id(x) not in inputs}
        files = self._inputs.view(np.uint8).reshape(len(self.samples), -1)
        return replace(self.samples, inputs={"files": files}, targets=targets).checksum()

    def among(self, recorded: Array) -> Array:
        """For each sample, whether its key is among those that an earlier run recorded."""
        return np.any([np.isin(each, recorded) for each in self._ways], 0)

    def groups(self) -> Array:
        """For each sample, the first that is a copy of it or shows the same photo."""
        rows, links = np.arange(len(self.samples)), [_first_equal(self.keys)]
        for name, digests in self._photos.items():
            is_photo = _are_copies(digests, math.inf) & (self.samples.inputs[name] != "")
            links.append(np.where(is_photo, _first_equal(digests), rows))
        if paths := self.samples.origins and self.samples.origins.paths():
            originals = _of_values(np.array([_AUGMENTED.sub("", path) for path in paths], object))
            links.append(np.where(_are_copies(originals, math.inf), _first_equal(originals), rows))
        if self.samples.origins and self.samples.origins.folder and len(rows) <= _MOST_COMPARED:
            cache = RowCache(
                (self.samples.origins.folder, "alike", self.schema.describe()),
                (len(rows),),
                "<i8",
                "Looking for copies",
            )
            stamps, images = (
                _digests([self._inputs.tobytes()]).tolist(),
                next(iter(self.samples.inputs.values())),
            )
            alike = np.array(cache.rows(stamps, _first_alike, [images]).rows[0])
            links.append(np.where(_are_copies(alike, math.inf), alike, rows))
        while any((rows[link] != rows).any() for link in links):
            for link in links:
                np.minimum.at(rows, link, rows.copy())
                rows = rows[link]
        return rows


def _digests(contents: Sequence[bytes] | Iterator[bytes]) -> Array:
    return np.frombuffer(b"".join(hashlib.sha256(each).digest()[:8] for each in contents), "<u8")


def _of_values(values: Array, are_paths: bool = False) -> Array:
    if is_on_disk(values) and values.ndim == 1:
        return np.concatenate([_of_values(chunk) for chunk in chunks_of(values)])
    if isinstance(values, Windows):
        return values.digests()
    if values.dtype == object:
        distinct = {cell: number for number, cell in enumerate(dict.fromkeys(values))}
        contents = [file_content(x) if are_paths and x else x.encode(errors="replace") for x in distinct]
        return _digests(contents)[np.fromiter(map(distinct.__getitem__, values), int, len(values))]
    if (
        values.ndim == 1
    ):  # Fractions count to 7 digits, since a spreadsheet drops the last ones when it saves.
        numbers = np.nan_to_num(values[:].astype("<f8"), nan=-math.pi)
        return np.where(numbers % 1 == 0, numbers, numbers.astype(np.float32)).view("<u8")
    return _digests(row.tobytes() for chunk in chunks_of(values) for row in chunk)


def _combined(columns: Iterable[Array], count: int) -> Array:
    """Each step is SplitMix64's finaliser."""
    result: Any = np.uint64(count)
    for column in columns:
        result = column + result + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            result ^= result >> np.uint64(shift)
            result *= np.uint64(factor)
    return cast(Array, result)


def _variety(column: Array) -> float:
    """One over the chance that two rows agree in it."""
    return float(1 / ((np.unique(column, return_counts=True)[1] / len(column)) ** 2).sum())


def _are_copies(digests: Array, combinations: float) -> Array:
    """For each row, whether another with its digest would be a copy, and no coincidence."""
    _, places, counts = np.unique(digests, return_inverse=True, return_counts=True)
    is_rare = counts <= max(np.clip(len(digests) / 8, 4, _MOST_COPIES), _MOST_COPIES_SHARE * len(digests))
    return is_rare[places] & (len(counts) / combinations < _CHANCE_TWINS)


def _first_equal(keys: Array) -> Array:
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return first[places]


def _first_alike(images: Array) -> Array:
    """For each image, one that differs from it only as saving or resizing a photo again makes it."""
    step, size = -(-max(images.shape[1:3]) // _SIDE_READ), max(1, 2**21 // images[0].size)
    sides = images[:1, ::step, ::step].shape[1:3]
    starts = [np.linspace(0, side, min(_THUMBNAIL, side), endpoint=False).astype(int) for side in sides]
    areas = np.outer(*(np.diff(each, append=side) for each, side in zip(starts, sides, strict=True)))

    def thumbnails(start: int) -> Array:
        pixels = images[start : start + size][:, ::step, ::step].astype(np.float32)
        return np.add.reduceat(np.add.reduceat(pixels, starts[0], 1), starts[1], 2) / areas[..., None]

    small = np.concatenate([*in_parallel(thumbnails, range(0, len(images), size))], dtype=np.float32).reshape(
        len(images), -1
    )
    first, means, reach = np.arange(len(images)), small.mean(1), _NOISE / 3 * small.std(1)
    order = np.argsort(means)
    ends = np.searchsorted(means[order], (means + reach)[order], "right")
    ordered = (small - small.mean(0))[order]
    squares = (ordered**2).sum(1)
    for place, row in enumerate(order):
        if place % _COMPARED_AT_ONCE == 0:  # One product rules out most pairs. Its rounding is allowed for.
            start, end = place, ends[place : place + _COMPARED_AT_ONCE].max()
            block = slice(start, start + _COMPARED_AT_ONCE)
            least = (
                0.999 * (squares[block, None] + squares[start:end])
                - 2 * ordered[block] @ ordered[start:end].T
            )
        distances = least[place - start, place + 1 - start : ends[place] - start] / small.shape[1]
        near = order[place + 1 : ends[place]][(distances <= reach[row] ** 2) & (first[row] == row)]
        near = near[((small[near] - small[row]) ** 2).mean(1) <= reach[row] ** 2]
        for other in near[first[near] == near][: _MOST_COPIES + 1]:
            image = images[row].astype(np.float32)
            # Noise is spread evenly, unlike a defect or a mark on the same background.
            gap, spread = abs(image - images[other]), image.std((0, 1)).max()
            if np.sqrt((gap**2).mean()) <= _NOISE * spread and gap.max() <= 12 * _NOISE * spread:
                first[other] = row
    return first
