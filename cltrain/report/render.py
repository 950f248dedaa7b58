"""From sections to a page, with examples as users know them: pictures, texts or rows of their table."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image, ImageOps

from cltrain.engine.graph.dtypes import Array
from cltrain.report.charts import chart, histogram
from cltrain.report.page import macros, shortened
from cltrain.tasks import sections as s
from cltrain.tasks.class_scores import IGNORED
from cltrain.tasks.detection.drawing import draw_boxes
from cltrain.tasks.sections import Boxes, Cell, Example, Mask, Picture, class_colours, picture_scale

_MOST_TILES, _MOST_STRIPS, _MOST_ROWS, _MOST_COLUMNS, _MOST_KEYS = 24, 6, 15, 30, 30
_LONGEST_SIDE, _SIDE_WITH_BOXES, _LOSSLESS_SIDE = 160, 256, 64


@dataclass(frozen=True)
class Samples:
    """All that a page knows of some samples. With any `cells` they are shown as a table, or else as cards."""

    names: Sequence[str]
    pictures: Mapping[str, Array]  # By input: (samples, height, width), with or without channels.
    cells: Mapping[str, Sequence[str]]  # By column.


LookUp = Callable[[Array], Samples]
"""Given row numbers, so that only the samples that are shown are read."""


class Thumbnail:
    def __init__(self, part: Picture | Mask | Boxes, under: Picture | None = None):
        if isinstance(part, Boxes):
            assert under
            photo = ImageOps.contain(Image.fromarray(_pixels(under)), (_SIDE_WITH_BOXES,) * 2)
            image = Image.fromarray(draw_boxes(np.asarray(photo), part))
        else:
            image = Image.fromarray(_pixels(part) if isinstance(part, Picture) else _overlay(part, under))
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        self.coarse = max(image.size) <= _LOSSLESS_SIDE
        file, kind = io.BytesIO(), "png" if self.coarse else "jpeg"
        image.save(file, kind, quality=82)
        self.address = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _pixels(picture: Picture) -> Array:
    """Bytes of (height, width, 3). Of other channel counts than three, the first is shown."""
    values, (black, white) = np.atleast_3d(picture.values), picture.scale
    values = values if values.shape[-1] == 3 else values[..., :1].repeat(3, -1)
    shares = (values.astype(np.float64) - black) / (white - black or 1)
    return np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)


def _overlay(mask: Mask, under: Picture | None) -> Array:
    """Each class's colour over the picture in grey. Ignored pixels are black."""
    mixed = class_colours(len(mask.classes))[mask.labels]
    if under:
        grey = Image.fromarray(_pixels(under)).convert("L").resize(mask.labels.shape[::-1])
        mixed = 0.45 * np.asarray(grey)[..., None] + 0.55 * mixed
    return np.where(mask.labels[..., None] == IGNORED, 0, mixed).astype(np.uint8)


def _legend(items: Sequence[Example]) -> str:
    masks = [x for item in items for x in item.pictures.values() if not isinstance(x, Picture)]
    if not masks:
        return ""
    seen, classes = np.unique(np.concatenate([x.labels.ravel() for x in masks])), masks[0].classes
    colours = class_colours(len(classes))
    keys = [(classes[x], f"#{colours[x].tobytes().hex()}") for x in seen[seen != IGNORED][:_MOST_KEYS]]
    return macros().legend(keys, "Black pixels are ignored." * (IGNORED in seen))


def examples(items: Sequence[Example], look_up: LookUp) -> str:
    if not items:
        return ""
    rows = np.unique([row for item in items[:_MOST_TILES] for row in (item.row, *item.neighbours)])
    samples, places = look_up(rows), {row: place for place, row in enumerate(rows)}
    scales = {name: picture_scale(values) for name, values in samples.pictures.items()}
    wide = len(scales) > 1 or items[0].pictures or items[0].neighbours
    items = items[: _MOST_ROWS if samples.cells else _MOST_STRIPS if wide else _MOST_TILES]
    texts, cards, table = [*samples.cells.items()][:_MOST_COLUMNS], [], []

    def inputs(row: int) -> dict[str, Picture]:
        return {name: Picture(samples.pictures[name][places[row]], scales[name]) for name in scales}

    for item in items:
        place, given = places[item.row], inputs(item.row)
        name, under = shortened(samples.names[place]), next(iter(given.values()), None)
        panels: list[tuple[Thumbnail, Any]]
        panels = [(Thumbnail(x, under), key) for key, x in (*given.items(), *item.pictures.items())]
        if not samples.cells:
            panels += [(Thumbnail(x), y) for row, y in item.neighbours.items() for x in inputs(row).values()]
            cards.append((panels, item.facts, name))
            continue
        cells: list[tuple[str, Cell]] = [*item.facts.items()]
        for row, label in [*item.neighbours.items()][:1]:
            heading, shown = ("its input", texts[0][1]) if len(texts) == 1 else ("its name", samples.names)
            cells += [("nearest neighbour", label), (heading, shown[places[row]])]
        cells += [(key, macros().picture(image, name)) for image, key in panels]
        table.append([*cells, *((key, column[place]) for key, column in texts), ("sample", name)])
    if cards:
        return _legend(items) + macros().cards(cards)
    header = [key for key, _ in table[0]]
    return _legend(items) + macros().table(header, [[x for _, x in row] for row in table])


def render(
    title: str, subtitle: str, top: Sequence[str], sections: list[s.Section], look_up: LookUp | None = None
) -> str:
    """`top` stands above the sections. Examples need `look_up`."""
    drawn = [(section, [_drawn(part, look_up) for part in section.parts]) for section in sections]
    return macros().page(title, subtitle, top, drawn)


def _drawn(part: s.Part, look_up: LookUp | None) -> str:
    match part:
        case str():
            return part if isinstance(part, Markup) else macros().note(part)
        case s.Table():
            return macros().table(part.header, part.rows, part.folded)
        case s.ConfusionMatrix():
            return macros().matrix([*part.classes], part.counts.tolist(), part.as_shares)
        case s.Plot():
            return chart(part)
        case s.Histogram():
            return histogram(part)
        case s.Examples() if look_up:
            return examples(part.items, look_up)
    raise TypeError(f"expected a part from cltrain.tasks.sections, found {type(part).__name__}.")
