"""A model's outputs as rows that people read."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.distances import squared_distance_rows
from cltrain.tasks.base import Probability, Task


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: Iterator[tuple[Any, ...]]

    def csv(self, with_header: bool) -> str:
        text = io.StringIO()
        rows = chain([self.header] * with_header, self.rows)
        csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
        return text.getvalue()


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a text as a formula. Numbers need none."""
    if not isinstance(value, str):
        return f"{value:.6f}" if isinstance(value, Probability) else value
    is_formula = value.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"[+-][\d.]+", value)
    return f"'{value}" if is_formula else value


def tabulate(tasks: Mapping[str, Task], names: Sequence[str], outputs: Arrays) -> Table:
    """A row for each sample. Of several outputs, each names its columns: `sold`, `sold_probability`."""
    header, columns = ["input"], [names]
    for output, task in tasks.items():
        own = task.columns(outputs[output])
        for name, values in own.items():
            is_main = name == "prediction" or len(own) == 1
            header.append(name if len(tasks) == 1 else output if is_main else f"{output}_{name}")
            columns.append(values)
    return Table(tuple(header), zip(*columns, strict=True))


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
