"""One thread runs the model, on batches of whatever samples are waiting. It never waits for more."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from cltrain.data.feeding.epochs import Lengths, bucket_of
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.inference.loading import LoadedModel

_SIZES = (1, 4, 16, 64)
"""Few, since each is a program to compile, for each bucket of text lengths."""
_FULL_ENOUGH = 0.75
_MOST_VALUES, _MOST_CPU_TOKENS = 2**22, 1024
"""A larger batch would be no faster for each sample."""
_SHORT_TEXTS = (16, 32, 48)
"""Queries are far shorter than what a pretrained model takes, and padding costs as much as text."""


@dataclass(eq=False)
class _Part:
    """Samples of one request that fit one program."""

    bucket: int
    inputs: Arrays
    samples: int
    outputs: Future[Arrays] = field(default_factory=Future)


class Batcher:
    def __init__(self, model: LoadedModel):
        self._model = model = _with_short_buckets(model)
        self.device, self._buckets = model.device, model.pipeline.buckets
        # Pixels become floats, since bytes and floats would need a set of programs each.
        self._types = {name: each.dtype for name, each in model.pipeline.network.inputs.items()}
        self._sizes = [_sizes_for(model, lengths) for lengths in self._buckets]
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
            for rows in _cut(np.flatnonzero(places == bucket), self._sizes[bucket]):
                taken = {name: np.asarray(x[rows], self._types[name]) for name, x in inputs.items()}
                part = _Part(bucket, taken, len(rows))
                with self._changed:
                    self._waiting.append(part)
                    self._changed.notify()
                order.append(rows)
                results.append(part.outputs.result())
        back = np.argsort(np.concatenate(order))
        return {name: values[back] for name, values in _joined(results).items()}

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
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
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


def _with_short_buckets(model: LoadedModel) -> LoadedModel:
    pipeline = model.pipeline
    longest = max((each.shape[0] for each in pipeline.network.inputs.values() if each.vocabulary), default=0)
    parts = {*pipeline.bucket_parts, *(Fraction(longest, n) for n in _SHORT_TEXTS if 4 * n < longest)}
    return replace(model, pipeline=replace(pipeline, bucket_parts=tuple(sorted(parts, reverse=True))))


def _sizes_for(model: LoadedModel, lengths: Lengths) -> list[int]:
    inputs = model.pipeline.network.inputs
    most = min(model.batch_size, _MOST_VALUES // sum(math.prod(each.shape) for each in inputs.values()))
    tokens = sum(lengths.get(name, each.shape[0]) for name, each in inputs.items() if each.vocabulary)
    if tokens and model.device.kind == "cpu":
        most = min(most, _MOST_CPU_TOKENS // tokens)
    return [size for size in _SIZES if size <= max(most, 1)]


def _fills_a_program(samples: int, sizes: Sequence[int]) -> bool:
    return any(_FULL_ENOUGH * size <= samples <= size for size in sizes)


def _cut(rows: Array, sizes: Sequence[int]) -> Iterator[Array]:
    while len(rows):
        count = next(n for n in range(min(len(rows), sizes[-1]), 0, -1) if _fills_a_program(n, sizes))
        yield rows[:count]
        rows = rows[count:]


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else {x: np.concatenate([part[x] for part in parts]) for x in parts[0]}
