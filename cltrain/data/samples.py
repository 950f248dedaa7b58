"""Samples as named arrays, a row for each, and where they came from."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from cltrain.data.rows import choose_rows, chunks_of
from cltrain.data.tables.cells import Cells
from cltrain.data.windows import Windows
from cltrain.engine.graph.dtypes import Array

Arrays = Mapping[str, Array]
Values = TypeVar("Values")
Others = TypeVar("Others")


@dataclass(frozen=True)
class Origins:
    """Lets a report name the samples' files and quote their rows."""

    source: Cells | str
    """A table, or the names of files as one string, which takes far less memory than a list."""
    rows: Array
    """Each sample's place in it."""
    folder: str = ""
    """What the names of files follow in their paths."""

    @classmethod
    def of_files(cls, files: Sequence[Any]) -> Origins:
        start = os.path.commonprefix([x.path.removesuffix(x.relative) for x in files])  # noqa: RUF071
        folder = start[: max(start.rfind("/"), start.rfind(os.sep)) + 1]
        return cls("\0".join(x.path[len(folder) :] for x in files), np.arange(len(files)), folder or "./")

    def paths(self) -> list[str]:
        return [self.folder + name for name in self.names()] if self.folder else []

    def take(self, rows: Array) -> Origins:
        return replace(self, rows=self.rows[rows])

    def names(self) -> list[str]:
        if isinstance(self.source, Cells):
            return [f"{self.source.path.name}:{line}" for line in self.source.lines[self.rows].tolist()]
        files = self.source.split("\0")
        return [files[row] for row in self.rows]

    def cells(self, column: str) -> list[str]:
        assert isinstance(self.source, Cells)
        whole = self.source.column(column)
        return [whole[row] for row in self.rows]


@dataclass(frozen=True)
class Samples(Generic[Values]):
    """Arrays on the host, or a batch of tensors. An array may be `Rows` on the disk, so index it."""

    inputs: Mapping[str, Values]
    targets: Mapping[str, Values]
    """By output. An autoencoder's is the very array that is its input."""
    present: Mapping[str, Values] = field(default_factory=dict)
    """For the outputs whose target some samples lack: 1 where there is one, and 0 elsewhere."""
    origins: Origins | None = None

    def __len__(self: Samples[Array]) -> int:
        return len(next(iter(self.inputs.values())))

    def arrays(self) -> list[Values]:
        """Each once."""
        every = (*self.inputs.values(), *self.targets.values(), *self.present.values())
        return list({id(each): each for each in every}.values())

    def map(self, change: Callable[[Values], Others]) -> Samples[Others]:
        new = {id(each): change(each) for each in self.arrays()}
        parts = (self.inputs, self.targets, self.present)
        inputs, targets, present = ({name: new[id(x)] for name, x in part.items()} for part in parts)
        return Samples(inputs, targets, present, self.origins)

    def take(self: Samples[Array], rows: Array) -> Samples[Array]:
        taken = self.map(lambda array: choose_rows(array, rows))
        return replace(taken, origins=self.origins and self.origins.take(rows))

    def labelled(self: Samples[Array], output: str) -> Any:
        """An index of the samples that have this output's target."""
        return np.flatnonzero(self.present[output]) if output in self.present else slice(None)

    def known_targets(self: Samples[Array], output: str) -> Array:
        """Of windows, each step once, with its column's mean in place of a gap."""
        targets = self.targets[output]
        if isinstance(targets, Windows):
            steps = np.ma.masked_invalid(targets.covered())
            return np.where(steps.mask, np.ma.filled(steps.mean(0), 0), steps.data)
        return targets[self.labelled(output)] if output in self.present else targets

    def input_rows(self: Samples[Array]) -> Iterator[Array]:
        """All of each sample's inputs as one row, of bytes or of floats, a chunk of samples at a time."""
        arrays, start = [*map(_in_brief, self.inputs.values())], 0
        dtype = np.uint8 if all(each.dtype == np.uint8 for each in arrays) else np.float32
        for chunk in chunks_of(max(arrays, key=lambda each: each.size)):
            parts = [each[start : start + len(chunk)] for each in arrays] if arrays[1:] else [chunk]
            yield np.hstack([each.reshape(len(chunk), -1).astype(dtype, copy=False) for each in parts])
            start += len(chunk)

    def checksum(self: Samples[Array]) -> int:
        """Tells whether the samples have changed between two runs."""
        arrays = map(_in_brief, (*self.targets.values(), *self.present.values()))
        answers = (chunk for each in arrays for chunk in chunks_of(each))
        checksum = 0
        for chunk in chain(self.input_rows(), answers):
            checksum = zlib.crc32(np.ascontiguousarray(chunk).data, checksum)
        return checksum


def _in_brief(values: Array) -> Array:
    """Bytes that tell windows apart. Two with the same values at different times are no copies."""
    if not isinstance(values, Windows):
        return values
    return np.column_stack([values.digests(), values.starts.astype(np.uint64)]).view(np.uint8)
