"""A model's outputs as rows that people read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cltrain.data.arrays import Chunk
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.nn.building.tree import OUTPUT
from cltrain.nn.distances import squared_distance_rows
from cltrain.tasks.base import Task


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: Iterator[tuple[Any, ...]]


def tabulate(
    tasks: Mapping[str, Task], chunk: Chunk[Arrays], outputs: Arrays, keep: Sequence[str], probabilities: bool
) -> Table:
    """A row for each sample. Of several outputs, each names its columns: `sold`, `sold_probability`.

    Where names collide, a target keeps its own, ours get `cltrain_`, and a kept column gets `_given`.
    """
    for output, task in tasks.items():
        if whole := task.table(chunk, outputs[output]):
            if others := [name for name in keep if not (chunk.cells and chunk.cells.find(name))]:
                raise InputError(f"the rows are new {task.lists}, which have no '{others[0]}' to keep.")
            return Table(tuple(whole), zip(*whole.values(), strict=True))
    targets = {*tasks, *(name for task in tasks.values() for name in task.target.columns)} - {OUTPUT}
    columns: dict[str, Sequence[Any]] = {}

    def add(name: str, values: Sequence[Any], is_target: bool = False) -> None:
        while name in columns or (name in targets and not is_target):
            name = f"cltrain_{name}"
        columns[name] = values

    add("input", chunk.names)
    for output, task in tasks.items():
        own = task.columns(outputs[output])
        for name, values in own.items():
            if len(tasks) > 1:
                name = output if name == "prediction" or len(own) == 1 else f"{output}_{name}"
            add(name, values, name in (output, *task.target.columns))
    for output, task in tasks.items() if probabilities else ():
        for name, values in task.probability_columns(outputs[output]).items():
            add(f"{output}_{name}" if len(tasks) > 1 else name, values)
    for name in keep:
        if chunk.cells is None:
            raise InputError(
                f"--keep copies a table's column, and {chunk.names[0]} is no row of one. Leave it out."
            )
        values, name = chunk.cells.column(name), chunk.cells.name_of(name)
        while name in columns or name in ("note", "cltrain_note"):
            name += "_given"
        columns[name] = values
    if chunk.notes is not None:
        add("note", chunk.notes)
    return Table(tuple(columns), zip(*columns.values(), strict=True))


def neighbours(
    names: Sequence[str], queries: Array, others: Sequence[str], gallery: Array, top: int
) -> Table:
    """`top` rows for each query, the nearest first."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for part, squares in squared_distance_rows(queries, gallery):
            for name, row in zip(names[part], squares, strict=True):
                near = np.flatnonzero(row <= np.partition(row, top - 1)[top - 1])
                near = near[np.argsort(row[near], kind="stable")[:top]]
                for rank, (index, distance) in enumerate(
                    zip(near.tolist(), np.sqrt(row[near]), strict=True), 1
                ):
                    yield name, rank, others[index], round(float(distance), 6)

    return Table(("input", "rank", "neighbour", "distance"), rows())
