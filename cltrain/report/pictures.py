"""Arrays as small pictures inside the page."""

import base64
import colorsys
import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from cltrain.engine.graph.dtypes import Array
from cltrain.report.markup import Content, Html, tag
from cltrain.tasks.class_scores import IGNORED

LONGEST_SIDE, _LOSSLESS_SIDE, _SHORTEST_SIDE = 160, 64, 8
Scale = tuple[float, float]
"""The values of black and of white."""


def is_picture(shape: Sequence[int]) -> bool:
    return len(shape) == 3 or (len(shape) == 2 and min(shape) >= _SHORTEST_SIDE)


def scale_of(values: Array) -> Scale:
    finite = values[np.isfinite(values)]
    if values.dtype == np.uint8 or not finite.size:
        return 0, 255
    low, high = float(finite.min()), float(finite.max())
    return (0, 1) if low >= 0 and 0.5 < high <= 1 else (low, high)


def as_pixels(values: Array, scale: Scale) -> Array:
    """Bytes of (height, width, 3). Of other channel counts than three, the first is shown."""
    values = values[..., None] if values.ndim == 2 else values
    values = values if values.shape[-1] == 3 else values[..., :1].repeat(3, -1)
    shares = (values.astype(np.float64) - scale[0]) / (scale[1] - scale[0] or 1)
    return np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)


def class_colours(count: int) -> Array:
    """Hues a golden angle apart, so that neighbours differ whatever the count."""
    colours = [colorsys.hsv_to_rgb((0.6 + place * 0.382) % 1, 0.85, 1) for place in range(count)]
    return np.rint(np.array(colours) * 255).astype(np.uint8)


def overlay(pixels: Array, labels: Array, colours: Array) -> Array:
    """Each class's colour over the picture in grey. Ignored pixels are black."""
    grey = Image.fromarray(pixels).convert("L").resize(labels.shape[::-1])
    mixed = 0.45 * np.asarray(grey)[..., None] + 0.55 * colours[labels]
    return np.where(labels[..., None] == IGNORED, 0, mixed).astype(np.uint8)


def picture(pixels: Array, description: str) -> Html:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    small = max(image.size) <= _LOSSLESS_SIDE
    image.save(file, "png" if small else "jpeg", quality=82)
    address = f"data:image/{'png' if small else 'jpeg'};base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("img", src=address, alt=description, class_="coarse" if small else None)


def strip(panels: Iterable[tuple[Array, str, str | None]], *caption: Content) -> Html:
    """Pictures side by side, each with its label and that label's class in style.css."""
    parts = (tag("div", picture(x, label), tag("small", label, class_=kind)) for x, label, kind in panels)
    below = tag("figcaption", *caption) if caption else None
    return tag("figure", tag("div", parts, class_="strip"), below, class_="card")
