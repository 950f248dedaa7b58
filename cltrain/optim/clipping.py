"""Limits on the size of gradients, with PyTorch's arithmetic."""

from collections.abc import Mapping

from cltrain.engine import Tensor, maximum, minimum, sqrt


def clip_by_value(gradients: Mapping[str, Tensor], limit: Tensor) -> dict[str, Tensor]:
    return {name: minimum(maximum(gradient, -limit), limit) for name, gradient in gradients.items()}


def clip_by_norm(gradients: Mapping[str, Tensor], limit: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """The gradients, all shrunk by one factor if their joint L2 norm is over the limit; and that norm."""
    norm = sqrt(sum((gradient * gradient).sum() for gradient in gradients.values()))
    factor = minimum(limit / (norm + 1e-6), 1.0)
    return {name: gradient * factor for name, gradient in gradients.items()}, norm
