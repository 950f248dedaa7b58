"""The splits that a table's author made: in a column of their own, or by the folders of its photos."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cltrain.data.images.files import ImageFile
from cltrain.data.images.layouts import by_split, split_named
from cltrain.data.tables.cells import Cells
from cltrain.engine.graph.dtypes import Array


def split_column(cells: Cells, names: Iterable[str]) -> str | None:
    """The first of these in which each cell names a split, and some but not all name the training one."""
    for name in names:
        if split_named(cells.packed[cells.names.index(name)][:10])[0]:  # Spares unpacking the others.
            splits, rests = zip(*map(split_named, set(cells.column(name))), strict=True)
            if all(splits) and not any(rests) and {"train"} < set(splits):
                return name
    return None


def rows_by_name(column: Sequence[str], rows: Array) -> dict[str, Array]:
    """For each split, the places in `rows` of the cells that name it."""
    named = {cell: split_named(cell)[0] for cell in set(column)}
    return _places([named[column[row]] for row in rows])


def rows_by_folder(paths: Sequence[str]) -> dict[str, Array]:
    """For each split, the places of its photos. A row without one trains."""
    photos = {path: Path(path).parent.parts for path in paths if path}
    shared = len(os.path.commonprefix([*photos.values()]))  # noqa: RUF071
    parts = by_split([ImageFile(path, folders[shared:], path) for path, folders in photos.items()])
    named = {file.path: name for name, part in parts.items() for file in part} | {"": "train"}
    return _places([*map(named.get, paths)])


def _places(splits: Sequence[str | None]) -> dict[str, Array]:
    places = {name: np.flatnonzero(np.array(splits) == name) for name in ("train", "validation", "test")}
    return {name: each for name, each in places.items() if len(each)}
