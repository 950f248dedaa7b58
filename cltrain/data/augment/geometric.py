"""Augmentations that move pixels. Masks, and an autoencoder's target, move with them."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt

from cltrain.data.augment.base import AreaRange, Augmentation, Augmented, Draws, Probability, Range
from cltrain.data.augment.sampling import grid, resampled, value_grid
from cltrain.data.description import DataDescription
from cltrain.engine import Tensor, cos, exp, log, maximum, minimum, sin, sqrt, where
from cltrain.engine.graph.dtypes import Array


class Geometric(Augmentation, abstract=True):
    moves_pixels = True


class RandomFlip(Geometric):
    """Mirrors an image, with the chance `p`, by default 0.5."""

    known_as = ("flip", "hflip", "horizontal_flip", "random_horizontal_flip", "random_vertical_flip")

    mode: Literal["horizontal", "vertical", "horizontal_and_vertical"] = "horizontal"
    """`horizontal` swaps left and right. With both, each is decided on its own."""
    p: Probability = 0.5

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        def flipped(positions: Tensor, length: int, way: str) -> Tensor:
            if way not in self.mode:
                return positions
            return where((draws.uniform(way) < draws.chance)[..., None], length - 1 - positions, positions)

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
        return self

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        def shifted(positions: Tensor, length: int, name: str) -> Tensor:
            shift = draws.if_chosen(draws.below(name, 2 * self.padding + 1) - self.padding, 0)
            last, moved = length - 1, positions + shift[..., None]
            return last - abs(last - abs(moved)) if self.fill == "reflect" else moved

        (rows, columns), (height, width) = value_grid(samples.inputs), samples.inputs.shape[1:3]
        fill = None if isinstance(self.fill, str) else self.fill
        return resampled(samples, shifted(rows, height, "top"), shifted(columns, width, "left"), fill)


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
        fill = None if isinstance(self.fill, str) else self.fill
        return resampled(samples, y + middle_row, x + middle_column, fill)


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
