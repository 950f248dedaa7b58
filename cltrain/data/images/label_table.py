"""A table that names image files, and gives each its targets."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cltrain.data.images.files import (
    ImageFile,
    is_image_name,
    is_litter,
    plain_name,
    walk_images,
    warn_left_out,
)
from cltrain.data.images.layouts import by_split, split_named
from cltrain.data.images.own_splits import rows_by_name, split_column
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.layout import TableLayout
from cltrain.data.tables.reader import read_table
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.spec.problems import listed

_SUFFIXES = (".csv", ".tsv", ".xlsx")
_ROWS_JUDGED = 200
ROBOFLOW_CLASSES = "_classes.csv"
"""Beside images it has a column for each label, and beside masks a row for each value."""


class _Finder:
    """Finds a file by the end of its path, with or without its suffix; if need be, in any letter case."""

    def __init__(self, files: Sequence[ImageFile]):
        self._exact: dict[str, list[ImageFile]] = defaultdict(list)
        self._folded: dict[str, list[ImageFile]] = defaultdict(list)
        self._whole = {plain_name(file.relative): file for file in files}
        for file in files:
            for start in range(len(file.folders) + 1):
                for last in {file.name, file.stem}:
                    name = plain_name("/".join((*file.folders[start:], last)))
                    self._exact[name].append(file)
                    self._folded[name.casefold()].append(file)

    def __call__(self, cell: str) -> list[ImageFile]:
        parts = [part for part in re.split(r"[/\\]", cell) if part not in ("", ".")]
        name = "/".join(parts)
        if name in self._whole:
            return [self._whole[name]]
        if found := self._exact.get(name) or self._folded.get(name.casefold()):
            return found
        # The cell's path may start above the folder, but must hold all of the file's own.
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(([self._whole[each]] for each in endings if each in self._whole), [])

    def one(self, cell: str, cells: Cells, row: int) -> ImageFile | None:
        """train.csv means train/1.jpg, and not test/1.jpg."""
        if len(found := self(cell)) > 1 and (split := _split_of([cells.path.stem, cells.path.parent.name])):
            found = [file for file in found if _split_of(file.folders) == split] or found
        if len(found) > 1:
            choices = listed([file.relative for file in found])
            raise InputError(f"{cells.place(row)}: '{cell}' may be any of {choices}. Give its whole path.")
        return found[0] if found else None


def image_paths(cells: Cells, column: Sequence[str]) -> list[str]:
    """A cell is a path from the table's folder, or else the name of an image somewhere under it."""
    folder = cells.path.parent.absolute()
    paths = [cell and os.path.normpath(folder / cell.replace("\\", "/")) for cell in column]
    if lost := [row for row, path in enumerate(paths) if path and not os.path.isfile(path)]:  # noqa: PTH113
        files = list(walk_images(folder, quietly=True))
        if _split_of([cells.path.stem]) == "test":  # A missing image must not become its training namesake.
            files = [file for file in files if _split_of(file.folders) == "test"] or files
        find = _Finder(files)
        for row in lost:
            paths[row] = file.path if (file := find.one(column[row], cells, row)) else paths[row]
    return paths


@dataclass(frozen=True)
class LabelTable:
    cells: Cells
    """Only the rows that name an image."""
    files: Sequence[ImageFile]
    """One for each of those."""
    column: str

    @classmethod
    def read(
        cls,
        path: Path,
        files: Sequence[ImageFile],
        column: str | None = None,
        expected: Sequence[str] = (),
        layout: TableLayout | None = None,
        lenient: bool = False,
    ) -> "LabelTable":
        """With the tables of the same name in the other splits' folders, if it lies in the training one."""
        find, parts, rows = _Finder(files), list[Cells](), dict[ImageFile, None]()
        for each in (path, *_beside_training(path)):
            cells = read_table(each, layout, [*filter(None, [column]), *expected], lenient)
            if parts and cells.names != parts[0].names:
                raise InputError(f"{each}: expected the columns of {path}, found {listed(cells.names)}.")
            column = cells.name_of(column) if column else file_column(cells, files, expected)
            if column is None:
                raise InputError(
                    f"{path}: expected a column of file names, such as {files[0].name}, found none."
                )
            found = _rows_by_file(cells, column, find, files[0])
            parts.append(_only(cells, list(found.values())))
            rows |= dict.fromkeys(found)
        if len(rows) < sum(map(len, parts)):
            raise InputError(f"{path}: the other splits' tables name some of its images. Remove those rows.")
        # A competition's test folder has no labels, which is no fault.
        has_test = any(_split_of(file.folders) == "test" for file in rows)
        unnamed = [
            file for file in files if file not in rows and (has_test or _split_of(file.folders) != "test")
        ]
        warn_left_out([file.path for file in unnamed], f"images that have no row in {path.name}")
        assert column is not None
        return cls(Cells.joined(parts), list(rows), column)

    def targets(self, given: Sequence[str]) -> list[str]:
        """The columns' own names. None need be given where only one can be meant."""
        others = [name for name in self.cells.names if name not in (self.column, self.split)]
        if not given and len(others) != 1 and self.cells.path.name != ROBOFLOW_CLASSES:
            raise InputError(
                f"{self.cells.path}: name the column to predict, with the source's 'target' or init's "
                f"--target. Beside the file names it has: {listed(others) or 'nothing'}."
            )
        names = [self.cells.name_of(name) for name in given] or others
        if len({self.column, *names}) <= len(names):
            raise InputError(
                f"{self.cells.path}: expected each target once, and not '{self.column}', the file names."
            )
        return names

    @property
    def split(self) -> str | None:
        """The column that names each image's split."""
        return split_column(self.cells, self.cells.names)

    def splits(self, rows: Array, by_column: bool = True) -> dict[str, Array]:
        """For each split, the places in `rows` of its images."""
        if by_column and (column := self.split):
            return rows_by_name(self.cells.column(column), rows)
        places = {self.files[row].path: place for place, row in enumerate(rows.tolist())}
        parts = by_split([self.files[row] for row in rows.tolist()])
        return {name: np.array([places[file.path] for file in part]) for name, part in parts.items()}


def _split_of(names: Sequence[str]) -> str | None:
    return next(filter(None, (split_named(name)[0] for name in names)), None)


def _beside_training(table: Path) -> list[Path]:
    split, rest = split_named(table.parent.name)
    folders = sorted(table.parent.parent.glob("*/")) if split == "train" else []
    others = [each for each in folders if split_named(each.name) in (("validation", rest), ("test", rest))]
    return [each / table.name for each in others if (each / table.name).is_file()]


def _rows_by_file(cells: Cells, column: str, find: _Finder, example: ImageFile) -> dict[ImageFile, int]:
    rows: dict[ImageFile, int] = {}
    names, unmatched = cells.column(column), []
    for row, cell in enumerate(names):
        if not (file := find.one(cell, cells, row)):
            unmatched.append(f"'{cell}' on line {cells.lines[row]}")
        elif (first := rows.setdefault(file, row)) != row:
            raise InputError(
                f"{cells.place(row)}: '{cell}' is also on line {cells.lines[first]}. Give each image "
                "one row; several labels go in one cell, as in 'cat;dog'."
            )
    if not rows:
        raise InputError(
            f"{cells.path}: expected file names in the column '{column}', such as {example.name}, found "
            f"'{names[0]}'. Check the source's 'column' and 'path'."
        )
    warn_left_out(unmatched, f"rows of {cells.path} that name no image")
    return rows


def _only(cells: Cells, rows: list[int]) -> Cells:
    columns = (cells.column(name) for name in cells.names)
    packed = tuple("\0".join(column[row] for row in rows) for column in columns)
    return replace(cells, lines=cells.lines[rows], packed=packed)


def file_column(cells: Cells, files: Sequence[ImageFile], targets: Sequence[str] = ()) -> str | None:
    """The column that names the most of these files."""
    find, others = _Finder(files), set(cells.names) - {cells.find(name) for name in targets}

    def score(name: str) -> tuple[int, bool]:
        column = cells.column(name)
        judged = column[:: -(-len(column) // _ROWS_JUDGED)]
        return len({found[0] for cell in judged if (found := find(cell))}), is_image_name(column[0])

    scores = {name: score(name) for name in cells.names if name in others}
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best][0] else None


def names_images(cells: Cells, files: Sequence[ImageFile] = ()) -> bool:
    """Whether most of a column is names of images, or of these files without their suffix."""
    stems = {file.stem for file in files}
    columns = (cells.column(name)[:_ROWS_JUDGED] for name in cells.names)
    return any(
        2 * len({c for c in column if is_image_name(c) or c in stems}) > len(column) for column in columns
    )


def tables_in(folder: Path) -> list[Path]:
    """Without a competition's sample of answers, whose labels are made up."""
    tables = (each for each in folder.iterdir() if each.suffix.lower() in _SUFFIXES)
    return sorted(
        each for each in tables if not is_litter(each.name) and "submission" not in each.name.lower()
    )
