"""Augmentations that move pixels. Masks, boxes and an autoencoder's target move with them.

Positions are given for each pixel or for each value, and 0 is the centre of the first pixel.
"""

import math
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from cltrain.data.augment.base import (
    AreaRange,
    Augmentation,
    Augmented,
    Draws,
    Probability,
    Range,
    WeightedTarget,
    leading,
)
from cltrain.data.augment.boxes import follow
from cltrain.data.description import DataDescription
from cltrain.engine import (
    Tensor,
    cos,
    exp,
    floor,
    full,
    gather,
    iota,
    log,
    maximum,
    minimum,
    sin,
    sqrt,
    where,
)
from cltrain.engine.graph.dtypes import Array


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


def _pixels(
    images: Tensor, rows: Tensor, columns: Tensor, fill: float | None = None, sources: Tensor | None = None
) -> Tensor:
    """One gather, which fuses with the batch's own. Outside lies `fill`, or else the nearest edge.

    `sources` give the sample that each pixel is taken from, by default its own.
    """
    batch, height, width = images.shape[:3]
    row, column = minimum(maximum(rows, 0), height - 1), minimum(maximum(columns, 0), width - 1)
    index = (leading(iota(batch) if sources is None else sources, row) * height + row) * width + column
    if index.ndim == 4:
        index = index * images.shape[3] + iota(images.shape[3])
    taken = gather(images.reshape(-1, *images.shape[index.ndim :]), index)
    return taken if fill is None else where(leading(_inside(images, rows, columns), taken), taken, fill)


def read_at(
    images: Tensor, rows: Tensor, columns: Tensor, fill: float | None, sources: Tensor | None = None
) -> Tensor:
    """Bilinear, unless the positions are integers."""
    if rows.dtype == "int32":
        return _pixels(images, rows, columns, fill, sources)
    top, left = floor(rows).astype("int32"), floor(columns).astype("int32")
    down, right = (rows - top)[..., None], (columns - left)[..., None]

    def along(row: Tensor) -> Tensor:
        first, second = (_pixels(images, row, left + step, fill, sources) for step in (0, 1))
        return first * (1 - right) + second * right

    return along(top) * (1 - down) + along(top + 1) * down


def _nearest(positions: Tensor) -> Tensor:
    positions = positions[..., 0] if positions.ndim == 4 else positions
    return positions if positions.dtype == "int32" else floor(positions + 0.5).astype("int32")


def resampled(samples: Augmented, rows: Tensor, columns: Tensor, fill: float | str = "edge") -> Augmented:
    """The images as read at these positions, and their targets with them.

    A mask takes its nearest pixel, since a blend of two classes is neither. Where the image is `fill`,
    no class is right, so those pixels weigh nothing.
    """
    images, description = samples.inputs, samples.description
    value = None if isinstance(fill, str) else fill

    def moved(answer: WeightedTarget) -> WeightedTarget:
        if description.target_is_input:
            return WeightedTarget(read_at(answer.target, rows, columns, value), answer.weight)
        if description.target_kind == "boxes":
            return WeightedTarget(follow(answer.target, rows, columns, *images.shape[1:3]), answer.weight)
        at, weight = (_nearest(rows), _nearest(columns)), answer.weight
        if value is not None or (weight is not None and weight.ndim > 1):
            weight = _pixels(pixel_weights(answer, images), *at, None if value is None else 0.0)
        return WeightedTarget(_pixels(answer.target, *at), weight)

    has_places = description.positions or description.target_kind == "boxes"
    answers = tuple(map(moved, samples.answers)) if has_places else samples.answers
    return replace(samples, inputs=read_at(images, rows, columns, value), answers=answers)


def box(images: Tensor, top: Tensor, left: Tensor, height: Tensor | int, width: Tensor | int) -> Tensor:
    """Whether each pixel lies in its sample's rectangle."""
    rows, columns = grid(images)
    return (rows >= top) & (rows < top + height) & (columns >= left) & (columns < left + width)


class Geometric(Augmentation, abstract=True):
    moves_pixels = True


class RandomFlip(Geometric):
    """Mirrors an image, with the chance `p`, by default 0.5."""

    known_as = ("flip", "hflip", "horizontal_flip", "random_horizontal_flip", "random_vertical_flip")

    mode: Literal["horizontal", "vertical", "horizontal_and_vertical"] = "horizontal"
    """`horizontal` swaps left and right. With both, each is decided on its own."""
    alternate: bool = False
    """Whether a sample takes its mirror images in turn, one in each epoch. Only the first is random."""
    p: Probability = 0.5

    @model_validator(mode="after")
    def _check_chance(self) -> Self:
        if self.alternate and self.p != 0.5:
            raise ValueError("'alternate' mirrors each sample in half of the epochs. Remove it, or 'p'.")
        return self

    @property
    def follows_samples(self) -> bool:
        return self.alternate

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        ways = self.mode.split("_and_")

        def is_flipped(way: str) -> Tensor:
            if self.alternate:
                return draws.in_turn(self.mode, 2 ** len(ways)) & 2 ** ways.index(way) > 0
            return draws.uniform(way) < draws.chance

        def flipped(positions: Tensor, length: int, way: str) -> Tensor:
            if way not in ways:
                return positions
            return where(is_flipped(way)[..., None], length - 1 - positions, positions)

        (rows, columns), (height, width) = value_grid(samples.inputs), samples.inputs.shape[1:3]
        return resampled(samples, flipped(rows, height, "vertical"), flipped(columns, width, "horizontal"))


class RandomCrop(Geometric):
    """Pads an image on all sides and cuts out its first size again, which shifts it by whole pixels."""

    known_as = ("crop", "pad_crop", "padded_crop", "random_translation", "shift")
    hints: ClassVar = dict.fromkeys(
        ("size", "height", "width"), "The crop has the image's own size: give only 'padding'."
    )

    padding: PositiveInt = 4
    """The pixels added on each side, and so the largest shift."""
    fill: float | Literal["reflect", "edge"] = 0.0
    """What the padding holds: a raw value, the image's mirror image, or its outermost pixels."""

    def fit(self, description: DataDescription, inputs: Array) -> Self:
        super().fit(description, inputs)
        if self.padding >= (side := min(description.input_shape[:2])):
            message = f"expected less than the image's shorter side, {side}, found {self.padding}."
            raise self.error(f"{message} An eighth of the side is usual.", "padding")
        if self.fill == "reflect" and description.target_kind == "boxes":
            raise self.error("the mirrored objects would have no boxes. Give a number, or edge.", "fill")
        return self

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        def shifted(positions: Tensor, length: int, name: str) -> Tensor:
            shift = draws.if_chosen(draws.below(name, 2 * self.padding + 1) - self.padding, 0)
            last, moved = length - 1, positions + shift[..., None]
            return last - abs(last - abs(moved)) if self.fill == "reflect" else moved

        (rows, columns), (height, width) = value_grid(samples.inputs), samples.inputs.shape[1:3]
        return resampled(samples, shifted(rows, height, "top"), shifted(columns, width, "left"), self.fill)


class RandomResizedCrop(Geometric):
    """Cuts out a rectangle and enlarges it, bilinearly, to the image's size."""

    known_as = ("resized_crop", "random_zoom", "zoom")
    hints: ClassVar = {"size": "The result has the image's own size, which the source sets. Remove it."}

    scale: AreaRange = (0.08, 1.0)
    """The least and the greatest share of the image's area."""
    ratio: Range = (0.75, 1.33)
    """The rectangle's width over its height, relative to the image's; kept to what fits inside."""

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        area = draws.between("scale", *self.scale)
        log_ratio = draws.between("ratio", math.log(self.ratio[0]), math.log(self.ratio[1]))
        stretch = exp(0.5 * minimum(maximum(log_ratio, log(area)), -log(area)))

        def zoomed(positions: Tensor, share: Tensor, name: str) -> Tensor:
            share = draws.if_chosen(share, 1.0)
            start = draws.uniform(name) * (1 - share) * positions.size
            return (positions + 0.5) * share + (start - 0.5)

        rows, columns = grid(samples.inputs)
        height, width = sqrt(area) / stretch, sqrt(area) * stretch
        return resampled(samples, zoomed(rows, height, "top"), zoomed(columns, width, "left"))


class RandomAffine(Geometric):
    """Shears, scales and turns an image about its centre and then shifts it, in one bilinear pass."""

    known_as = ("affine", "random_shear")

    degrees: Annotated[float, Field(ge=0, le=180)] = 0.0
    """The largest turn, either way."""
    translate: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The largest shift along each axis, as a share of that side."""
    scale: Range = (1.0, 1.0)
    """The least and the greatest enlargement."""
    shear: Annotated[float, Field(ge=0, lt=90)] = 0.0
    """The largest slant of vertical lines, in degrees, either way."""
    fill: float | Literal["edge"] = 0.0
    """What lies outside the image: a raw value, or its outermost pixels."""

    def fit(self, description: DataDescription, inputs: Array) -> Self:
        if not (self.degrees or self.translate or self.shear) and self.scale == (1, 1):
            raise self.error("it would change nothing. Give degrees, translate, scale or shear.")
        return super().fit(description, inputs)

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        def within(name: str, limit: float) -> Tensor:
            return draws.if_chosen(draws.between(name, -limit, limit), 0.0)

        # From each pixel of the result back to where it came from, so the steps are undone, last first.
        rows, columns = grid(samples.inputs)
        middle_row, middle_column = (rows.size - 1) / 2, (columns.size - 1) / 2
        y, x = rows - middle_row, columns - middle_column
        if self.translate:
            y, x = y - within("down", self.translate * y.size), x - within("right", self.translate * x.size)
        if self.degrees:
            angle = within("angle", math.radians(self.degrees))
            y, x = x * sin(angle) + y * cos(angle), x * cos(angle) - y * sin(angle)
        if self.scale != (1, 1):
            shrink = draws.if_chosen(1 / draws.between("scale", *self.scale), 1.0)
            y, x = y * shrink, x * shrink
        if self.shear:
            slant = within("shear", math.radians(self.shear))
            x = x + y * (sin(slant) / cos(slant))
        return resampled(samples, y + middle_row, x + middle_column, self.fill)


class RandomRotation(Geometric):
    """Turns an image about its centre, bilinearly."""

    known_as = ("rotate", "rotation", "random_rotate")
    hints: ClassVar = {"factor": "Give 'degrees': Keras's factor times 360."}

    degrees: Annotated[float, Field(gt=0, le=180)] = 15.0
    """The largest turn, either way."""
    fill: float | Literal["edge"] = 0.0
    """What the corners hold: a raw value, or the image's outermost pixels."""

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        return RandomAffine(degrees=self.degrees, fill=self.fill).build(samples, draws)
