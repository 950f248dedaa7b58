"""Augmentations that change values in place. Targets stay clean, an autoencoder's too."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from cltrain.data.augment.base import AreaRange, Augmentation, Augmented, Draws, Probability, Range
from cltrain.data.augment.geometric import box
from cltrain.data.description import DataDescription
from cltrain.data.rows import value_range
from cltrain.engine import Tensor, clip, equal, exp, floor, maximum, minimum, sqrt, where
from cltrain.engine.graph.dtypes import Array

Strength = Annotated[float, Field(ge=0, le=1)]


def _channels(images: Tensor) -> list[Tensor]:
    return [images[..., channel : channel + 1] for channel in range(3)]


def _grey(images: Tensor) -> Tensor:
    """ITU-R 601 luma."""
    if images.shape[-1] == 1:
        return images
    red, green, blue = _channels(images)
    return red * 0.299 + green * 0.587 + blue * 0.114


def _hue_turned(images: Tensor, turns: Tensor) -> Tensor:
    """Through HSV and back, with hue in sixths of a turn."""
    red, green, blue = _channels(images)
    value = maximum(maximum(red, green), blue)
    chroma = value - minimum(minimum(red, green), blue)
    offset = where(
        equal(value, red),
        green - blue,
        where(equal(value, green), blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    sector = offset / where(chroma > 0, chroma, 1.0) + turns * 6 + np.array([5.0, 3.0, 1.0])
    sector -= floor(sector * (1 / 6)) * 6
    return value - chroma * clip(minimum(sector, 4 - sector), 0, 1)


class ColorJitter(Augmentation):
    """Changes brightness, contrast, saturation and hue, in that order. Each factor is 1 ± its option."""

    known_as = ("colour_jitter", "random_color_jitter", "random_brightness", "random_contrast")

    brightness: Strength = 0.0
    """Multiplies the pixels."""
    contrast: Strength = 0.0
    """Multiplies their distance from the image's mean grey."""
    saturation: Strength = 0.0
    """Multiplies each pixel's distance from its own grey."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The largest shift of hue, either way, as a share of the colour circle."""
    white: PositiveFloat | None = None
    """The raw value at which results are cut off. By default 255, or 1 for floats that stay below that."""

    def fit(self, description: DataDescription, inputs: Array) -> Self:
        super().fit(description, inputs)
        channels = description.input_shape[-1]
        if not (self.brightness or self.contrast or self.saturation or self.hue):
            raise self.error("it would change nothing. Give brightness, contrast, saturation or hue.")
        for option, fitting in (("contrast", (1, 3)), ("saturation", (3,)), ("hue", (3,))):
            if getattr(self, option) and channels not in fitting:
                expected = " or ".join(map(str, fitting))
                raise self.error(
                    f"expected images of {expected} channels, found {channels}. Remove it.", option
                )
        if description.input_dtype == "uint8":
            return self.model_copy(update={"white": self.white or 255.0})
        low, high = value_range(inputs)
        white = self.white or (1.0 if high <= 1 else 255.0)
        if low < 0 or high > white:
            advice = "Save them without normalising them" if low < 0 else "Set 'white' to their largest value"
            raise self.error(f"expected pixels from 0 to {white:g}, found {low:g} to {high:g}. {advice}.")
        return self.model_copy(update={"white": white})

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        def away_from(images: Tensor, neutral: Tensor | float, name: str) -> Tensor:
            assert self.white is not None
            strength = getattr(self, name)
            factor = draws.between(name, 1 - strength, 1 + strength)[..., None]
            return clip((images - neutral) * factor + neutral, 0, self.white)

        images = samples.inputs.astype("float32")
        if self.brightness:
            images = away_from(images, 0.0, "brightness")
        if self.contrast:
            images = away_from(images, _grey(images).mean((1, 2, 3), keepdims=True), "contrast")
        if self.saturation:
            images = away_from(images, _grey(images), "saturation")
        if self.hue:
            images = _hue_turned(images, draws.between("hue", -self.hue, self.hue)[..., None])
        return replace(samples, inputs=draws.if_chosen(images, samples.inputs))


def _blanked(samples: Augmented, draws: Draws, hidden: Tensor, fill: float) -> Augmented:
    return replace(samples, inputs=where(draws.if_chosen(hidden, False)[..., None], fill, samples.inputs))


class Cutout(Augmentation):
    """Blanks a square around any pixel, so a part of it may lie outside the image."""

    size: PositiveInt = 8
    """The square's side, in pixels."""
    fill: float = 0.0
    """The raw value that it gets."""

    def fit(self, description: DataDescription, inputs: Array) -> Self:
        super().fit(description, inputs)
        if self.size > (side := max(description.input_shape[:2])):
            raise self.error(f"expected at most the image's side, {side}, found {self.size}.", "size")
        return self

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        height, width = samples.inputs.shape[1:3]
        top, left = draws.below("row", height) - self.size // 2, draws.below("column", width) - self.size // 2
        return _blanked(samples, draws, box(samples.inputs, top, left, self.size, self.size), self.fill)


class RandomErasing(Augmentation):
    """Blanks a rectangle of random size inside the image, with the chance `p`, by default 0.5."""

    known_as = ("erase", "erasing", "random_erase")
    aliases: ClassVar = {**Augmentation.aliases, "value": "fill"}

    scale: AreaRange = (0.02, 0.33)
    """The least and the greatest share of the image's area."""
    ratio: Range = (0.3, 3.3)
    """The rectangle's height over its width. A side that is too long is cut to the image's."""
    fill: float = 0.0
    """The raw value that it gets."""
    p: Probability = 0.5

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        rows, columns = samples.inputs.shape[1:3]
        side = sqrt(draws.between("scale", *self.scale) * (rows * columns))
        stretch = exp(0.5 * draws.between("ratio", math.log(self.ratio[0]), math.log(self.ratio[1])))
        height = minimum((side * stretch + 0.5).astype("int32"), rows)
        width = minimum((side / stretch + 0.5).astype("int32"), columns)
        top, left = draws.below("top", rows + 1 - height), draws.below("left", columns + 1 - width)
        return _blanked(samples, draws, box(samples.inputs, top, left, height, width), self.fill)


class GaussianNoise(Augmentation):
    """Adds normal noise to every value, of images or any other array. Bytes stay within 0 to 255."""

    needs_images = False
    known_as = ("noise", "random_noise")
    aliases: ClassVar = {**Augmentation.aliases, "stddev": "std", "sigma": "std"}

    std: PositiveFloat = 0.1
    """The standard deviation: for data stored as bytes a share of 255, and else in the data's own units."""

    def fit(self, description: DataDescription, inputs: Array) -> Self:
        if description.input_dtype == "uint8" and self.std > 1:
            message = f"for bytes it is a share of 255, so {self.std:g} would drown them."
            raise self.error(f"{message} For {self.std:g} grey levels, write {self.std / 255:.2g}.", "std")
        return super().fit(description, inputs)

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        noise = draws.normal("noise", samples.inputs.shape[1:])
        if samples.description.input_dtype == "uint8":
            noisy = clip(samples.inputs + noise * draws.constant(255 * self.std), 0, 255)
        else:
            noisy = samples.inputs + noise * draws.constant(self.std)
        return replace(samples, inputs=draws.if_chosen(noisy, samples.inputs))
