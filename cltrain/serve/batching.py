"""Which of the waiting samples share a batch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from cltrain.data.feeding.epochs import bucket_of
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.inference.loading import LoadedModel
from cltrain.serve.shapes import with_shapes
from cltrain.serve.worker import Worker

_FULL_ENOUGH = 0.75


@dataclass(eq=False)
class _Part:
    """Samples of one request that fit one program."""

    bucket: int
    inputs: Arrays
    samples: int
    outputs: Future[Arrays] = field(default_factory=Future)


class Batcher(Worker[_Part]):
    def __init__(self, model: LoadedModel):
        super().__init__(model.device)
        self._model, self._sizes = with_shapes(model)
        self._buckets = self._model.pipeline.buckets
        # Pixels become floats, since bytes and floats would need a set of programs each.
        self._types = {name: each.dtype for name, each in model.pipeline.network.inputs.items()}

    def __call__(self, inputs: Arrays) -> Arrays:
        """As the model's predictor, from any thread. A long request queues anew for each batch."""
        places, order, results = bucket_of(inputs, self._buckets), [], []
        for bucket in sorted(set(places.tolist())):
            for rows in _cut(np.flatnonzero(places == bucket), self._sizes[bucket]):
                taken = {name: np.asarray(x[rows], self._types[name]) for name, x in inputs.items()}
                self._put(part := _Part(bucket, taken, len(rows)))
                order.append(rows)
                results.append(part.outputs.result())
        back = np.argsort(np.concatenate(order))
        return {name: values[back] for name, values in _joined(results).items()}

    def _compile(self) -> None:
        predictor, inputs = self._model.predictor, self._model.schema.inputs

        def zeros(size: int) -> Arrays:
            return {name: np.zeros((size, *x.shape), self._types[name]) for name, x in inputs.items()}

        shapes = [(bucket, size) for bucket, sizes in enumerate(self._sizes) for size in sizes]
        with predictor.state.compiling():
            programs = [
                predictor.loaded_with(zeros(n), bucket) for bucket, n in shapes if not self._is_closed
            ]
        for program in programs:
            program()
        if programs:
            predictor(zeros(1))  # Reading a result waits for them all.

    def _next_batch(self) -> list[_Part]:
        """The oldest part, and as many others of its bucket as fill a program. The rest gain company."""
        batch, samples, length = [], 0, 0
        for part in self._waiting:
            sizes = self._sizes[part.bucket]
            if part.bucket == self._waiting[0].bucket and samples + part.samples <= sizes[-1]:
                batch.append(part)
                samples += part.samples
                length = len(batch) if _fills_a_program(samples, sizes) else length
        for part in batch[:length]:
            self._waiting.remove(part)
        return batch[:length]

    def _fail(self, item: _Part, error: Exception) -> None:
        item.outputs.set_exception(error)

    def _run(self, batch: Sequence[_Part]) -> None:
        outputs = self._model.predictor(_joined([part.inputs for part in batch]))
        start = 0
        for part in batch:
            part.outputs.set_result({name: x[start : start + part.samples] for name, x in outputs.items()})
            start += part.samples


def _fills_a_program(samples: int, sizes: Sequence[int]) -> bool:
    return any(_FULL_ENOUGH * size <= samples <= size for size in sizes)


def _cut(rows: Array, sizes: Sequence[int]) -> Iterator[Array]:
    while len(rows):
        count = next(n for n in range(min(len(rows), sizes[-1]), 0, -1) if _fills_a_program(n, sizes))
        yield rows[:count]
        rows = rows[count:]


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else {x: np.concatenate([part[x] for part in parts]) for x in parts[0]}
