"""Refuses a run that its device cannot hold, and finds a batch size that it can."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cltrain.data.feeding.ranks import ALONE, Ranks
from cltrain.engine import Device
from cltrain.errors import InputError, TooLarge
from cltrain.training.plan import Plan
from cltrain.training.saver import Saver
from cltrain.training.step import TrainingStep

USABLE_SHARE = 0.9
"""Of a device's memory, for a batch size that we advise. The driver and the display need some too."""


def check_thawed(step: TrainingStep) -> None:
    """A step in which more layers train is compiled epochs later, which is too late to be refused."""
    device = step.state.device
    if step.plan.pipeline.network.unfreezing_epochs and device.capacity_bytes:
        planned = TrainingStep(step.plan, device.dry_run(), step.ranks.dry_run())
        if _needed_bytes(planned) > device.capacity_bytes:
            raise TooLarge(f"{device.name} has too little memory for the layers that train later.")


@contextmanager
def advice_if_too_large(plan: Plan, device: Device, ranks: Ranks = ALONE) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        if not device.capacity_bytes:
            raise
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)  # Each dry run would repeat the config's warnings.
        try:
            advice = _advice(plan, device, device.capacity_bytes, ranks.dry_run())
        finally:
            logging.disable(disabled)
        raise TooLarge(advice) from error


def _needed_bytes(step: TrainingStep) -> int:
    """Of all that `fit` holds at once. Programs count for as long as they live."""
    _held = step.compile(), Saver(step), step.compile_validation()
    return step.state.held_bytes


def _advice(plan: Plan, device: Device, capacity: int, ranks: Ranks) -> str:
    def needed(batch_size: int) -> int:
        return _needed_bytes(TrainingStep(plan.with_batch_size(batch_size), device.dry_run(), ranks))

    size = plan.experiment.data.batch_size
    try:
        fault = f"training at batch size {size} needs {_in_units(needed(size))}"
        fault += f", and {device.name} has {_in_units(capacity)}."
    except TooLarge as in_one_piece:
        fault = f"{in_one_piece}\n  {device.name} has {_in_units(capacity)} in all."
    for smaller in (1 << shift for shift in reversed(range((size - 1).bit_length()))):
        with suppress(InputError):  # Too large in one piece, or too small for batch norm or the loss.
            if (need := needed(smaller)) <= USABLE_SHARE * capacity:
                batches = -(-size // smaller) * plan.experiment.train.accumulate
                return (
                    f"{fault}\n  data.batch_size={smaller} fits, in {_in_units(need)}. "
                    f"With train.accumulate={batches}, a step still sees as many samples."
                )
    return f"{fault}\n  No batch size fits. Use a smaller model or input, or another device."


def _in_units(count: int) -> str:
    return f"{count / 2**30:,.2f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
