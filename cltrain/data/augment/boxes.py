"""How boxes follow their images. Positions are shares of the image's width and height."""

from collections.abc import Sequence

from cltrain.engine import Tensor, concat, maximum, minimum, where
from cltrain.nn.boxes import CLASS, IGNORED, STATE, area, corners

_LEAST_VISIBLE = 0.25
"""An object of which less is left may be past recognising, so it is ignored."""


def follow(boxes: Tensor, rows: Tensor, columns: Tensor, height: int, width: int) -> Tensor:
    """Where the boxes lie in images that are read at these positions, which must be an affine map.

    Three pixels give that map, so no augmentation needs to state its inverse.
    """

    def terms(positions: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
        """The position that the first pixel is read at, and its change across and down the image."""
        positions = positions[..., 0] if positions.ndim == 4 else positions
        first, across, down = (
            (positions[:, y, x, None] + 0.5) / length for y, x in ((0, 0), (0, -1), (-1, 0))
        )
        return first, (across - first) * (width / (width - 1)), (down - first) * (height / (height - 1))

    (x0, a, b), (y0, c, d) = terms(columns, width), terms(rows, height)
    (left, top, right, bottom), scale = corners(boxes), 1 / (a * d - b * c)
    x, y, reach_x, reach_y = (
        (left + right) / 2 - x0,
        (top + bottom) / 2 - y0,
        (right - left) / 2,
        (bottom - top) / 2,
    )
    middles = (d * x - b * y) * scale + 0.5 / width, (a * y - c * x) * scale + 0.5 / height
    reaches = [(abs(p) * reach_x + abs(q) * reach_y) * abs(scale) for p, q in ((d, b), (c, a))]
    moved = [middle + way * reach for way in (-1, 1) for middle, reach in zip(middles, reaches, strict=True)]
    return cropped(boxes, moved)


def cropped(boxes: Tensor, moved: Sequence[Tensor]) -> Tensor:
    """The boxes at their new corners, cut to the image. Those that have left it become padding."""
    visible = [minimum(maximum(side, 0.0), 1.0) for side in moved]
    state = where(
        area(*visible) < area(*moved) * _LEAST_VISIBLE, IGNORED * abs(boxes[..., STATE]), boxes[..., STATE]
    )
    values = [*visible, state, boxes[..., CLASS]]
    is_left = (area(*visible) > 0) & (abs(boxes[..., STATE]) > 0)
    return concat([where(is_left, each, 0.0)[..., None] for each in values], -1)
