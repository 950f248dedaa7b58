"""Attention, and the transformer's encoder."""

import functools
import math
import operator
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from cltrain.engine import Tensor, concat, cos, full, iota, sin
from cltrain.engine.graph.attention import attention
from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import ShapeError
from cltrain.nn.initializers import Initializer, glorot_uniform, zeros
from cltrain.nn.layer import Layer, Scope, expect_positions, show_shape
from cltrain.nn.layers.activations import ActivationOption, Relu
from cltrain.nn.layers.core import (
    INFERRED,
    KERNEL_HINTS,
    Dense,
    KernelInitializer,
    Rate,
    WithBias,
    drop,
    drop_samples,
)
from cltrain.nn.layers.embedding import expect_sequence
from cltrain.nn.layers.normalization import LayerNorm

_HINTS = KERNEL_HINTS | {
    **dict.fromkeys(("heads", "nhead"), "num_heads"),
    **dict.fromkeys(("embed_dim", "d_model"), INFERRED),
    **dict.fromkeys(("is_causal", "causal"), "use_causal_mask"),
    "batch_first": "Axis 0 is always the batch: remove it.",
}


class MultiHeadAttention(WithBias):
    """Each position attends to all others but padding. The output has the input's shape.

    The kernels of `query`, `key` and `value` are (channels, heads, width of a head), and that of
    `attention_output` is (heads, value_dim, channels). The input is (batch, positions..., channels).
    """

    keeps_mask = True
    reads = ("value", "key")
    known_as = ("attention", "self_attention", "mha")
    hints: ClassVar = _HINTS | {"head_dim": "key_dim"}

    num_heads: PositiveInt
    """How many heads attend side by side."""
    key_dim: PositiveInt | None = None
    """The width of a head's queries and keys. By default, the channels divided by the heads."""
    value_dim: PositiveInt | None = None
    """The width of a head's values. By default, key_dim."""
    dropout: Rate = 0.0
    """The share of the attention weights that training zeroes."""
    output_shape: PositiveInt | None = None
    """The channels of the output. By default, the input's."""
    use_causal_mask: bool = False
    """Whether a position sees only itself and earlier ones."""
    value: str | None = None
    """The name of an earlier output to attend to. By default, the input attends to itself."""
    key: str | None = None
    """The name of an earlier output to take the keys from. By default, they come from `value`."""
    num_key_value_heads: PositiveInt | None = None
    """For grouped-query attention, how many heads the keys and values have. It must divide num_heads."""
    rotary: PositiveFloat | list[PositiveFloat] | None = None
    """For rotary positions, the base of the wavelengths, such as 10000; or half a head's frequencies."""
    use_output_bias: bool = True
    """With false, only the queries, keys and values have a bias."""
    kernel_initializer: KernelInitializer = glorot_uniform

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_positions(x)
        value = x if self.value is None else scope.output(self.value)
        key = value if self.key is None else scope.output(self.key)
        if value.ndim < 3 or key.shape[:-1] != value.shape[:-1]:
            raise ShapeError(
                "expected key and value (batch, positions..., channels) with the same positions, "
                f"found {show_shape(key.shape)} and {show_shape(value.shape)}"
            )
        key_dim = self.key_dim or _head_width(x, self.num_heads, ", or give 'key_dim'")
        value_dim = self.value_dim or key_dim
        if not self.use_causal_mask or key is not x or value is not x:
            scope.looks_ahead("Set 'use_causal_mask: true', and let it attend to its own input")
        shared = self.num_key_value_heads or self.num_heads
        if self.num_heads % shared:
            raise self.error(f"it must divide num_heads, {self.num_heads}.", "num_key_value_heads")
        sources: dict[str, tuple[Tensor, Shape]] = {
            "query": (x, (self.num_heads, key_dim)),
            "key": (key, (shared, key_dim)),
            "value": (value, (shared, value_dim)),
        }
        queries, keys, values = self._heads(scope, sources)
        if self.rotary:
            queries, keys = (_rotated(each, self.rotary, scope.positions()) for each in (queries, keys))
        if (joined := scope.attend(queries, keys, values)) is None:
            shape = (x.shape[0], self.num_heads, queries.shape[1], keys.shape[1])
            mask = self._score_mask(scope, shape, x, [key, value])
            dropout = drop(scope, full(shape, 1), self.dropout)
            keys, values = (_for_each_head(each, self.num_heads) for each in (keys, values))
            joined = attention(queries, keys, values, mask, dropout, self.use_causal_mask)
        joined = joined.reshape(*x.shape[:-1], -1)
        width = self.output_shape or x.shape[-1]
        kernel, bias = self._weights(scope, "attention_output", (self.num_heads, value_dim), (width,))
        return joined @ kernel if bias is None else joined @ kernel + bias

    def _heads(self, scope: Scope, sources: dict[str, tuple[Tensor, Shape]]) -> list[Tensor]:
        """Each (batch, positions, heads, width). Projections of one input are one matrix product."""
        weights = {
            name: self._weights(scope, name, x.shape[-1:], shape) for name, (x, shape) in sources.items()
        }
        heads = {}
        for x in dict.fromkeys(x for x, _ in sources.values()):
            kernels = {name: weights[name][0] for name in sources if sources[name][0] is x}
            biases = [bias for name in kernels if (bias := weights[name][1]) is not None]
            y, start = x @ concat(list(kernels.values()), 1), 0
            y = y + concat(biases, 0) if biases else y
            for name, kernel in kernels.items():
                part = y[..., start : (start := start + kernel.shape[1])]
                heads[name] = part.reshape(x.shape[0], -1, *sources[name][1])
        return [heads[name] for name in sources]

    def _weights(
        self, scope: Scope, name: str, inputs: Shape, outputs: Shape
    ) -> tuple[Tensor, Tensor | None]:
        """The kernel as a matrix, and the bias as a vector."""
        # Drawn as a matrix, or the heads would count as a convolution's window.
        matrix = math.prod(inputs), math.prod(outputs)
        kernel = scope.weight(
            f"{name}/kernel",
            (*inputs, *outputs),
            lambda shape, generator: self.kernel_initializer(matrix, generator).reshape(shape),
            inputs=len(inputs),
        )
        has_bias = self.use_output_bias or name != "attention_output"
        bias = self.bias(scope, outputs, f"{name}/bias") if has_bias else None
        return kernel.reshape(*matrix), None if bias is None else bias.reshape(-1)

    def _score_mask(self, scope: Scope, scores: Shape, query: Tensor, memory: list[Tensor]) -> Tensor | None:
        """Which of the scores (batch, heads, queries, keys) are not of padding; None if all."""
        batch, _, queries, keys = scores
        masks = dict.fromkeys(scope.mask(x) for x in memory)
        rules = [mask.reshape(batch, 1, 1, keys) for mask in masks if mask is not None]
        if (mask := scope.mask(query)) is not None:
            rules.append(mask.reshape(batch, 1, queries, 1))
        if (positions := scope.positions()) is not None:  # Packed documents do not see each other.
            rules.append((iota(queries) - positions)[:, None, :, None] <= iota(keys))
        return functools.reduce(operator.and_, rules) if rules else None


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    batch, steps, shared, width = x.shape
    if shared == heads:
        return x
    return (
        x[:, :, :, None]
        .broadcast_to((batch, steps, shared, heads // shared, width))
        .reshape(batch, steps, heads, width)
    )


def _rotated(x: Tensor, rotary: float | list[float], positions: Tensor | None) -> Tensor:
    """Rotary positions (Su et al., 2021). Channel n of a head's first half turns with n of its second."""
    half, odd = divmod(x.shape[3], 2)
    frequencies = np.array(rotary) if isinstance(rotary, list) else rotary ** (-np.arange(half) / half)
    if odd or len(frequencies) != half:
        raise ShapeError(f"'rotary' needs heads that are {2 * len(frequencies)} wide, found {x.shape[3]}")
    places = iota(x.shape[1])[None] if positions is None else positions
    angles = places.astype("float32")[:, :, None, None, None] * frequencies.astype(np.float32)
    pairs = x.reshape(*x.shape[:3], 2, half)
    turned = pairs * cos(angles) + pairs[:, :, :, ::-1] * (sin(angles) * (2 * iota(2) - 1)[:, None])
    return turned.reshape(*x.shape)


def _head_width(x: Tensor, heads: int, advice: str = "") -> int:
    if x.shape[-1] % heads:
        raise ShapeError(f"num_heads ({heads}) must divide the channels ({x.shape[-1]}). Change one{advice}")
    return x.shape[-1] // heads


class TransformerEncoder(Layer):
    """Self-attention and then two dense layers, each with a skip and layer norm. Padding is left out.

    The shape, (batch, steps, channels), stays. Options and the names of the parts are KerasHub's.
    """

    keeps_mask = True
    known_as = ("transformer", "transformer_encoder_layer", "transformer_block")
    hints: ClassVar = _HINTS | {
        **dict.fromkeys(("dim_feedforward", "ff_dim", "mlp_dim"), "intermediate_dim"),
        "norm_first": "normalize_first",
        "layer_norm_eps": "layer_norm_epsilon",
        "num_layers": "repeat",
        "bias": "All of its parts have a bias: remove it.",
    }

    num_heads: PositiveInt
    """How many heads attend side by side. It must divide the channels."""
    intermediate_dim: PositiveInt | None = None
    """The width between the two dense layers. By default, four times the channels."""
    dropout: Rate = 0.0
    """The rate for the attention weights, and for the outputs of both branches."""
    activation: ActivationOption = Relu()
    layer_norm_epsilon: PositiveFloat = 1e-5
    """Added to the variance in both layer norms."""
    normalize_first: bool = False
    """Whether layer norm comes before each branch, as in vision transformers, or after each sum."""
    drop_path: Rate = 0.0
    """The share of the samples that skip each branch in training."""
    use_causal_mask: bool = False
    """Whether a position sees only itself and earlier ones."""
    kernel_initializer: KernelInitializer = glorot_uniform
    bias_initializer: Initializer = zeros
    """How the biases start."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_sequence(x)
        channels = x.shape[2]
        start: dict[str, Any] = {name: value for name, value in self if name.endswith("_initializer")}
        attention = MultiHeadAttention(
            num_heads=self.num_heads,
            key_dim=_head_width(x, self.num_heads),
            dropout=self.dropout,
            use_causal_mask=self.use_causal_mask,
            **start,
        )
        x = self._branch(scope, x, "self_attention", {"layer": attention})
        widen = Dense(units=self.intermediate_dim or 4 * channels, activation=self.activation, **start)
        narrow = Dense(units=channels, **start)
        return self._branch(scope, x, "feedforward", {"intermediate_dense": widen, "output_dense": narrow})

    def _branch(self, scope: Scope, x: Tensor, prefix: str, parts: dict[str, Layer]) -> Tensor:
        def normalize(x: Tensor) -> Tensor:
            return scope.apply(LayerNorm(epsilon=self.layer_norm_epsilon), x, f"{prefix}_layer_norm")

        y = normalize(x) if self.normalize_first else x
        for name, layer in parts.items():
            y = scope.apply(layer, y, f"{prefix}_{name}")
        y = drop_samples(scope, drop(scope, y, self.dropout), self.drop_path)
        y = scope.with_mask(x + y, scope.mask(x))
        return y if self.normalize_first else normalize(y)
