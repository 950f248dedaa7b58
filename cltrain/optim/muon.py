"""Muon (Jordan et al., 2024): momentum, orthogonalised by a Newton-Schulz iteration."""

import math
from collections.abc import Collection
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from cltrain.engine import Tensor, maximum, sqrt
from cltrain.optim.optimizers import AdamW, Kernels, Momentum, NonNegative, Optimizer, Tensors
from cltrain.spec.options import Fitted

_SMALLEST_NORM = 1e-12


class Muon(Optimizer):
    """Moves each hidden kernel along its momentum, with all singular values brought near 1.

    Biases, norms, embeddings and the last layer are left to the optimizer `others`.
    """

    hints: ClassVar[dict[str, str]] = Optimizer.hints | {
        "betas": "They belong to the other weights' optimizer: 'others: {adamw: {betas: [0.9, 0.95]}}'.",
        **dict.fromkeys(("adam_lr", "adamw_lr", "adam_lr_ratio"), "Write 'others: {adamw: {lr: 1e-3}}'."),
    }

    lr: NonNegative = 0.02
    """The learning rate of the hidden kernels, at the schedule's peak."""
    weight_decay: NonNegative = 0.1
    """Each step shrinks a kernel by this fraction times the learning rate."""
    momentum: Momentum = 0.95
    nesterov: bool = True
    """Whether to use Nesterov momentum."""
    ns_steps: Annotated[int, Field(ge=1, le=20)] = 5
    """The Newton-Schulz iterations. Each takes three matrix products."""
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315)
    """An iteration turns each singular value s into a * s + b * s^3 + c * s^5."""
    eps: Annotated[float, Field(gt=0)] = 1e-7
    """A momentum with a smaller norm is divided by this instead."""
    adjust_lr_fn: Literal["original", "match_rms_adamw"] = "original"
    """The rate is multiplied by sqrt(max(1, outputs / inputs)), or else so that AdamW's rates suit it."""
    normalize_weights: bool = False
    """Whether each step first scales a kernel so that its filters' squared lengths average 1."""
    others: Optimizer = Field(default_factory=AdamW)
    """The optimizer of all other weights, with its own `lr`."""
    input_axes: Fitted[int] = -1
    """How many of a kernel's first axes are the rows of its matrix."""

    @model_validator(mode="after")
    def _check_others(self) -> Self:
        if isinstance(self.others, Muon):
            raise ValueError("muon cannot train biases and norms. Give 'others' another optimizer.")
        if self.others.groups:
            raise ValueError("muon's own 'groups' hold for all weights. Move those of 'others' there.")
        return self

    def ungrouped(self, weights: Collection[str], kernels: Kernels) -> dict[str, Optimizer]:
        own = {name: self.model_copy(update={"input_axes": axes}) for name, axes in kernels().items()}
        if not own:
            raise self.error("no dense layer, convolution or attention trains in this model. Use adamw.")
        return {name: own.get(name, self.others) for name in weights}

    def slots(self) -> tuple[str, ...]:
        return ("momentum",)

    def hyperparameters(self) -> dict[str, float]:
        return {"momentum": self.momentum, "rate": 1 - self.momentum, "decay": self.weight_decay}

    def update(self, weight: Tensor, gradient: Tensor, slots: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        momentum = slots["momentum"] + k["rate"] * (gradient - slots["momentum"])
        direction = gradient + k["momentum"] * (momentum - gradient) if self.nesterov else momentum
        inputs, outputs = (
            math.prod(weight.shape[: self.input_axes]),
            math.prod(weight.shape[self.input_axes :]),
        )
        step = self._orthogonalised(direction.reshape(inputs, outputs)).reshape(*weight.shape)
        if self.normalize_weights:
            weight = weight * (math.sqrt(outputs) / maximum(_norm(weight), _SMALLEST_NORM))
        if self.weight_decay:
            weight = weight - k["lr"] * k["decay"] * weight
        if self.adjust_lr_fn == "original":
            factor = math.sqrt(max(1, outputs / inputs))
        else:
            factor = 0.2 * math.sqrt(max(inputs, outputs))
        return weight - k["lr"] * factor * step, {"momentum": momentum}

    def _orthogonalised(self, x: Tensor) -> Tensor:
        """The Gram matrix is that of the shorter side. Mixed precision makes all products 16-bit."""
        (a, b, c), is_tall = self.ns_coefficients, x.shape[0] > x.shape[1]
        x = x * (1 / maximum(_norm(x), self.eps))
        for _ in range(self.ns_steps):
            gram = x.mT @ x if is_tall else x @ x.mT
            polynomial = b * gram + c * (gram @ gram)
            x = a * x + (x @ polynomial if is_tall else polynomial @ x)
        return x


def _norm(x: Tensor) -> Tensor:
    return sqrt((x * x).sum())
