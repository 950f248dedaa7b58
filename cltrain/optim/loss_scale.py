"""The dynamic loss scale, which keeps small gradients from vanishing in fp16."""

from collections.abc import Iterable, Mapping

from cltrain.engine import Tensor, equal, is_finite, maximum, minimum, where

SCALE, GOOD_STEPS = "loss_scale/value", "loss_scale/good_steps"
INITIAL_STATE = {SCALE: 2.0**16, GOOD_STEPS: 0}
GROWTH_INTERVAL = 2000
# Powers of two, like every value between, so that scaling rounds nothing.
SMALLEST, LARGEST = 2.0**-8, 2.0**32


def all_finite(tensors: Iterable[Tensor]) -> Tensor:
    return equal(sum((~is_finite(tensor)).sum() for tensor in tensors), 0)


def adjusted(tensors: Mapping[str, Tensor], finite: Tensor) -> dict[str, Tensor]:
    """Halves the scale after an overflow, and doubles it after a long run without one."""
    scale, good_steps = tensors[SCALE], where(finite, tensors[GOOD_STEPS] + 1, 0)
    grow = good_steps >= GROWTH_INTERVAL
    kept = where(grow, minimum(scale * 2, LARGEST), scale)
    return {
        SCALE: where(finite, kept, maximum(scale * 0.5, SMALLEST)),
        GOOD_STEPS: where(grow, 0, good_steps),
    }


def exhausted(tensors: Mapping[str, Tensor]) -> Tensor:
    """Whether an overflow now is one that no smaller scale will cure."""
    return tensors[SCALE] <= SMALLEST
