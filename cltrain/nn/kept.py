"""What layers read from files beside their weights, which a checkpoint keeps so that it stands alone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cltrain.errors import InputError


@dataclass(frozen=True)
class Kept:
    """It has no bearing on whether two configs are equal."""

    contents: dict[str, bytes] = field(default_factory=dict, compare=False)
    """By `layer/name`."""
    sealed: bool = field(default=False, compare=False)
    """Whether it comes from a model file, whose config may open no other file."""

    def get(self, name: str, read: Callable[[], bytes]) -> bytes:
        if name not in self.contents:
            if self.sealed:
                raise InputError(f"the checkpoint lacks /kept/{name}.")
            self.contents[name] = read()
        return self.contents[name]
