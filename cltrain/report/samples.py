"""Chosen samples as users know them: pictures, texts, or rows of their table."""

from collections.abc import Mapping, Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.report.findings import Findings
from cltrain.report.markup import Content, Html, grid, shortened, table, tag
from cltrain.report.pictures import as_pixels, is_picture, picture, scale_of

_MOST_TILES, _MOST_ROWS, _MOST_COLUMNS, _MOST_VALUES, _LONGEST_TEXT = 24, 15, 30, 8, 400
_FEW = 6


def are_pictures(found: Findings) -> bool:
    return is_picture(found.description.input_shape)


def worst(found: Findings, costs: Array, among: Array | None = None) -> Array:
    """The rows of as many as are shown. A cost that is NaN is the highest."""
    order = np.argsort(-np.nan_to_num(costs.astype(np.float64), nan=np.inf), kind="stable")
    order = order if among is None else order[among[order]]
    return order[: _MOST_TILES if are_pictures(found) else _MOST_ROWS]


def worst_and_typical(found: Findings, costs: Array) -> dict[str, Array]:
    """A few rows from the top, and others from around the median, under their headings."""
    highest, start = worst(found, costs)[:_FEW], max(0, (len(costs) - _FEW) // 2)
    middle = np.setdiff1d(np.argsort(costs, kind="stable")[start : start + _FEW], highest)
    return {"The worst:": highest} | ({"Typical ones:": middle} if len(middle) else {})


def names_of(found: Findings, rows: Array) -> list[str]:
    if found.samples.origins:
        return [shortened(name) for name in found.samples.origins.take(rows).names()]
    return [f"{found.name}[{row}]" for row in found.rows[rows]]


def pixels_of(found: Findings, rows: Array) -> list[Array]:
    inputs = np.asarray(found.samples.inputs[rows])
    scale = scale_of(inputs)
    return [as_pixels(each, scale) for each in inputs]


def inputs_of(found: Findings, rows: Array) -> dict[str, Sequence[Content]]:
    """By column."""
    encoding, origins = found.description.table, found.samples.origins
    if encoding is None or origins is None:
        flat = np.asarray(found.samples.inputs[rows]).reshape(len(rows), -1)
        more = ", …" * (flat.shape[1] > _MOST_VALUES)
        return {"input": [_prose(", ".join(f"{x:.4g}" for x in row[:_MOST_VALUES]) + more) for row in flat]}
    origins = origins.take(rows)
    return {
        column.name: [*map(_prose if column.kind == "text" else shortened, origins.cells(column.name))]
        for column in encoding.columns[:_MOST_COLUMNS]
    }


def _prose(text: str) -> Html:
    return tag("span", shortened(text, _LONGEST_TEXT), class_="prose")


def listing(found: Findings, rows: Array, facts: Mapping[str, Sequence[Content]]) -> Html:
    """`facts` has a value for each row, under each heading."""
    names = names_of(found, rows)
    if not are_pictures(found):
        columns = [*facts.items(), *inputs_of(found, rows).items(), ("sample", names)]
        header = [shortened(title) for title, _ in columns]
        return table(header, zip(*(cells for _, cells in columns), strict=True), range(len(columns)))
    tiles = []
    for place, pixels in enumerate(pixels_of(found, rows)):
        lines = (tag("span", tag("span", f"{key} ", class_="soft"), facts[key][place]) for key in facts)
        caption = tag("figcaption", lines, tag("small", names[place]))
        tiles.append(tag("figure", picture(pixels, names[place]), caption, class_="card"))
    return grid(tiles, kind="tiles")
