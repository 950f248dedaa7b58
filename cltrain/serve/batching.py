"""One thread runs the model, on batches of whatever samples are waiting. It never waits for more."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from cltrain.data.feeding.epochs import bucket_of
from cltrain.data.samples import Arrays
from cltrain.inference.loading import LoadedModel

_SIZES = (1, 4, 16, 64)
"""Few, since each is a program to compile, for each bucket of text lengths."""
_FULL_ENOUGH = 0.75


@dataclass(eq=False)
class _Part:
    """Samples of one request that fit one program."""

    bucket: int
    inputs: Arrays
    samples: int
    outputs: Future[Arrays] = field(default_factory=Future)


class Batcher:
    def __init__(self, model: LoadedModel):
        self._model, self._buckets = model, model.pipeline.buckets
        # Pixels become floats, since bytes and floats would need a set of programs each.
        self._types = {name: each.dtype for name, each in model.pipeline.network.inputs.items()}
        self.sizes = [size for size in _SIZES if size <= model.batch_size]
        self._waiting, self._changed, self._is_closed = list[_Part](), threading.Condition(), False
        self.ready: Future[None] = Future()
        """Done once every program is compiled."""
        self._thread = threading.Thread(target=self._work, name="cltrain-batcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Finishes what is waiting."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def __call__(self, inputs: Arrays) -> Arrays:
        """As the model's predictor, from any thread. A long request queues anew for each batch."""
        places, order, results = bucket_of(inputs, self._buckets), [], []
        for bucket in sorted(set(places.tolist())):
            for rows in self._cut(np.flatnonzero(places == bucket)):
                taken = {name: np.asarray(x[rows], self._types[name]) for name, x in inputs.items()}
                part = _Part(bucket, taken, len(rows))
                with self._changed:
                    self._waiting.append(part)
                    self._changed.notify()
                order.append(rows)
                results.append(part.outputs.result())
        back = np.argsort(np.concatenate(order))
        return {name: values[back] for name, values in _joined(results).items()}

    def _fills_a_program(self, samples: int) -> bool:
        return any(_FULL_ENOUGH * size <= samples <= size for size in self.sizes)

    def _cut(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        while len(rows):
            count = next(filter(self._fills_a_program, range(min(len(rows), self.sizes[-1]), 0, -1)))
            yield rows[:count]
            rows = rows[count:]

    def _work(self) -> None:
        try:
            self._compile()
        except BaseException as error:
            self.ready.set_exception(error)
            return
        if not self._is_closed:
            self.ready.set_result(None)
        while batch := self._next_batch():
            self._run(batch)

    def _compile(self) -> None:
        """Each program also runs once, since some drivers finish compiling only then."""
        predictor, inputs = self._model.predictor, self._model.schema.inputs

        def zeros(size: int) -> Arrays:
            return {name: np.zeros((size, *x.shape), self._types[name]) for name, x in inputs.items()}

        for bucket in range(len(self._buckets)):
            for size in self.sizes:
                if self._is_closed:
                    return
                predictor.loaded_with(zeros(size), bucket)()
        predictor(zeros(1))  # Reading a result waits for them all.

    def _next_batch(self) -> list[_Part]:
        """The oldest part, and as many others of its bucket as fill a program. The rest gain company."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            batch, samples, length = [], 0, 0
            for part in self._waiting:
                if part.bucket == self._waiting[0].bucket and samples + part.samples <= self.sizes[-1]:
                    batch.append(part)
                    samples += part.samples
                    length = len(batch) if self._fills_a_program(samples) else length
            for part in batch[:length]:
                self._waiting.remove(part)
            return batch[:length]

    def _run(self, batch: Sequence[_Part]) -> None:
        try:
            outputs = self._model.predictor(_joined([part.inputs for part in batch]))
        except Exception as error:
            if len(batch) == 1:
                batch[0].outputs.set_exception(error)
            for part in batch if len(batch) > 1 else ():  # So that only the one at fault fails.
                self._run([part])
            return
        start = 0
        for part in batch:
            part.outputs.set_result({name: x[start : start + part.samples] for name, x in outputs.items()})
            start += part.samples


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else {x: np.concatenate([part[x] for part in parts]) for x in parts[0]}
