"""A step of several batches: one program adds up each batch's gradients, and another applies their mean.

The sums start afresh in each step, and a run stops only between steps, so no checkpoint holds them.
"""

from collections.abc import Collection

from cltrain.engine import Program, Tensor, equal, where
from cltrain.engine.backend import KernelTime
from cltrain.engine.graph.tensor import placeholder
from cltrain.optim.optimizers import Tensors

TAKEN = "accumulated/batches"  # Of the present step.
_LOSS, _GRADIENT, _STATISTIC = "accumulated/loss", "accumulated/gradient/", "accumulated/statistic/"
_SUM = "accumulated/sum/"


def _so_far(tensors: Tensors, name: str, at_first: Tensor | float, like: Tensor) -> Tensor:
    return where(equal(tensors[TAKEN], 0), at_first, placeholder(name, like.shape))


def pending_statistics(tensors: Tensors, committed: Tensors) -> dict[str, Tensor]:
    """The statistics as this step's earlier batches left them. They wait, since the step may be skipped."""
    return {name: _so_far(tensors, _STATISTIC + name, value, value) for name, value in committed.items()}


def added(
    tensors: Tensors, loss: Tensor, gradients: Tensors, statistics: Tensors, sums: Tensors
) -> dict[str, Tensor]:
    """`sums` are those of the loss and the metrics, if they are to wait for the end of the step."""
    terms = {_LOSS: loss, **{_GRADIENT + name: gradient for name, gradient in gradients.items()}}
    terms |= {_SUM + name: value for name, value in sums.items()}
    return {
        **{name: _so_far(tensors, name, 0.0, term) + term for name, term in terms.items()},
        **{_STATISTIC + name: value for name, value in statistics.items()},
        TAKEN: tensors[TAKEN] + 1,
    }


def gathered(tensors: Tensors, trainable: Collection[str]) -> tuple[Tensor, Tensors, Tensors]:
    """The step's mean loss and gradients, and the statistics after its last batch."""
    share = 1 / tensors[TAKEN].astype("float32")
    gradients = {name: tensors[_GRADIENT + name] * share for name in trainable}
    statistics = {
        name.removeprefix(_STATISTIC): value for name, value in tensors.items() if name.startswith(_STATISTIC)
    }
    return tensors[_LOSS] * share, gradients, statistics


def gathered_sums(tensors: Tensors) -> dict[str, Tensor]:
    return {name.removeprefix(_SUM): value for name, value in tensors.items() if name.startswith(_SUM)}


class Accumulating(Program):
    def __init__(self, batch: Program, times: int, update: Program):
        self._batch, self._times, self._update = batch, times, update
        self.launches = batch.launches * times + update.launches
        self.scratch_bytes = batch.scratch_bytes + update.scratch_bytes

    def __call__(self) -> None:
        for _ in range(self._times):
            self._batch()
        self._update()

    def profile(self, runs: int = 10) -> list[KernelTime]:
        return self._batch.profile(runs) * self._times + self._update.profile(runs)

    def sources(self) -> dict[str, str]:
        return self._batch.sources() | {
            f"update_{name}": text for name, text in self._update.sources().items()
        }
