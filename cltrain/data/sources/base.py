"""The base of all sources."""

from abc import abstractmethod
from collections.abc import Iterable

from cltrain.data.description import DataDescription
from cltrain.data.splits import Split
from cltrain.spec.component import Component
from cltrain.spec.problems import Problem, fold

_NOT_BUILT = (
    *("penguins", "mnist", "cifar10", "cifar100"),
    *("image_folder", "image_masks", "table", "text"),
)


class Source(Component, kind="source"):
    """Where samples come from."""

    @abstractmethod
    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        """What the samples are, and the splits: `train`, and `validation` and `test` if it has its own.

        Where the description names classes, targets are their numbers. Where it names none, targets are
        raw numbers or text, whose meaning is inferred or set by `data.task`.
        """

    @classmethod
    def unknown(cls, name: str, others: Iterable[str] = ()) -> Problem:
        if fold(name) in map(fold, _NOT_BUILT):
            return Problem(f"this version has no source '{name}'. It has: {', '.join(cls.registered())}.")
        return super().unknown(name, others)
