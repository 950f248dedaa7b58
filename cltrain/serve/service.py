"""A model's answers to requests, which `predict`'s own code reads and decodes. Any thread may call it."""

import base64
import io
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cltrain.data.arrays import Chunk
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import InputError
from cltrain.inference.loading import LoadedModel
from cltrain.inference.prediction.files import Predictions, Request
from cltrain.inference.prediction.gallery import embedding_output
from cltrain.serve import limits
from cltrain.serve.batching import Batcher
from cltrain.serve.bodies import Given, Options
from cltrain.serve.limits import check_limit
from cltrain.serve.reading import Reading, forms_of
from cltrain.tasks.base import Task, shortest

Computed = Iterator[tuple[Chunk[Arrays], Arrays]]
_FEWEST_ALLOWED = 16


class _Rows(Predictions):
    """Those of `predict --json`, for outputs that come from the batcher."""

    def __init__(self, model: LoadedModel, options: Options, computed: Computed):
        super().__init__(model, Request((), **dict(options)))
        self._given = computed

    def _computed(self, files: Sequence[Path]) -> Computed:
        return self._given


class Service:
    def __init__(self, model: LoadedModel):
        model = model.with_dialect(most_values=limits.MOST_SERIES_VALUES)
        self.model, self.batcher, self.forms = model, Batcher(model), forms_of(model.schema)
        self.name = model.checkpoint.config.name
        pipeline = model.pipeline
        outputs = sum(math.prod(task.prediction_shape) for task in pipeline.tasks.values())
        self.most_samples = max(_FEWEST_ALLOWED, min(limits.MOST_ROWS, limits.MOST_OUTPUTS // outputs))
        self.embedding = embedding_output(model)
        """The output that holds embeddings, if any does."""
        raw = {name: placeholder(name, (1, *x.shape), x.dtype) for name, x in pipeline.network.inputs.items()}
        self._checks_ids = bool(pipeline.lookups(raw))  # Checking traces the network, which is slow.
        self._pixels, self._fewer_pixels = 0, threading.Condition()
        try:
            self._has_rows = bool(_Rows(model, Options(), iter(())))
        except InputError:
            self._has_rows = False

    def predict(self, given: Given, options: Options) -> list[dict[str, Any]]:
        with self._computing(given) as computed:
            if self._has_rows:
                return list(_Rows(self.model, options, computed).records())
            if options != Options():
                raise InputError("this model's answers are no rows of a table, so it takes no options.")
            return [record for chunk, outputs in computed for record in self._whole(chunk, outputs)]

    def embed(self, given: Given) -> tuple[Array, int]:
        """The embeddings, and how many tokens the model read."""
        assert self.embedding is not None
        texts = [name for name, each in self.model.schema.inputs.items() if each.vocabulary]
        parts, tokens = [], 0
        with self._computing(given) as computed:
            for chunk, outputs in computed:
                parts.append(outputs[self.embedding])
                tokens += sum(int(np.count_nonzero(chunk.inputs[name])) for name in texts)
        return np.concatenate(parts), tokens

    @contextmanager
    def _computing(self, given: Given) -> Iterator[Computed]:
        with Reading(self.model, self.forms) as reading:
            try:
                chunks = reading.chunks(given)
                with self._room_for(reading.pixels):
                    yield self._outputs(chunks, reading)
            except InputError as error:
                status = error.status if isinstance(error, limits.Refusal) else 422
                raise limits.Refusal(status, reading.as_given(str(error))) from None

    @contextmanager
    def _room_for(self, pixels: int) -> Iterator[None]:
        """A small file can hold a huge photo, so only a few of those are in memory at once."""
        with self._fewer_pixels:
            self._fewer_pixels.wait_for(lambda: self._pixels + pixels <= 2 * limits.MOST_PIXELS)
            self._pixels += pixels
        try:
            yield
        finally:
            with self._fewer_pixels:
                self._pixels -= pixels
                self._fewer_pixels.notify_all()

    def _outputs(self, chunks: Iterator[Chunk[Arrays]], reading: Reading) -> Computed:
        samples = 0
        for chunk in chunks:
            if chunk.broken:
                raise InputError(f"{'; '.join(chunk.broken)}.")
            samples += len(chunk.names)
            check_limit(samples, self.most_samples, "or more samples")
            if self._checks_ids:
                self.model.pipeline.check_ids(chunk.inputs, "the request")
            yield reading.with_given_names(chunk), self.batcher(chunk.inputs)

    def _whole(self, chunk: Chunk[Arrays], outputs: Arrays) -> Iterator[dict[str, Any]]:
        """What `predict` writes to files: a mask as a PNG of its photo's size, and else the numbers."""
        tasks = self.model.pipeline.tasks
        for row, name in enumerate(chunk.names):
            record: dict[str, Any] = {"input": name}
            for output, task in tasks.items():
                values = outputs[output][row]
                if task.draws_masks and values.ndim == 3:
                    size = chunk.sizes[row] if chunk.sizes else values.shape[:2]
                    record["mask" if len(tasks) == 1 else f"{output}_mask"] = _png(task, values, size)
                else:
                    record[output] = np.reshape(shortest(values.ravel()), values.shape).tolist()
            yield record


def _png(task: Task, prediction: Array, size: tuple[int, int]) -> str:
    Image.fromarray(task.draw(prediction, size)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getbuffer()).decode()
