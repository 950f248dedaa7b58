"""Reading images at other positions. Positions are for each pixel or each value, and 0 is a centre."""

from dataclasses import replace

from cltrain.data.augment.base import Augmented, WeightedTarget, leading
from cltrain.engine import Tensor, floor, full, gather, iota, maximum, minimum, where


def grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's own row and column."""
    return iota(images.shape[1]).reshape(1, -1, 1), iota(images.shape[2]).reshape(1, 1, -1)


def value_grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """As `grid`, in the images' full shape.

    The compiler stores whatever is computed and then broadcast, each time in a launch of its own.
    What starts from these is never broadcast, so any number of cheap moves is one kernel.
    """
    _, height, width, channels = images.shape
    pixel = iota(images.size).reshape(*images.shape) // channels
    return pixel // width % height, pixel % width


def pixel_weights(answer: WeightedTarget, images: Tensor) -> Tensor:
    """The answer's weight at each pixel."""
    weight = full((), 1.0) if answer.weight is None else answer.weight
    return weight.reshape(*weight.shape, *(1,) * (3 - weight.ndim)).broadcast_to(images.shape[:3])


def _inside(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    inside = (rows >= 0) & (rows < images.shape[1]) & (columns >= 0) & (columns < images.shape[2])
    return inside.broadcast_to(images.shape[: rows.ndim])


def _pixels(images: Tensor, rows: Tensor, columns: Tensor, fill: float | None = None) -> Tensor:
    """One gather, which fuses with the batch's own. Outside lies `fill`, or else the nearest edge."""
    batch, height, width = images.shape[:3]
    row, column = minimum(maximum(rows, 0), height - 1), minimum(maximum(columns, 0), width - 1)
    index = (leading(iota(batch), row) * height + row) * width + column
    if index.ndim == 4:
        index = index * images.shape[3] + iota(images.shape[3])
    taken = gather(images.reshape(-1, *images.shape[index.ndim :]), index)
    return taken if fill is None else where(leading(_inside(images, rows, columns), taken), taken, fill)


def _read(images: Tensor, rows: Tensor, columns: Tensor, fill: float | None) -> Tensor:
    """Bilinear, unless the positions are integers."""
    if rows.dtype == "int32":
        return _pixels(images, rows, columns, fill)
    top, left = floor(rows).astype("int32"), floor(columns).astype("int32")
    down, right = (rows - top)[..., None], (columns - left)[..., None]

    def along(row: Tensor) -> Tensor:
        first, second = (_pixels(images, row, left + step, fill) for step in (0, 1))
        return first * (1 - right) + second * right

    return along(top) * (1 - down) + along(top + 1) * down


def _nearest(positions: Tensor) -> Tensor:
    positions = positions[..., 0] if positions.ndim == 4 else positions
    return positions if positions.dtype == "int32" else floor(positions + 0.5).astype("int32")


def resampled(samples: Augmented, rows: Tensor, columns: Tensor, fill: float | None = None) -> Augmented:
    """The images as read at these positions, and their targets with them.

    A mask takes its nearest pixel, since a blend of two classes is neither. Where the image is `fill`,
    no class is right, so those pixels weigh nothing.
    """
    images, description = samples.inputs, samples.description

    def moved(answer: WeightedTarget) -> WeightedTarget:
        if description.target_is_input:
            return WeightedTarget(_read(answer.target, rows, columns, fill), answer.weight)
        at, weight = (_nearest(rows), _nearest(columns)), answer.weight
        if fill is not None or (weight is not None and weight.ndim > 1):
            weight = _pixels(pixel_weights(answer, images), *at, None if fill is None else 0.0)
        return WeightedTarget(_pixels(answer.target, *at), weight)

    answers = tuple(map(moved, samples.answers)) if description.positions else samples.answers
    return replace(samples, inputs=_read(images, rows, columns, fill), answers=answers)


def box(images: Tensor, top: Tensor, left: Tensor, height: Tensor | int, width: Tensor | int) -> Tensor:
    """Whether each pixel lies in its sample's rectangle."""
    rows, columns = grid(images)
    return (rows >= top) & (rows < top + height) & (columns >= left) & (columns < left + width)
