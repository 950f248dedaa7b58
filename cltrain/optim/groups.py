"""Learning rate and weight decay by layer name."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Self

from pydantic import NonNegativeFloat, model_validator

from cltrain.spec.options import Options


class Group(Options):
    """What differs for the weights that a pattern matches."""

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


def names_of(weight: str) -> list[str]:
    """What a pattern may call `a.b/kernel`: `a`, `a.b`, or `a.b/kernel`."""
    parts = weight.rpartition("/")[0].split(".")
    return [*(".".join(parts[:end]) for end in range(1, len(parts) + 1)), weight]


def matching(pattern: str, weights: Collection[str]) -> list[str]:
    return [weight for weight in weights if any(fnmatchcase(name, pattern) for name in names_of(weight))]
