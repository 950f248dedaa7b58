"""The loss and metrics of a whole split, with every sample counted exactly once."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from cltrain.data.feeding.epochs import bucket_of, evaluation_epochs
from cltrain.data.feeding.feed import Feed, Streaming
from cltrain.data.feeding.ranks import ALONE, Ranks, Shard
from cltrain.data.samples import Arrays, Samples
from cltrain.engine import State, Tensor, equal, floor, iota, jit, where
from cltrain.engine.backend import Amp
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import origin
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.batch import Batch
from cltrain.nn.building.tracing import Mode
from cltrain.nn.constants import LITERALS
from cltrain.tasks.objective import Objective

_log = logging.getLogger(__name__)
_POSITION, _ROWS, _SCORES = "evaluation/position", "evaluation/rows/", "evaluation/scores/"
CARRIED, _CARRY = ".carried", 2.0**20
Watcher = Callable[[Array, Arrays], None]
"""Takes a batch's rows in the split, and by output what metrics see."""


class Totals:
    """The sums behind the loss and the metrics, added up on the device over the batches of a pass."""

    def __init__(self, state: State, prefix: str, objective: Objective, samples: int):
        self._state, self._objective = state, objective
        sums = replace(objective, constants=LITERALS).sums(objective.placeholders())
        self._names = {name: prefix + name for name in sums}
        # float32 counts exactly only up to 2^24. Beyond that, whole millions are carried to a second sum.
        self._carries = samples * max(math.prod(task.shape) for task in objective.tasks.values()) > 2**24
        ends = ("", CARRIED) if self._carries else ("",)
        self.held = {prefix + name + end: each.shape for name, each in sums.items() for end in ends}
        for name, shape in self.held.items():
            state.declare(name, shape)

    def added(
        self,
        tensors: Mapping[str, Tensor],
        sums: Mapping[str, Tensor],
        first: Tensor,
        counts: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """The totals with these `sums`, if it `counts`. The `first` call of a pass starts afresh."""
        totals = {}
        with origin("metrics"):
            for name, value in sums.items():
                held = self._names[name]
                total = totals[held] = where(first, 0.0, tensors[held]) + (
                    value if counts is None else where(counts, value, 0.0)
                )
                if self._carries:
                    carry = where(total > _CARRY, floor(total * (1 / _CARRY)) * _CARRY, 0.0)
                    totals |= {
                        held: total - carry,
                        held + CARRIED: where(first, 0.0, tensors[held + CARRIED]) + carry,
                    }
        return totals

    def sums(self) -> dict[str, Array]:
        """Waits for the device."""
        return {
            name: self._state[held].astype(np.float64) + (self._state[held + CARRIED] if self._carries else 0)
            for name, held in self._names.items()
        }

    def read(self) -> dict[str, float]:
        """The loss and the metrics so far, but for those that rank a whole split."""
        return self._objective.results(self.sums())


class Evaluator:
    """Compiled once; each call measures the weights that the state then holds.

    With several ranks, each takes a share of every batch, and all get the same figures.
    """

    def __init__(
        self,
        state: State,
        pipeline: Pipeline,
        split: Samples[Array],
        batch_size: int,
        amp: Amp = "off",
        stream: Streaming = "auto",
        ranks: Ranks = ALONE,
    ):
        self._state, self._pipeline, self._samples = state, pipeline, len(split)
        self._batch_size = min(batch_size, len(split))
        self._ranks, self._warned = ranks, False
        # In rows that are sorted by class, most batches would hold nothing to compare.
        shuffle = any(task.compares_samples for task in pipeline.tasks.values())
        epochs = evaluation_epochs(len(split), batch_size, shuffle)
        self._order = epochs.order(0)[: len(split)]
        self._shard = None
        if ranks.count > 1:
            self._shard = Shard(state, "evaluation", epochs.batch_size, ranks.rank, ranks.count)
            epochs = self._shard.of(epochs)
        self._lengths = pipeline.buckets[bucket_of(split.inputs, pipeline.buckets).max()]
        self._feed = Feed(state, "evaluation", split, epochs, stream)
        self._totals = Totals(state, "evaluation/totals/", pipeline.objective, len(split))
        state.declare(_POSITION, (), "int32")
        self._program = self._feed.feeding(
            lambda lengths: jit(self._next_batch, state, amp, summing=ranks.summing), lambda: 0
        )

    def __call__(
        self, before_batch: Callable[[], None] = lambda: None, watch: Watcher | None = None
    ) -> dict[str, float]:
        """`before_batch` may raise, to leave early. `watch` is for a process that is alone."""
        self._state[_POSITION] = 0
        self._feed.rewind()
        rows: dict[str, list[Array]] = {x.removeprefix(_ROWS): [] for x in self._state if x.startswith(_ROWS)}
        objective = self._pipeline.objective
        for start in range(0, self._samples, self._batch_size):
            self._ranks.meet()  # For word of a signal or a failure.
            before_batch()
            self._program()
            if watch:
                taken = self._order[start : start + self._batch_size]
                tasks = (each for each in objective.tasks.items() if each[1].keeps_scores)
                watch(taken, {name: x.finish(self._state[_SCORES + name][: len(taken)]) for name, x in tasks})
            for name, values in objective.finished(
                {name: self._state[_ROWS + name] for name in rows}
            ).items():
                rows[name].append(values)
        by_rank = self._ranks.to_lead((self._totals.sums(), rows))
        return self._ranks.from_lead(self._results(by_rank) if by_rank else {})

    def refill(self, name: str, values: Array) -> None:
        """In later calls, the samples have these values as that input."""
        self._feed.refill(name, values)

    def _results(self, by_rank: list[tuple[dict[str, Array], dict[str, list[Array]]]]) -> dict[str, float]:
        sums = {name: np.sum([each[name] for each, _ in by_rank], axis=0) for name in by_rank[0][0]}
        self._warn_of_idle_losses(sums)
        joined = {
            name: np.concatenate([part for _, each in by_rank for part in each[name]])
            for name in by_rank[0][1]
        }
        return self._pipeline.objective.results(sums | joined)

    def _warn_of_idle_losses(self, sums: Mapping[str, Array]) -> None:
        if not self._warned and (idle := next(self._pipeline.objective.idle_losses(sums), None)):
            self._warned = True
            _log.warning(
                "%s finds nothing to measure in these %d samples, so their loss says nothing of the model. "
                "Raise data.validation or data.batch_size.",
                *(idle.type_name, self._samples),
            )

    def _next_batch(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        position, shard = tensors[_POSITION], self._shard
        objective = replace(self._pipeline.objective, shard=shard)
        with origin("batch"):
            rows = position * self._batch_size + (shard.places() if shard else iota(self._batch_size))
            raw = self._feed.batch(tensors, position, self._lengths)
            # The last batch is padded with samples that weigh nothing.
            counts = rows < self._samples
            weight = (counts & shard.is_own() if shard else counts).astype("float32")
            weights = {
                name: weight * raw.present[name] if name in raw.present else weight
                for name in objective.tasks
            }
        outputs = self._pipeline.forward(
            self._pipeline.weights_in(tensors), raw.inputs, Mode(constants=objective.constants)
        ).outputs
        batches = {name: [Batch(outputs[name], raw.targets[name], weights[name])] for name in objective.tasks}
        with origin("metrics"):
            kept = {_ROWS + name: value for name, value in objective.rows(batches).items()}
            kept |= {
                _SCORES + name: task.scores(outputs[name])
                for name, task in objective.tasks.items()
                if task.keeps_scores
            }
            sums = objective.sums(batches)
        return {_POSITION: position + 1, **self._totals.added(tensors, sums, equal(position, 0)), **kept}
