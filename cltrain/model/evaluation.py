"""The loss and metrics of a whole split, with every sample counted exactly once."""

from collections.abc import Mapping

from cltrain.data.feed import ResidentSplit
from cltrain.data.splits import Split
from cltrain.engine import State, Tensor, equal, iota, jit
from cltrain.engine.backend import Amp
from cltrain.engine.graph.tensor import origin
from cltrain.model.pipeline import Pipeline
from cltrain.model.totals import Totals
from cltrain.nn.batch import Batch

_POSITION = "evaluation/position"


class Evaluator:
    """Compiled once; each call measures the weights that the state then holds."""

    def __init__(self, state: State, pipeline: Pipeline, split: Split, batch_size: int, amp: Amp = "off"):
        self._state, self._pipeline, self._samples = state, pipeline, len(split)
        self._batch_size = min(batch_size, len(split))
        self._resident = ResidentSplit(state, "evaluation", split)
        self._totals = Totals(state, "evaluation/totals/", pipeline, split)
        state.declare(_POSITION, (), "int32")
        self._program = jit(self._next_batch, state, amp)

    def __call__(self) -> dict[str, float]:
        self._state[_POSITION] = 0
        for _ in range(0, self._samples, self._batch_size):
            self._program()
        return self._totals.read()

    def _next_batch(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        position = tensors[_POSITION]
        with origin("batch"):
            rows = position * self._batch_size + iota(self._batch_size)
            raw, target = self._resident.take(tensors, rows)
            # The last batch is padded with samples that weigh nothing.
            weight = (rows < self._samples).astype("float32")
        output = self._pipeline.forward(self._pipeline.weights_in(tensors), raw).output
        totals = self._totals.added(tensors, Batch(output, target, weight), first=equal(position, 0))
        return {_POSITION: position + 1, **totals}
