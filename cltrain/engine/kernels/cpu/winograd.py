"""Winograd's minimal filtering, which makes a quad of 2x2 pixels with fewer products than the direct sum.

Along each axis the window is cut into parts of up to three taps, which take one product more than they
have taps. Longer parts or larger quads would save more, but their factors lose digits; these are halves.
"""

import itertools
from typing import NamedTuple

from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.block import Function
from cltrain.engine.kernels.contraction import Image, describe
from cltrain.engine.kernels.expression import Expression
from cltrain.engine.kernels.index import ZERO, Bound, Index, ravel, variable, within
from cltrain.engine.kernels.target import ceil_div
from cltrain.engine.kernels.views import behind_views, index_behind_views

Factors = list[float]


class Product(NamedTuple):
    """One combination of the patch's pixels times one of the taps, and its share in the two results."""

    patch: Factors
    taps: Factors
    quad: Factors


_PARTS = {
    1: [Product([1, 0], [1], [1, 0]), Product([0, 1], [1], [0, 1])],
    2: [
        Product([1, -1, 0], [1, 0], [1, 0]),
        Product([0, 1, 0], [1, 1], [1, 1]),
        Product([0, -1, 1], [0, 1], [0, 1]),
    ],
    3: [
        Product([1, 0, -1, 0], [1, 0, 0], [1, 0]),
        Product([0, 1, 1, 0], [0.5, 0.5, 0.5], [1, 1]),
        Product([0, -1, 1, 0], [0.5, -0.5, 0.5], [1, -1]),
        Product([0, 1, 0, -1], [0, 0, 1], [0, -1]),
    ],
}


def products_along(taps: int) -> list[Product]:
    found = []
    for first in range(0, taps, 3):
        length = min(taps - first, 3)
        before, after = [0.0] * first, [0.0] * (taps - first - length)
        found += [Product(before + x.patch + after, before + x.taps + after, x.quad) for x in _PARTS[length]]
    return found


def planes_of(image: Image) -> int:
    """The products for a quad. Each is a plane: a matrix product of its own, over all quads and channels."""
    return len(products_along(image.size[0])) * len(products_along(image.size[1]))


def quad_grid(image: Image) -> tuple[int, int, int]:
    """Where a side is odd, its last quads hang over the edge."""
    return image.samples, ceil_div(image.height, 2), ceil_div(image.width, 2)


def transforms(image: Image) -> dict[str, list[list[Factors]]]:
    """By name, a matrix for each axis."""
    axes = [products_along(taps) for taps in image.size]
    found = {f"from_{name}": [[getattr(x, name) for x in axis] for axis in axes] for name in Product._fields}
    for name in ("taps", "quad"):
        found[f"to_{name}"] = [[*map(list, zip(*matrix, strict=True))] for matrix in found[f"from_{name}"]]
    return found


def patch_addresses(function: Function, node: Tensor) -> Expression:
    """Statements that set `sources` and `keep` for each pixel that the quad (`sample`, `y`, `x`) reads.

    Those are what its first pixel reads, and the last taps of the other three.
    """
    product, block = describe(node), Expression(function, 1)
    image, source = product.image, behind_views(node.inputs[0])
    assert image is not None
    (samples, *grid), shape = quad_grid(image), (image.samples, image.height, image.width)
    for n, at in enumerate(itertools.product(*(range(taps + 1) for taps in image.size))):
        bounds, position, tap = list[Bound](), [variable("sample", samples)], list[Index]()
        for name, quads, length, taps, i in zip("yx", grid, shape[1:], image.size, at, strict=True):
            further = i // taps
            position.append(within(variable(name, quads) * 2 + further, length, bounds))
            tap.append(ZERO + (taps - 1 - (i - further) if image.mirrored else i - further))
        pixel, term = ravel(position, shape), ravel(tap, image.size) * image.channels
        index = product.a(ZERO, *((term, pixel) if image.summed else (pixel, term)), bounds)
        address = block.pointer_to(source, index_behind_views(node.inputs[0], index))
        block.append(f"keep[{n}] = -(int)({block.condition(tuple(bounds))});")
        block.append(f"sources[{n}] = keep[{n}] ? {address} : {function.pointer(source)};")
    return block
