"""The sums behind the loss and the metrics, added up on the device over the batches of a pass."""

from collections.abc import Mapping

from cltrain.data.splits import Split
from cltrain.engine import State, Tensor, where
from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.batch import Batch


class Totals:
    def __init__(self, state: State, prefix: str, pipeline: Pipeline, split: Split):
        self._state, self._objective = state, pipeline.objective
        target, dtype = as_array(split.wanted[:1])
        output = placeholder("output", (1, *pipeline.network.output_shape))
        sums = self._objective.sums(Batch(output, placeholder("target", target.shape, dtype)))
        self.names = {name: prefix + name for name in sums}
        for name, tensor in sums.items():
            state.declare(self.names[name], tensor.shape)

    def added(
        self,
        tensors: Mapping[str, Tensor],
        sums: Mapping[str, Tensor],
        first: Tensor,
        counts: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """The totals with these `sums`, if it `counts`. The `first` call of a pass starts afresh."""
        with origin("metrics"):
            return {
                self.names[name]: where(first, 0.0, tensors[self.names[name]])
                + (value if counts is None else where(counts, value, 0.0))
                for name, value in sums.items()
            }

    def sums(self) -> dict[str, Array]:
        """Waits for the device."""
        return {name: self._state[held] for name, held in self.names.items()}

    def read(self) -> dict[str, float]:
        """The loss and the metrics so far, but for those that rank a whole split."""
        return self._objective.results(self.sums())
