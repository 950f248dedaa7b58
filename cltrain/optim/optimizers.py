"""Optimizers, with PyTorch's arithmetic and defaults."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from cltrain.engine import Tensor, equal, maximum, sqrt, tanh, where
from cltrain.spec.component import Component

NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Tensors = Mapping[str, Tensor]


class Optimizer(Component, kind="optimizer"):
    """A rule that moves one weight against its gradient.

    Its numbers reach the step as inputs, so that changing them compiles nothing anew.
    """

    lr: NonNegative = 1e-3
    """The learning rate, at the schedule's peak."""

    aliases: ClassVar[dict[str, str]] = {"learning_rate": "lr"}
    hints: ClassVar[dict[str, str]] = {
        "groups": "This version has one learning rate and weight decay for all layers. Remove the key.",
        "epsilon": "eps",
        "beta_1": "Adam takes both as 'betas: [0.9, 0.999]'.",
        "beta_2": "Adam takes both as 'betas: [0.9, 0.999]'.",
    }

    def slots(self) -> tuple[str, ...]:
        """The arrays kept for each weight. They have its shape, and start as zeros."""
        return ()

    def hyperparameters(self) -> dict[str, float]:
        """The numbers that the rule needs beside the learning rate."""
        return {}

    def coefficients(self, hyper: Tensors, count: Tensor) -> Tensors:
        """The scalars that all weights share. `hyper` has the scheduled `lr`; `count` is 1 at first."""
        return hyper

    @abstractmethod
    def update(self, weight: Tensor, gradient: Tensor, slots: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        """The new weight and its new slots, given the coefficients `k`."""


# So that `sgd: 0.1` sets lr, and a resolved config always shows it.
Optimizer.common_options = ()


class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    momentum: Share = 0.0
    dampening: Share = 0.0
    weight_decay: NonNegative = 0.0
    """Added to the gradient, times the weight."""
    nesterov: bool = False

    @model_validator(mode="after")
    def _options_take_effect(self) -> Self:
        if not self.momentum and (self.nesterov or self.dampening):
            option = "nesterov" if self.nesterov else "dampening"
            raise ValueError(f"{option} does nothing without momentum. Add `momentum: 0.9`.")
        if self.nesterov and self.dampening:
            raise ValueError("nesterov does not go with dampening. Remove one of them.")
        return self

    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def hyperparameters(self) -> dict[str, float]:
        return {"momentum": self.momentum, "undamped": 1 - self.dampening, "decay": self.weight_decay}

    def coefficients(self, hyper: Tensors, count: Tensor) -> Tensors:
        # The first gradient enters the velocity whole.
        return {**hyper, "undamped": where(equal(count, 1), 1.0, hyper["undamped"])}

    def update(self, weight: Tensor, gradient: Tensor, slots: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        if self.weight_decay:
            gradient = gradient + k["decay"] * weight
        if not self.momentum:
            return weight - k["lr"] * gradient, {}
        velocity = k["momentum"] * slots["velocity"] + (
            k["undamped"] * gradient if self.dampening else gradient
        )
        direction = gradient + k["momentum"] * velocity if self.nesterov else velocity
        return weight - k["lr"] * direction, {"velocity": velocity}


def _one_minus_exp(x: Tensor) -> Tensor:
    """1 - exp(x) for x <= 0. Subtracting in float32 would lose four digits of 1 - 0.999."""
    half = tanh(x * -0.5)
    return 2 * half / (1 + half)


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    betas: tuple[Share, Share] = (0.9, 0.999)
    eps: Annotated[float, Field(gt=0)] = 1e-8
    weight_decay: NonNegative = 0.0
    """Added to the gradient, times the weight."""
    amsgrad: bool = False
    """Scales by the largest mean square so far."""

    def slots(self) -> tuple[str, ...]:
        return ("mean", "square", "largest_square") if self.amsgrad else ("mean", "square")

    def hyperparameters(self) -> dict[str, float]:
        values = {"eps": self.eps, "decay": self.weight_decay}
        for slot, beta in zip(("mean", "square"), self.betas, strict=True):
            values |= {f"{slot}_rate": 1 - beta, f"{slot}_log_beta": math.log(max(beta, 1e-9))}
        return values

    def coefficients(self, hyper: Tensors, count: Tensor) -> Tensors:
        return {
            **hyper,
            "step_size": hyper["lr"] / _one_minus_exp(count * hyper["mean_log_beta"]),
            "root_correction": 1 / sqrt(_one_minus_exp(count * hyper["square_log_beta"])),
        }

    def _decayed(self, weight: Tensor, gradient: Tensor, k: Tensors) -> tuple[Tensor, Tensor]:
        return weight, gradient + k["decay"] * weight

    def update(self, weight: Tensor, gradient: Tensor, slots: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        if self.weight_decay:
            weight, gradient = self._decayed(weight, gradient, k)
        mean = slots["mean"] + k["mean_rate"] * (gradient - slots["mean"])
        square = slots["square"] + k["square_rate"] * (gradient * gradient - slots["square"])
        new_slots = {"mean": mean, "square": square}
        if self.amsgrad:
            square = new_slots["largest_square"] = maximum(slots["largest_square"], square)
        return weight - k["step_size"] * mean / (sqrt(square) * k["root_correction"] + k["eps"]), new_slots


class AdamW(Adam, name="adamw"):
    """Adam, with the weight decay kept out of the running means."""

    weight_decay: NonNegative = 0.01
    """Each step takes this share of the weight away, times the learning rate."""

    def _decayed(self, weight: Tensor, gradient: Tensor, k: Tensors) -> tuple[Tensor, Tensor]:
        return weight - k["lr"] * k["decay"] * weight, gradient
