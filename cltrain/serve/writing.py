"""One thread runs a language model, and gives every answer that is being written its next token."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from cltrain.engine import Device
from cltrain.engine.graph.dtypes import Array
from cltrain.inference.generation.decoder import BATCH
from cltrain.inference.generation.text import Continuation, Writer
from cltrain.serve.limits import failure
from cltrain.serve.worker import Worker

_MOST_AT_ONCE = 4 * BATCH
_numbers = itertools.count()


class Job:
    """One answer. Its pieces pass from the model's thread to the event loop that made it."""

    def __init__(self, text: Continuation, stops: Sequence[str]):
        self.text, self.number, self.is_wanted = text, next(_numbers) % 2**31, True
        self.coming, self._loop = asyncio.Queue[str | Exception | None](), asyncio.get_running_loop()
        self._stops, self._held = stops, ""

    def add(self, logits: Array) -> None:
        """Text that may be the start of a stop is held back."""
        held = self._held + self.text.add(logits)
        if places := [held.index(stop) for stop in self._stops if stop in held]:
            self.text.result.stop, held = "end", held[: min(places)]
        unsure = 0 if self.text.is_done else max(map(len, self._stops), default=1) - 1
        ready = max(len(held) - unsure, 0)
        self._held = held[ready:]
        if ready:
            self._send(held[:ready])
        if self.text.is_done:
            self.end()

    def end(self, error: Exception | None = None) -> None:
        self.is_wanted = False
        self._send(error)

    def _send(self, item: str | Exception | None) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody listens.
            self._loop.call_soon_threadsafe(self.coming.put_nowait, item)


class TokenBatcher(Worker[Job]):
    def __init__(self, device: Device, writer: Writer, room: int):
        super().__init__(device)
        self._writer, self._room = writer, room

    async def pieces(self, job: Job) -> AsyncGenerator[str, None]:
        """The model moves on as soon as nobody listens."""
        self._put(job)
        try:
            while isinstance(item := await job.coming.get(), str):
                yield item
            if item:
                raise failure(item)
        finally:
            job.is_wanted = False

    def _compile(self) -> None:
        self._writer.warm_up(self._room)
        self._decoder = self._writer.prepare(self._room, 0)
        self._decoder.logits_of({number: [0] for number in range(min(self._room, BATCH))})

    def _next_batch(self) -> list[Job]:
        """The oldest that fit the cache together, so that the oldest of all never waits."""
        self._waiting[:] = [job for job in self._waiting if job.is_wanted]
        ends = itertools.accumulate(len(job.text.tokens) for job in self._waiting[:_MOST_AT_ONCE])
        return self._waiting[: sum(end <= self._decoder.capacity for end in ends)]

    def _run(self, batch: Sequence[Job]) -> None:
        found = self._decoder.logits_of({job.number: job.text.tokens for job in batch})
        for job, logits in zip(batch, found, strict=True):
            try:
                job.add(logits)
            except Exception as error:
                job.end(error)

    def _fail(self, item: Job, error: Exception) -> None:
        item.end(error)
