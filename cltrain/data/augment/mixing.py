"""Augmentations that mix each sample with those before it in its batch."""

import math
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from cltrain.data.augment.base import Augmentation, Augmented, Draws, Range, WeightedTarget, leading
from cltrain.data.augment.boxes import cropped
from cltrain.data.augment.geometric import box, grid, pixel_weights, read_at
from cltrain.data.description import DataDescription
from cltrain.engine import Tensor, constant, exp, floor, gather, iota, sqrt, where
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.boxes import corners

Alpha = Annotated[float, Field(ge=0.01, le=100)]
_QUANTILES = 1024


def _beta_quantiles(alpha: float) -> Array:
    """Of Beta(alpha, alpha), by integrating its lower half over a variable in which it has no pole."""
    power, edges = max(1, 1 / alpha), np.linspace(0, 1, 2**14 + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    density = middles ** (power * alpha - 1) * (1 - middles**power / 2) ** (alpha - 1)
    below = np.concatenate([[0], np.cumsum(density)]) / density.sum()
    half = np.interp(np.linspace(0, 1, _QUANTILES // 2 + 1), below, edges) ** power / 2
    return np.concatenate([half, 1 - half[-2::-1]])


def _beta(draws: Draws, alpha: float) -> Tensor:
    """From a table, since the usual samplers retry and a kernel cannot."""
    table, position = constant(draws.constant(_beta_quantiles(alpha))), draws.uniform("share") * _QUANTILES
    index = position.astype("int32")
    low, high = gather(table, index), gather(table, index + 1)
    return low + (high - low) * (position - index)


def _partners(values: Tensor) -> Tensor:
    size = values.shape[0]
    return gather(values, (iota(size) + (size - 1)) % size)


def _blend(values: Tensor, own: Tensor) -> Tensor:
    own = leading(own, values)
    return values * own + _partners(values) * (1 - own)


def _mixed_answers(samples: Augmented, own: Tensor) -> tuple[WeightedTarget, ...]:
    """Numbers are blended. Classes count side by side, each by its share, which every loss can honour."""
    mixed: list[WeightedTarget] = []
    for answer in samples.answers:
        weight, partner = answer.weight, answer.map(_partners)
        if samples.description.task == "regression":
            both = None if weight is None else weight * _partners(weight)  # A blend needs both parts.
            mixed.append(WeightedTarget(_blend(answer.target, own), both))
            continue
        for each, share in ((answer, own), (partner, 1 - own)):
            weight = share if each.weight is None else each.weight * leading(share, each.weight)
            mixed.append(WeightedTarget(each.target, weight))
    return tuple(mixed)


class Mixing(Augmentation, abstract=True):
    """Changes the targets too."""

    partners = 1

    def fit(self, description: DataDescription, inputs: Array) -> Self:
        if (description.target_kind == "boxes") != isinstance(self, Mosaic):
            advice = "cutmix" if isinstance(self, Mosaic) else "mosaic"
            raise self.error(f"it cannot mix the targets, which are {description.summary()}. Use {advice}.")
        return super().fit(description, inputs)


class Mixup(Mixing):
    """Blends two samples, of images or any other array, and their targets by the same shares."""

    needs_images = False

    alpha: Alpha = 0.2
    """Each sample's own share is drawn from Beta(alpha, alpha): the larger, the more even the blend."""

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        own = draws.if_chosen(_beta(draws, self.alpha), 1.0).reshape(-1)
        return replace(samples, inputs=_blend(samples.inputs, own), answers=_mixed_answers(samples, own))


class Cutmix(Mixing):
    """Pastes in a rectangle of another image. Targets count by their areas, and masks are pasted too."""

    moves_pixels = True

    alpha: Alpha = 1.0
    """The area that stays is drawn from Beta(alpha, alpha), before the image's edge cuts the rectangle."""

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        images = samples.inputs
        rows, columns = images.shape[1:3]
        side = draws.if_chosen(sqrt(1 - _beta(draws, self.alpha)), 0.0)
        height, width = (side * rows + 0.5).astype("int32"), (side * columns + 0.5).astype("int32")
        top, left = draws.below("row", rows) - height // 2, draws.below("column", columns) - width // 2
        pasted = box(images, top, left, height, width)

        def paste(values: Tensor) -> Tensor:
            return where(leading(pasted, values), _partners(values), values)

        def paste_answer(each: WeightedTarget) -> WeightedTarget:
            weight = None if each.weight is None else pixel_weights(each, images)
            return WeightedTarget(each.target, weight).map(paste)

        if samples.description.positions:
            answers = tuple(map(paste_answer, samples.answers))
        else:
            answers = _mixed_answers(samples, 1 - pasted.mean((1, 2)))
        return replace(samples, inputs=paste(images), answers=answers)


class Mosaic(Mixing):
    """For boxes. Joins four scaled images at a random point, as YOLOv4 does (Bochkovskiy et al., 2020)."""

    partners = 3

    scale: Range = (0.5, 1.5)
    """The least and the greatest enlargement."""
    fill: float = 0.0
    """The raw value where the images do not reach."""

    def build(self, samples: Augmented, draws: Draws) -> Augmented:
        # The sample itself lies below and right of the joint, so a joint at the origin changes nothing.
        images = samples.inputs
        batch, height, width = images.shape[:3]
        zoom = draws.if_chosen(exp(draws.between("scale", *map(math.log, self.scale))), 1.0)
        row, column = (
            draws.if_chosen(floor(draws.between(name, 0.25, 0.75) * side), 0.0)
            for name, side in (("row", height), ("column", width))
        )

        def source(positions: Tensor, joint: Tensor) -> Tensor:
            return (positions + 0.5 - joint) * (1 / zoom) + where(
                positions < joint, positions.size - 0.5, -0.5
            )

        def joined(answer: WeightedTarget) -> WeightedTarget:
            tile = iota(4).reshape(1, 4, 1)
            boxes = gather(answer.target, (iota(batch)[:, None] + (4 * batch) - iota(4)) % batch)
            starts = [column / width - tile % 2 * zoom, row / height - tile // 2 * zoom] * 2
            moved = [side * zoom + start for side, start in zip(corners(boxes), starts, strict=True)]
            return WeightedTarget(cropped(boxes, moved).reshape(batch, -1, boxes.shape[-1]), answer.weight)

        rows, columns = grid(images)
        back = (rows < row) * 2 + (columns < column)
        sources = (iota(batch).reshape(-1, 1, 1) + 4 * batch - back) % batch
        pixels = read_at(images, source(rows, row), source(columns, column), self.fill, sources)
        return replace(samples, inputs=pixels, answers=tuple(map(joined, samples.answers)))
