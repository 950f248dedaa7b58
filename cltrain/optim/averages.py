"""Exponential moving averages that start from nothing."""

import math

from cltrain.engine import Tensor, tanh


def log_decay(decay: float) -> float:
    """Taken on the host, since float32 holds 0.9999 to only three digits of what it lacks of 1."""
    return math.log(max(decay, 1e-9))


def gathered_share(count: Tensor, log_decay: Tensor) -> Tensor:
    """1 - decay ** count: the total weight of `count` values. Subtracting would lose most digits."""
    half = tanh(count * log_decay * -0.5)
    return 2 * half / (1 + half)
