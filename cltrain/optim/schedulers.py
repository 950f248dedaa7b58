"""The learning rate, as a tensor expression of the step count."""

import math
from abc import abstractmethod

from cltrain.engine import Tensor, cos, minimum, where
from cltrain.optim.optimizers import NonNegative, Tensors
from cltrain.spec.component import Component


class Scheduler(Component, kind="scheduler"):
    """A warm-up, and then a curve over the rest of the run. The rate changes at every step."""

    warmup_epochs: NonNegative = 0.0
    """The rate climbs in a line for this long, from one step's share to the optimizer's `lr`."""

    def hyperparameters(self, epochs: int, steps_per_epoch: int) -> dict[str, float]:
        """The numbers that reach the step as inputs."""
        warmup = round(self.warmup_epochs * steps_per_epoch)
        return {"warmup_steps": warmup, "curve_steps": max(1, epochs * steps_per_epoch - warmup)}

    def rate(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        """The rate of a step, counted from 0."""
        warmup = hyper["warmup_steps"]
        rate = self.curve(peak, minimum((step - warmup) / hyper["curve_steps"], 1.0), hyper)
        return where(step < warmup, peak * (step + 1) / warmup, rate) if self.warmup_epochs else rate

    @abstractmethod
    def curve(self, peak: Tensor, progress: Tensor, hyper: Tensors) -> Tensor:
        """The rate as `progress` goes from 0, after the warm-up, to 1 at the end of the last epoch."""


# So that `cosine: 1` sets warmup_epochs.
Scheduler.common_options = ()


class Constant(Scheduler):
    """Keeps the optimizer's `lr`."""

    def curve(self, peak: Tensor, progress: Tensor, hyper: Tensors) -> Tensor:
        return peak


class Cosine(Scheduler):
    """Falls along half a cosine wave, from the optimizer's `lr` to `min_lr`."""

    min_lr: NonNegative = 0.0

    def hyperparameters(self, epochs: int, steps_per_epoch: int) -> dict[str, float]:
        return super().hyperparameters(epochs, steps_per_epoch) | {"min_lr": self.min_lr}

    def curve(self, peak: Tensor, progress: Tensor, hyper: Tensors) -> Tensor:
        return hyper["min_lr"] + (peak - hyper["min_lr"]) * cos(progress * (math.pi / 2)) ** 2
