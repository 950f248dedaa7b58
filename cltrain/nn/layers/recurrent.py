"""Recurrent layers, and the mask of padded sequences."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from cltrain.engine import Tensor, concat, equal, sigmoid, tanh, where
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.scan import Parts, scan
from cltrain.nn.initializers import glorot_uniform
from cltrain.nn.layer import Layer, Scope
from cltrain.nn.layers.core import INFERRED, KERNEL_HINTS, KernelInitializer, Rate, drop
from cltrain.nn.layers.embedding import expect_sequence


class Recurrent(Layer, abstract=True):
    gates: ClassVar[int]
    states: ClassVar[int]
    hints: ClassVar = KERNEL_HINTS | {
        "hidden_size": "units",
        "input_size": INFERRED,
        "batch_first": "The batch always comes first: remove it.",
        "num_layers": "Stack layers with 'repeat' and 'return_sequences: true'.",
        "recurrent_dropout": "dropout",
    }

    units: Annotated[int, Field(ge=1, le=1024)]
    """The width of the state."""
    return_sequences: bool = False
    """Whether to give the state after every step, and not only after the last."""
    bidirectional: bool = False
    """Whether a second loop runs from the last step to the first. Its weights' names start with `backward_`,
    and its states follow the first's along the channels."""
    use_bias: bool = True
    """Whether to add a learned `bias`."""
    dropout: Rate = 0.0
    """In training, the share of the input's channels that is zeroed, alike for all steps."""
    kernel_initializer: KernelInitializer = glorot_uniform

    @abstractmethod
    def biased(self, scope: Scope, name: str, projected: Tensor) -> list[Tensor]:
        """The sequences that `step` takes, from the input times the kernel."""

    @abstractmethod
    def step(self, product: Parts, states: Parts, given: Sequence[Parts]) -> Parts:
        """The next states. `product` is the first state times the recurrent kernel, a part for each gate."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_sequence(x)
        mask = scope.mask(x)
        outputs = [self._run(scope, x, mask, reverse) for reverse in (False, True)[: 1 + self.bidirectional]]
        if not self.return_sequences:
            return concat([y[:, last] for y, last in zip(outputs, (-1, 0), strict=False)], 1)
        y = concat(outputs, 2)
        return scope.with_mask(where(mask[..., None], y, 0) if mask is not None and outputs[1:] else y, mask)

    def _run(self, scope: Scope, x: Tensor, mask: Tensor | None, reverse: bool) -> Tensor:
        prefix, width = "backward_" * reverse, self.gates * self.units
        kernel = scope.weight(f"{prefix}kernel", (x.shape[2], width), self.kernel_initializer)
        recurrent = scope.weight(f"{prefix}recurrent_kernel", (self.units, width), _orthogonal)
        projected = drop(scope, x, self.dropout, (x.shape[0], 1, x.shape[2])) @ kernel
        sequences = self.biased(scope, f"{prefix}bias", projected) if self.use_bias else [projected]
        if mask is None:
            return scan(lambda *parts: [self.step(*parts)], recurrent, sequences, self.states, reverse)

        def skipping(product: Parts, states: Parts, given: Sequence[Parts]) -> list[Parts]:
            new = self.step(product, states, given[:-1])
            return [[where(given[-1][0], *pair) for pair in zip(new, states, strict=True)]]

        counts = mask[..., None].broadcast_to((*mask.shape, self.units))
        return scan(skipping, recurrent, [*sequences, counts], self.states, reverse)


class Lstm(Recurrent):
    """Long short-term memory. Shape: (batch, steps, channels) -> (batch, units), or (batch, steps, units).

    `kernel` is (channels, 4 units), `recurrent_kernel` (units, 4 units) and `bias` (4 units). The gates'
    order is input, forget, cell, output. The forget gate's bias starts at 1. Masked steps keep the state.
    """

    gates, states = 4, 2
    known_as = ("bilstm", "bidirectional", "rnn")

    def biased(self, scope: Scope, name: str, projected: Tensor) -> list[Tensor]:
        start = np.repeat([0.0, 1, 0, 0], self.units)
        return [projected + scope.weight(name, start.shape, lambda shape, generator: start)]

    def step(self, product: Parts, states: Parts, given: Sequence[Parts]) -> Parts:
        keep_new, keep_old, new, show = (a + b for a, b in zip(product, given[0], strict=True))
        memory = sigmoid(keep_old) * states[1] + sigmoid(keep_new) * tanh(new)
        return [sigmoid(show) * tanh(memory), memory]


class Gru(Recurrent):
    """Gated recurrent unit. Shape: (batch, steps, channels) -> (batch, units), or (batch, steps, units).

    `kernel` is (channels, 3 units) and `recurrent_kernel` (units, 3 units). The gates' order is update,
    reset, new. `bias` is (2, 3 units), a row for each. The reset comes after the product, as in Keras and
    PyTorch. Masked steps keep the state.
    """

    gates, states = 3, 1

    def biased(self, scope: Scope, name: str, projected: Tensor) -> list[Tensor]:
        bias = scope.weight(name, (2, projected.shape[2]), "zeros")
        return [projected + bias[0], bias[1].broadcast_to(projected.shape)]

    def step(self, product: Parts, states: Parts, given: Sequence[Parts]) -> Parts:
        own = [a + b for a, b in zip(product, given[1], strict=True)] if self.use_bias else product
        update, reset = (sigmoid(own[gate] + given[0][gate]) for gate in (0, 1))
        new = tanh(given[0][2] + reset * own[2])
        return [new + update * (states[0] - new)]


def _orthogonal(shape: Shape, generator: np.random.Generator) -> Array:
    """Orthonormal rows, drawn evenly."""
    q, r = np.linalg.qr(generator.standard_normal(shape[::-1]))
    return (q * np.sign(np.diag(r))).T


class Masking(Layer):
    """Marks as padding the steps of (batch, steps, channels) whose channels all hold `mask_value`.

    Recurrent layers, attention, convolutions, pooling and normalisation then leave them out.
    """

    mask_value: float = 0.0
    """The value of padding."""

    def build(self, scope: Scope, x: Tensor) -> Tensor:
        expect_sequence(x)
        mask, earlier = (~equal(x, self.mask_value)).max(2), scope.mask(x)
        mask = mask if earlier is None else mask & earlier
        return scope.with_mask(x * mask[..., None], mask)
