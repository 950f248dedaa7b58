"""Recurrent layers, and the mask of padded sequences."""

from cltrain.engine import Tensor, equal
from cltrain.nn.layer import Layer, Scope
from cltrain.nn.layers.embedding import expect_sequence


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
