"""Optimizers, parameter groups and gradient clipping, with PyTorch's arithmetic and defaults."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, model_validator

from cltrain.engine import Tensor, equal, maximum, minimum, sqrt, tanh, where
from cltrain.spec.component import Component
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Problem, closest
from cltrain.spec.values import place_of

NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
L2Penalty = Annotated[NonNegative, Field(description="This times the weight is added to the gradient (L2).")]
Momentum = Annotated[Fraction, Field(description="The fraction of the velocity that each step keeps.")]
Epsilon = Annotated[float, Field(gt=0, description="Added to the root of the mean square.")]
Tensors = Mapping[str, Tensor]
Kernels = Callable[[], Mapping[str, int]]
"""Finds the kernels of a network's hidden layers, each with the number of its axes that are inputs."""


class Group(Options):
    """A parameter group: the options for the weights that a pattern matches."""

    lr: NonNegativeFloat | None = None
    """Their learning rate, at the schedule's peak."""
    weight_decay: NonNegativeFloat | None = None
    """Their weight decay."""

    aliases: ClassVar[dict[str, str]] = {"learning_rate": "lr"}

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.to_config():
            raise ValueError("expected 'lr', 'weight_decay' or both, found neither.")
        return self

    def to_config(self) -> Any:
        return {option: value for option, value in super().to_config().items() if value is not None}


def _names_of(weight: str) -> list[str]:
    """The names that a pattern can match: `a`, `a.b` and `a.b/kernel` for the weight `a.b/kernel`."""
    parts = weight.rpartition("/")[0].split(".")
    return [*(".".join(parts[:end]) for end in range(1, len(parts) + 1)), weight]


def _matching(pattern: str, weights: Collection[str]) -> list[str]:
    return [weight for weight in weights if any(fnmatchcase(name, pattern) for name in _names_of(weight))]


class Optimizer(Component, kind="optimizer"):
    """A rule that moves one weight against its gradient.

    Its numbers reach the step as inputs, so that changing them compiles nothing anew.
    """

    lr: NonNegative = 1e-3
    """The learning rate, at the schedule's peak."""
    groups: dict[str, Group] | None = None
    """Another `lr` or `weight_decay` by layer name: `{head: {lr: 0.1}, "*/bias": {weight_decay: 0}}`."""

    aliases: ClassVar[dict[str, str]] = {"learning_rate": "lr"}
    hints: ClassVar[dict[str, str]] = {
        "param_groups": "groups",
        **dict.fromkeys(("clipnorm", "global_clipnorm", "clip_norm"), "Write 'train: {clip_norm: 1}'."),
        **dict.fromkeys(("clipvalue", "clip_value"), "Write 'train: {clip_value: 1}'."),
        **dict.fromkeys(("use_ema", "ema_momentum", "ema"), "Write 'train: {ema: 0.999}'."),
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

    def ungrouped(self, weights: Collection[str], kernels: Kernels) -> dict[str, "Optimizer"]:
        """The optimizer of each trainable weight, before groups change its options."""
        return dict.fromkeys(weights, self)

    def by_weight(self, weights: Collection[str], kernels: Kernels = dict) -> dict[str, "Optimizer"]:
        """The optimizer of each trainable weight, with the options of its groups in place.

        Where several patterns give a weight the same option, the one that matches fewest weights counts.
        """
        groups, rules = self.groups or {}, self.ungrouped(weights, kernels)
        matches = {pattern: _matching(pattern, weights) for pattern in groups}
        winners: dict[str, dict[str, str]] = {weight: {} for weight in weights}
        for pattern in sorted(groups, key=lambda pattern: -len(matches[pattern])):
            for weight in matches[pattern]:
                winners[weight] |= dict.fromkeys(groups[pattern].to_config(), pattern)
        used = {pair for patterns in winners.values() for pair in patterns.items()}

        def faults(pattern: str) -> Iterator[str]:
            if not matches[pattern]:
                yield f"matches no trainable layer. {_advice(pattern, weights)}"
            for option in groups[pattern].to_config() if matches[pattern] else ():
                if lacking := [x for x in matches[pattern] if option not in type(rules[x]).model_fields]:
                    yield f"sets {option}, which {rules[lacking[0]].type_name} lacks."
                elif (option, pattern) not in used:
                    yield f"sets {option} for no weight, since other patterns set it for them all. Remove it."

        if problems := [self._group_problem(each, fault) for each in groups for fault in faults(each)]:
            raise ConfigError(*problems)
        options = {x: {key: getattr(groups[by], key) for key, by in winners[x].items()} for x in weights}
        return {x: rules[x].model_copy(update={"groups": None, **options[x]}) for x in weights}

    def _group_problem(self, pattern: str, message: str) -> Problem:
        problem = self.error(f"'{pattern}' {message}", "groups").problems[0]
        return replace(problem, place=place_of(self._written.given.get("groups"), pattern) or problem.place)


def _advice(pattern: str, weights: Collection[str]) -> str:
    names = list(dict.fromkeys(name for weight in weights for name in _names_of(weight)[:-1]))
    wider = [each for each in (f"{pattern}*", f"*/{pattern}", f"*{pattern}*") if _matching(each, weights)]
    if meant := wider[0] if wider else closest(pattern, names):
        return f"Did you mean '{meant}'?"
    return f"The trainable layers are: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


# So that `sgd: 0.1` sets lr, and a resolved config always shows it.
Optimizer.common_options = ("groups",)


class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    momentum: Momentum = 0.0
    dampening: Fraction = 0.0
    """The share of each gradient that is kept out of the velocity."""
    weight_decay: L2Penalty = 0.0
    nesterov: bool = False
    """Whether to use Nesterov momentum."""

    @model_validator(mode="after")
    def _options_take_effect(self) -> Self:
        if not self.momentum and (self.nesterov or self.dampening):
            option = "nesterov" if self.nesterov else "dampening"
            raise ValueError(f"{option} does nothing without momentum. Add `momentum: 0.9`.")
        if self.nesterov and self.dampening:
            raise ValueError("nesterov cannot be combined with dampening. Remove one of them.")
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
        damped = k["undamped"] * gradient if self.dampening else gradient
        velocity = k["momentum"] * slots["velocity"] + damped
        direction = gradient + k["momentum"] * velocity if self.nesterov else velocity
        return weight - k["lr"] * direction, {"velocity": velocity}


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """The decay rates of the running mean of the gradient and of its square."""
    eps: Epsilon = 1e-8
    weight_decay: L2Penalty = 0.0
    amsgrad: bool = False
    """Scales by the largest mean square so far."""

    def slots(self) -> tuple[str, ...]:
        return ("mean", "square", "largest_square") if self.amsgrad else ("mean", "square")

    def hyperparameters(self) -> dict[str, float]:
        values = {"eps": self.eps, "decay": self.weight_decay}
        for slot, beta in zip(("mean", "square"), self.betas, strict=True):
            values |= {f"{slot}_rate": 1 - beta, f"{slot}_log_beta": log_decay(beta)}
        return values

    def coefficients(self, hyper: Tensors, count: Tensor) -> Tensors:
        return {
            **hyper,
            "step_size": hyper["lr"] / bias_correction(count, hyper["mean_log_beta"]),
            "root_correction": 1 / sqrt(bias_correction(count, hyper["square_log_beta"])),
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
    """Each step shrinks the weight by this fraction times the learning rate."""

    def _decayed(self, weight: Tensor, gradient: Tensor, k: Tensors) -> tuple[Tensor, Tensor]:
        return weight - k["lr"] * k["decay"] * weight, gradient


class RMSProp(Optimizer, name="rmsprop"):
    """Steps scaled by a running mean of the gradient's square."""

    hints: ClassVar[dict[str, str]] = Optimizer.hints | {"rho": "alpha"}

    lr: NonNegative = 1e-2
    """The learning rate, at the schedule's peak."""
    alpha: Fraction = 0.99
    """The decay rate of the running mean square."""
    eps: Epsilon = 1e-8
    weight_decay: L2Penalty = 0.0
    momentum: Momentum = 0.0
    centered: bool = False
    """Scales by the gradient's variance instead of its mean square."""

    def slots(self) -> tuple[str, ...]:
        return ("square", *(["mean"] if self.centered else []), *(["velocity"] if self.momentum else []))

    def hyperparameters(self) -> dict[str, float]:
        decay = self.weight_decay
        return {"rate": 1 - self.alpha, "eps": self.eps, "decay": decay, "momentum": self.momentum}

    def update(self, weight: Tensor, gradient: Tensor, slots: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        if self.weight_decay:
            gradient = gradient + k["decay"] * weight
        spread = slots["square"] + k["rate"] * (gradient * gradient - slots["square"])
        new_slots = {"square": spread}
        if self.centered:
            mean = new_slots["mean"] = slots["mean"] + k["rate"] * (gradient - slots["mean"])
            spread = maximum(spread - mean * mean, 0.0)  # Rounding can take it below zero.
        direction = gradient / (sqrt(spread) + k["eps"])
        if self.momentum:
            direction = new_slots["velocity"] = k["momentum"] * slots["velocity"] + direction
        return weight - k["lr"] * direction, new_slots


def log_decay(decay: float) -> float:
    """Computed in float64, because for a decay of 0.9999 float32 keeps only three digits of 1 - decay."""
    return math.log(max(decay, 1e-9))


def bias_correction(count: Tensor, log_decay: Tensor) -> Tensor:
    """Returns 1 - decay ** count, by way of tanh, because subtracting would lose most digits."""
    half = tanh(count * log_decay * -0.5)
    return 2 * half / (1 + half)


def clip_by_value(gradients: Mapping[str, Tensor], limit: Tensor) -> dict[str, Tensor]:
    return {name: minimum(maximum(gradient, -limit), limit) for name, gradient in gradients.items()}


def clip_by_norm(gradients: Mapping[str, Tensor], limit: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Scales the gradients down if their global L2 norm is over the limit, and also returns that norm."""
    norm = sqrt(sum((gradient * gradient).sum() for gradient in gradients.values()))
    factor = minimum(limit / (norm + 1e-6), 1.0)
    return {name: gradient * factor for name, gradient in gradients.items()}, norm
