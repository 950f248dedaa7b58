"""The loss and metrics of a whole split, with every sample counted exactly once."""

import logging
from collections.abc import Callable, Mapping

import numpy as np

from cltrain.data.epochs import evaluation_epochs
from cltrain.data.feed import Feed
from cltrain.data.ranks import ALONE, Ranks
from cltrain.data.section import Streaming
from cltrain.data.shares import Share
from cltrain.data.splits import Split
from cltrain.engine import State, Tensor, equal, iota, jit
from cltrain.engine.backend import Amp
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import origin
from cltrain.experiment.pipeline import Pipeline
from cltrain.inference.totals import Totals
from cltrain.nn.batch import Batch

_log = logging.getLogger(__name__)
_POSITION, _ROWS, _OUTPUT = "evaluation/position", "evaluation/rows/", "evaluation/output"
Watcher = Callable[[Array, Array], None]
"""Takes a batch's rows in the split, and its outputs as metrics see them."""


class Evaluator:
    """Compiled once; each call measures the weights that the state then holds.

    With several ranks, each takes a share of every batch, and all get the same figures.
    """

    def __init__(
        self,
        state: State,
        pipeline: Pipeline,
        split: Split,
        batch_size: int,
        amp: Amp = "off",
        stream: Streaming = "auto",
        ranks: Ranks = ALONE,
    ):
        self._state, self._pipeline, self._samples = state, pipeline, len(split)
        self._batch_size = min(batch_size, len(split))
        self._ranks, self._warned = ranks, False
        # In rows that are sorted by class, most batches would hold nothing to compare.
        epochs = evaluation_epochs(len(split), batch_size, shuffle=pipeline.objective.compares_samples)
        self._order = epochs.order(0)[: len(split)]
        self._share = None
        if ranks.count > 1:
            self._share = Share(state, "evaluation", epochs.batch_size, ranks.rank, ranks.count)
            epochs = self._share.of(epochs)
        self._feed = Feed(state, "evaluation", split, epochs, stream)
        self._totals = Totals(state, "evaluation/totals/", pipeline, split)
        state.declare(_POSITION, (), "int32")
        self._program = self._feed.feeding(
            jit(self._next_batch, state, amp, summing=ranks.summing), lambda: 0
        )

    def __call__(
        self, before_batch: Callable[[], None] = lambda: None, watch: Watcher | None = None
    ) -> dict[str, float]:
        """`before_batch` may raise, to leave early. `watch` is for a process that is alone."""
        self._state[_POSITION] = 0
        self._feed.rewind()
        rows: dict[str, list[Array]] = {name: [] for name in self._state if name.startswith(_ROWS)}
        for start in range(0, self._samples, self._batch_size):
            self._ranks.meet()  # For word of a signal or a failure.
            before_batch()
            self._program()
            if watch:
                taken = self._order[start : start + self._batch_size]
                watch(taken, self._state[_OUTPUT][: len(taken)])
            for name, parts in rows.items():
                parts.append(self._state[name])
        by_rank = self._ranks.to_lead((self._totals.sums(), rows))
        return self._ranks.from_lead(self._results(by_rank) if by_rank else {})

    def _results(self, by_rank: list[tuple[dict[str, Array], dict[str, list[Array]]]]) -> dict[str, float]:
        sums = {name: np.sum([each[name] for each, _ in by_rank], axis=0) for name in by_rank[0][0]}
        self._warn_of_idle_losses(sums)
        joined = {
            name.removeprefix(_ROWS): np.concatenate([part for _, each in by_rank for part in each[name]])
            for name in by_rank[0][1]
        }
        return self._pipeline.objective.results(sums | joined)

    def _warn_of_idle_losses(self, sums: Mapping[str, Array]) -> None:
        if not self._warned and (idle := self._pipeline.objective.idle_losses(sums)):
            self._warned = True
            _log.warning(
                "%s finds nothing to measure in these %d samples, so their loss says nothing of the model. "
                "Raise data.validation or data.batch_size.",
                *(idle[0].type_name, self._samples),
            )

    def _next_batch(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        position, share = tensors[_POSITION], self._share
        objective = self._pipeline.objective.across(share)
        with origin("batch"):
            rows = position * self._batch_size + (share.places() if share else iota(self._batch_size))
            raw, target = self._feed.batch(tensors, position)
            # The last batch is padded with samples that weigh nothing.
            counts = rows < self._samples
            weight = (counts & share.is_own() if share else counts).astype("float32")
        output = self._pipeline.forward(self._pipeline.weights_in(tensors), raw).output
        batch = Batch(output, target, weight)
        with origin("metrics"):
            kept = {_ROWS + name: value for name, value in objective.rows(batch).items()}
            kept[_OUTPUT] = objective.judged(output)
            sums = objective.sums(batch)
        return {_POSITION: position + 1, **self._totals.added(tensors, sums, equal(position, 0)), **kept}
