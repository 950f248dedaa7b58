"""The learning-rate range test: a short run whose rate rises at every step, until the loss explodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cltrain.engine import open_device
from cltrain.engine.graph.dtypes import Array
from cltrain.experiment.config import Experiment
from cltrain.optim.optimizers import Adam, RMSProp
from cltrain.optim.schedulers import Constant
from cltrain.training.memory import advice_if_too_large
from cltrain.training.plan import plan_run
from cltrain.training.step import TrainingStep
from cltrain.training.update import FAILED_STEP

EXPLODED = 4
"""The test ends when the recent loss is so many times the first steps'."""
VALLEY_SHARE = 0.05
"""Of the loss's whole fall. Within it of the lowest, the curve is flat and its lowest point is chance."""
BEYOND_VALLEY = 2
"""Times the rate at the valley's start. Its end is no guide: with another seed it moves tenfold."""
SAFETY = 10
"""A whole run needs a rate so many times below the one that undoes half of the fall."""
HIGHEST_ADAPTIVE = 0.01
"""Adam and RMSProp move a weight by about the rate at each step. A short run may bear more than this."""
_RECENT = 3
_SMOOTHING = 0.15
"""In powers of ten of the rate."""


@dataclass(frozen=True)
class Curve:
    device: str
    rates: Array
    losses: Array
    smoothed: Array
    ceiling: float = math.inf
    """The most that is suggested for this optimizer."""

    @property
    def fall(self) -> float:
        return float(self.smoothed[0] - self.smoothed.min())

    def _rates_within(self, share: float) -> Array:
        """Those at which the loss is above its lowest by at most this share of its fall."""
        return self.rates[self.smoothed <= self.smoothed.min() + share * self.fall]

    @property
    def valley_start(self) -> float:
        return float(self._rates_within(VALLEY_SHARE)[0])

    @property
    def last_stable(self) -> float:
        return float(self._rates_within(0.5)[-1])

    @property
    def suggestion(self) -> float | None:
        """None unless the loss fell by more than batches differ."""
        early = self.losses[: max(int(self.smoothed.argmin()), 3)]
        noise = np.median(np.abs(np.diff(early))) if len(early) > 1 else math.inf
        if not self.fall > noise:
            return None
        return float(f"{min(self.valley_start * BEYOND_VALLEY, self.last_stable / SAFETY, self.ceiling):.2g}")

    @property
    def verdict(self) -> str:
        if self.suggestion is None:
            advice = "Try a lower --min, a higher --max or more --steps."
            return f"The loss did not fall, so no rate is suggested. {advice}"
        found = f"The loss had fallen by a rate of {self.valley_start:.2g}, and stayed low up to "
        found += f"{self.last_stable:.2g}"
        if self.last_stable == self.rates[-1]:
            found += ", the last one tried (raise --max to see further)"
        return f"{found}. Suggested: optimizer.lr={self.suggestion:g}"

    @property
    def visible(self) -> Array:
        """The smoothed losses, with NaN for those so high that they would flatten the rest of a plot."""
        start = self.smoothed[0]
        return np.where(self.smoothed <= start + max(self.fall, abs(start)) / 2, self.smoothed, np.nan)


def range_test(
    experiment: Experiment, low: float, high: float, steps: int, report: Callable[[int, int], None]
) -> Curve:
    """Saves nothing. Groups with a rate of their own keep their ratio to the optimizer's."""
    if not experiment.optimizer.lr:
        raise experiment.optimizer.error("the test scales this rate, so it cannot be 0.", "lr")
    plan = plan_run(experiment.model_copy(update={"scheduler": Constant()}))
    rates, device = np.geomspace(low, high, steps), open_device(experiment.device)
    with advice_if_too_large(plan, device):
        step = TrainingStep(plan, device)
        losses = np.array(_losses(step, rates / experiment.optimizer.lr, report))
    if not len(losses):
        raise experiment.error("the loss is not finite before any update. `cltrain fit --debug` finds where.")
    width = max(1.0, _SMOOTHING * (steps - 1) / math.log10(high / low))
    ceiling = HIGHEST_ADAPTIVE if isinstance(experiment.optimizer, Adam | RMSProp) else math.inf
    return Curve(step.state.device.name, rates[: len(losses)], losses, _smoothed(losses, width), ceiling)


def _losses(step: TrainingStep, factors: Array, report: Callable[[int, int], None]) -> list[float]:
    state, program, losses = step.state, step.compile(epoch=1), list[float]()
    for taken, factor in enumerate(factors):
        epoch, position = divmod(taken, step.plan.steps_per_epoch)
        if position == 0:
            step.feed.use_order(step.feed.order(epoch))
        step.update.scale_rates(factor)
        state.update({name: np.zeros(state.tensors[name].shape) for name in step.totals.held})
        program()
        report(taken + 1, len(factors))
        if state[FAILED_STEP]:
            break
        if math.isfinite(loss := step.totals.read()["loss"]):  # A batch may have had nothing to count.
            losses.append(loss)
        elif losses:
            losses.append(losses[-1])
        if losses and min(losses[-_RECENT:]) > EXPLODED * abs(max(losses[:_RECENT])):
            break
    return losses


def _smoothed(losses: Array, width: float) -> Array:
    """Centred, since a running mean would lag and so favour high rates. The explosion is capped first."""
    capped = np.minimum(losses, 2 * abs(losses[:_RECENT].max()))
    reach = np.arange(-round(2 * width), round(2 * width) + 1)
    bell = np.exp(-0.5 * (reach / width) ** 2)
    middle = slice(len(reach) // 2, len(reach) // 2 + len(losses))
    return np.convolve(capped, bell)[middle] / np.convolve(np.ones(len(losses)), bell)[middle]
