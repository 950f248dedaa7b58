"""The learning rate, as a tensor expression of the step count."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from cltrain.engine import Tensor, cos, maximum, minimum, where
from cltrain.optim.optimizers import NonNegative, Tensors
from cltrain.spec.component import Component

Factor = Annotated[float, Field(gt=0, le=1)]
Divisor = Annotated[float, Field(ge=1)]


class Scheduler(Component, kind="scheduler"):
    """A warm-up, and then a curve over the rest of the run."""

    warmup_epochs: NonNegative = 0.0
    """The rate rises linearly for this many epochs, up to where the schedule starts."""
    warmup_steps: NonNegativeInt = 0
    """The length of the warm-up in steps, instead of epochs."""

    hints: ClassVar[dict[str, str]] = {
        "eta_min": "min_lr",
        "warmup": "warmup_epochs",
        **dict.fromkeys(("lr", "max_lr"), "The highest rate is the optimizer's 'lr'. Set it there."),
        **dict.fromkeys(
            ("T_max", "total_steps", "epochs"), "The curve spans 'train.epochs'. Remove the key."
        ),
    }

    @model_validator(mode="after")
    def _one_warmup(self) -> Self:
        if self.warmup_epochs and self.warmup_steps:
            raise ValueError("warmup_epochs and warmup_steps both give the warm-up's length. Keep one.")
        return self

    def warmup(self, steps_per_epoch: int) -> int:
        return self.warmup_steps or round(self.warmup_epochs * steps_per_epoch)

    def hyperparameters(self, epochs: int, steps_per_epoch: int) -> dict[str, float]:
        """The numbers that reach the step as inputs: the run's lengths, and each option that is a number."""
        warmup = self.warmup(steps_per_epoch)
        return {
            **{name: value for name, value in self if isinstance(value, int | float)},
            "warmup_steps": warmup,
            "curve_steps": max(1, epochs * steps_per_epoch - warmup),
            "epoch_steps": steps_per_epoch,
        }

    def feedback(self, scores: Sequence[float], maximise: bool) -> dict[str, float]:
        """More inputs, from `train.monitor` at each epoch's end since the warm-up.

        It keeps no memory between calls, so a run's history is all that resuming needs.
        """
        return {}

    def rate(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        """The rate of a step, counted from 0."""
        if not (self.warmup_epochs or self.warmup_steps):
            return self.curve(peak, step, hyper)
        warmup = hyper["warmup_steps"].astype("int32")
        rate = self.curve(peak, maximum(step - warmup, 0), hyper)
        return where(step < warmup, rate * (step + 1) / warmup, rate)

    @abstractmethod
    def curve(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        """The rate for the optimizer's `lr`, `peak`, at a step counted from the end of the warm-up."""

    def idle(self, epochs: float) -> str | None:
        """Why the curve cannot move in so many epochs, if it cannot."""
        return None


class Constant(Scheduler):
    """Keeps the optimizer's `lr`."""

    def curve(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        return peak


class Decay(Scheduler, abstract=True):
    min_lr: NonNegative = 0.0
    """The rate at the end of the last epoch. A group whose `lr` is lower keeps its own."""

    def curve(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        floor = minimum(hyper["min_lr"], peak)
        return floor + (peak - floor) * self.height(minimum(step / hyper["curve_steps"], 1.0))

    @abstractmethod
    def height(self, progress: Tensor) -> Tensor:
        """From 1 to 0, as `progress` goes from 0 to 1."""


def _cosine_decay(progress: Tensor) -> Tensor:
    # Equal to (1 + cos(pi * progress)) / 2, which loses its digits near the end.
    return cos(progress * (math.pi / 2)) ** 2


class Cosine(Decay):
    """Falls at every step along half a cosine wave, from the optimizer's `lr` to `min_lr`."""

    known_as = ("CosineAnnealingLR", "CosineDecay")

    def height(self, progress: Tensor) -> Tensor:
        return _cosine_decay(progress)


class Linear(Decay):
    """Falls at every step along a line, from the optimizer's `lr` to `min_lr`."""

    known_as = ("LinearLR", "PolynomialDecay")

    def height(self, progress: Tensor) -> Tensor:
        return 1 - progress


# So that `cosine: 1` sets warmup_epochs, while `step: 30` sets that scheduler's own first option.
Constant.common_options = Decay.common_options = ()


def _whole_epochs(steps: Tensor, hyper: Tensors) -> Tensor:
    # In integers, since a driver's float division may round 42 / 42 down.
    return steps // hyper["epoch_steps"].astype("int32")


class Step(Scheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs, or after each of the `milestones`."""

    known_as = ("StepLR", "MultiStepLR", "multi_step", "PiecewiseConstantDecay")

    step_size: PositiveInt | None = None
    """The epochs between two reductions, counted from the end of the warm-up."""
    gamma: Factor = 0.1
    """The factor that multiplies the learning rate at each reduction."""
    milestones: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    """Instead of `step_size`: the epochs after which to reduce the rate, counted from the run's start."""

    @model_validator(mode="after")
    def _one_way_to_say_when(self) -> Self:
        if (self.step_size is None) == (self.milestones is None):
            found = "both" if self.step_size else "neither"
            raise ValueError(f"expected 'step_size: 30' or 'milestones: [30, 60]', found {found}.")
        return self

    def hyperparameters(self, epochs: int, steps_per_epoch: int) -> dict[str, float]:
        cuts = {
            f"milestone{i}": epoch * steps_per_epoch - self.warmup(steps_per_epoch)
            for i, epoch in enumerate(self.milestones or ())
        }
        return super().hyperparameters(epochs, steps_per_epoch) | cuts

    def curve(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        if self.step_size:
            return peak * hyper["gamma"] ** (_whole_epochs(step, hyper) // hyper["step_size"].astype("int32"))
        for i in range(len(self.milestones or ())):
            peak = where(step >= hyper[f"milestone{i}"], peak * hyper["gamma"], peak)
        return peak

    def idle(self, epochs: float) -> str | None:
        first = min(self.milestones) if self.milestones else self.warmup_epochs + (self.step_size or 0)
        return f"its first cut comes after epoch {first:g}" if first >= epochs else None


class Exponential(Scheduler):
    """Multiplies the rate by `gamma` after each epoch."""

    known_as = ("ExponentialLR", "ExponentialDecay")
    hints: ClassVar[dict[str, str]] = Scheduler.hints | {"decay_rate": "gamma"}

    gamma: Factor = 0.95
    """The factor that multiplies the learning rate after each epoch."""

    def curve(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        return peak * hyper["gamma"] ** _whole_epochs(step, hyper)


class OneCycle(Scheduler):
    """Rises to the optimizer's `lr`, and then falls almost to zero. Momentum stays as it is."""

    known_as = ("OneCycleLR", "1cycle", "one-cycle")
    hints: ClassVar[dict[str, str]] = Scheduler.hints | dict.fromkeys(
        ("cycle_momentum", "base_momentum", "max_momentum"), "Momentum is not cycled. Remove the key."
    )

    pct_start: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of the steps that the rise takes."""
    div_factor: Divisor = 25.0
    """The first rate is `lr` divided by this."""
    final_div_factor: Divisor = 1e4
    """The last rate is the first divided by this."""
    anneal_strategy: Literal["cos", "linear"] = "cos"
    """The shape of the rise and of the fall."""

    def hyperparameters(self, epochs: int, steps_per_epoch: int) -> dict[str, float]:
        values = super().hyperparameters(epochs, steps_per_epoch)
        top = max(self.pct_start * values["curve_steps"] - 1, 0)
        return values | {"top": top, "fall_steps": max(values["curve_steps"] - 1 - top, 1e-6)}

    def curve(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        rising, first = step < hyper["top"], peak / hyper["div_factor"]
        low = where(rising, first, first / hyper["final_div_factor"])
        away = minimum(abs(step - hyper["top"]) / where(rising, hyper["top"], hyper["fall_steps"]), 1.0)
        return low + (peak - low) * (_cosine_decay(away) if self.anneal_strategy == "cos" else 1 - away)


class Plateau(Scheduler):
    """Multiplies the rate by `factor` whenever `train.monitor` has stopped improving."""

    known_as = ("ReduceLROnPlateau", "reduce_on_plateau")
    hints: ClassVar[dict[str, str]] = Scheduler.hints | {
        "gamma": "factor",
        "min_delta": "threshold",
        **dict.fromkeys(("monitor", "mode"), "It watches 'train.monitor', in that figure's direction."),
    }

    patience: NonNegativeInt = 10
    """How many epochs without improvement are allowed before the rate is reduced."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The factor that multiplies the learning rate at each reduction."""
    threshold: Annotated[float, Field(ge=0, lt=1)] = 1e-4
    """An epoch improves only if it beats the best by more than this share of it."""
    cooldown: NonNegativeInt = 0
    """The epochs after a reduction that do not count against `patience`."""
    min_lr: NonNegative = 0.0
    """The rate is never reduced below this."""

    def feedback(self, scores: Sequence[float], maximise: bool) -> dict[str, float]:
        best, waited, cooling, scale = math.inf, 0, 0, 1.0
        for cost in (-score if maximise else score for score in scores):
            needed = best - self.threshold * abs(best) if math.isfinite(best) else best
            best, waited = (cost, 0) if cost < needed else (best, waited + 1)
            if cooling:
                cooling, waited = cooling - 1, 0
            if waited > self.patience:
                scale, cooling, waited = scale * self.factor, self.cooldown, 0
        return {"scale": scale}

    def curve(self, peak: Tensor, step: Tensor, hyper: Tensors) -> Tensor:
        return maximum(peak * hyper["scale"], minimum(hyper["min_lr"], peak))

    def idle(self, epochs: float) -> str | None:
        return f"it waits for {self.patience} epochs before a cut" if self.patience + 2 >= epochs else None
