"""Learned vectors for ids, for positions and for a whole sequence."""

import math
from typing import ClassVar

from pydantic import PositiveInt

from cltrain.engine import Tensor, concat, gather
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

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        vocabulary = scope.vocabulary(x)
        size = self.input_dim or vocabulary
        if size is None:
            raise ShapeError("'input_dim' is required, since the data is not text. Give the number of ids")
        masks = vocabulary is not None if self.mask_zero is None else self.mask_zero
        ids = scope.indices(x, size)
        table = scope.weight("embeddings", (size, self.output_dim), self.embeddings_initializer)
        return scope.with_mask(gather(table, ids), ids > 0 if masks and x.ndim > 1 else None)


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

    The weight `embeddings` has the shape of one sample.
    """

    keeps_mask = True
    known_as = ("positional_embedding", "learned_positions", "positions", "positional_encoding")
    hints: ClassVar = {"sequence_length": INFERRED}

    initializer: Initializer = glorot_uniform
    """How the vectors start."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_positions(x)
        table = scope.weight("embeddings", scope.full_shape or x.shape[1:], self.initializer)
        return x + (table if table.shape == x.shape[1:] else table[: x.shape[1]])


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
