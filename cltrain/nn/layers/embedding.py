"""Learned vectors for ids, for positions and for a whole sequence."""

import math
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from cltrain.engine import Tensor, concat, gather, maximum
from cltrain.engine.graph.tensor import constant
from cltrain.errors import ShapeError
from cltrain.nn.initializers import Initializer, Uniform, glorot_uniform, zeros
from cltrain.nn.layer import Layer, Scope, expect_positions, show_shape
from cltrain.nn.layers.core import INFERRED
from cltrain.nn.layers.joins import join_positions


def expect_sequence(x: Tensor) -> None:
    if x.ndim != 3:
        advice = ". 'reshape: [-1, $channels]' makes a sequence of an image" if x.ndim > 3 else ""
        raise ShapeError(f"expected input (batch, steps, channels), found {show_shape(x.shape)}{advice}")


class Embedding(Layer):
    """A learned vector for each id. Shape: (batch, ...) -> (batch, ..., output_dim).

    The weight `embeddings` is (input_dim, output_dim).
    """

    is_pointwise = True
    hints: ClassVar = {
        "num_embeddings": "input_dim",
        "embedding_dim": "output_dim",
        "units": "output_dim",
        "padding_idx": "mask_zero",
        "input_length": INFERRED,
    }

    output_dim: PositiveInt
    """The width of the vectors."""
    input_dim: PositiveInt | None = None
    """The number of ids, which count from 0. A text column knows it; for other data it is required."""
    mask_zero: bool | None = None
    """Whether the id 0 is padding, which attention, pooling and normalisation leave out. True for text."""
    embeddings_initializer: Initializer = Uniform()
    """How the vectors start."""
    first_id: NonNegativeInt = 0
    """The id of the first vector. It is 1 for a pretrained tokenizer, whose ids make room for padding."""
    reverse: bool = False
    """Whether it takes vectors, and scores each id. With `share_weights`, that is a tied head."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        if self.reverse:
            if self.input_dim is None or x.shape[-1] != self.output_dim:
                raise ShapeError(
                    f"with 'reverse' it needs 'input_dim', and an input of {self.output_dim} channels"
                )
            table = scope.weight("embeddings", (self.input_dim, self.output_dim), self.embeddings_initializer)
            return scope.with_mask(x @ table.mT, scope.mask(x))
        vocabulary = scope.vocabulary(x)
        size = self.input_dim or vocabulary
        if size is None:
            raise ShapeError("'input_dim' is required, since the data is not text. Give the number of ids")
        masks = vocabulary is not None and not scope.in_corpus if self.mask_zero is None else self.mask_zero
        ids = scope.indices(x, size + self.first_id)
        table = scope.weight("embeddings", (size, self.output_dim), self.embeddings_initializer)
        rows = maximum(ids - self.first_id, 0) if self.first_id else ids
        return scope.with_mask(gather(table, rows), ids > 0 if masks and x.ndim > 1 else None)


class CategoryEmbedding(Layer, abstract=True):
    """Appends a learned vector for each of a table's large categories. The data adds it; no config can."""

    sizes: dict[str, int]
    """By input, how many ids it has."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        parts = [x] if x.dtype == "float32" else []  # A table may have nothing but such categories.
        for number, (name, size) in enumerate(self.sizes.items(), 1):
            width = min(32, 2 * math.ceil(size**0.25) + 2)
            table = scope.weight(f"embeddings_{number}", (size, width), Uniform())
            parts.append(gather(table, scope.output(name)))
        return concat(parts, 1)


CategoryEmbedding.type_name = "category_embedding"


class PositionEmbedding(Layer):
    """Adds a learned vector to each position of (batch, positions..., channels).

    The weight `embeddings` has the shape of one sample, or with `length` it is (length, channels).
    """

    keeps_mask = True
    known_as = ("positional_embedding", "learned_positions", "positions", "positional_encoding")
    reads = ("like",)
    hints: ClassVar = {"sequence_length": "length"}

    initializer: Initializer = glorot_uniform
    """How the vectors start."""
    length: PositiveInt | None = None
    """For a sequence, how many vectors there are. By default, one for each step."""
    start: NonNegativeInt = 0
    """With `length`, the vector of the first step."""
    like: str | None = None
    """With `length`, an earlier image whose pixels are the last steps. Their vectors are a square, which is
    resized to that image."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_positions(x)
        if self.length:
            expect_sequence(x)
            table = scope.weight("embeddings", (self.length, x.shape[2]), self.initializer)[self.start :]
            table = _for_patches(table, x, scope.output(self.like)) if self.like else table
        elif self.start or self.like:
            raise self.error("it needs 'length'. Add that, or remove it.", "like" if self.like else "start")
        else:
            table = scope.weight("embeddings", scope.full_shape or x.shape[1:], self.initializer)
        if x.shape[1] > table.shape[0]:
            raise ShapeError(f"expected at most {table.shape[0]} steps, found {x.shape[1]}")
        if (positions := scope.positions()) is not None:
            return x + gather(table, positions)
        return x + (table if table.shape == x.shape[1:] else table[: x.shape[1]])


def _for_patches(table: Tensor, x: Tensor, image: Tensor) -> Tensor:
    before = x.shape[1] - math.prod(image.shape[1:-1])
    side = math.isqrt(max(table.shape[0] - before, 0))
    if image.ndim != 4 or before < 0 or not side or before + side**2 != table.shape[0]:
        raise ShapeError(f"expected a square of vectors for the pixels of {show_shape(image.shape)}")
    if (side, side) == image.shape[1:3]:
        return table
    grid = table[before:].reshape(side, side, -1).permute(2, 0, 1) @ _bicubic(side, image.shape[2])
    grid = (grid.mT @ _bicubic(side, image.shape[1])).permute(2, 1, 0).reshape(-1, table.shape[1])
    return concat([table[:before], grid], 0) if before else grid


def _bicubic(old: int, new: int) -> Tensor:
    """PyTorch's weights for resizing one axis, as (old, new)."""
    places = (np.arange(new) + 0.5) * (old / new) - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)[:, None]
    d = abs(taps - places)
    shares = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    weights = np.zeros((old, new), np.float32)
    np.add.at(weights, (taps.clip(0, old - 1), np.arange(new)), shares)
    return constant(weights)


class ClassToken(Layer):
    """Puts a learned token first. Shape: (batch, steps, channels) -> (batch, 1 + steps, channels).

    The weight `token` is (1, 1, channels). After the encoders, `take: 0` selects it.
    """

    known_as = ("cls_token",)

    initializer: Initializer = zeros
    """How the token starts."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_sequence(x)
        token = scope.weight("token", (1, 1, x.shape[2]), self.initializer)
        return join_positions(scope, [token.broadcast_to((x.shape[0], 1, x.shape[2])), x], 1)
