"""OpenAI's protocol for completions and chats. One thread writes the answers, one after another."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json

from cltrain.data.corpus.documents import checked_messages
from cltrain.data.schema import INPUT
from cltrain.errors import CltrainError, InputError
from cltrain.inference.generation.text import Completion, Sampling, Writer
from cltrain.inference.loading import LoadedModel
from cltrain.interop.huggingface.language import PLAIN_TEMPLATE
from cltrain.serve import limits
from cltrain.serve.bodies import ChatRequest, CompletionRequest
from cltrain.serve.limits import Refusal, check_limit

_log = logging.getLogger(__name__)
Json = dict[str, Any]


class Completer:
    """To the server it is a service and its batcher in one."""

    def __init__(self, model: LoadedModel):
        self.name, self.device, self.batcher = model.checkpoint.config.name, model.device, self
        self.writer, self._thread = Writer(model), ThreadPoolExecutor(1, "cltrain-writer")
        self.room = min(limits.MOST_TOKENS, self.writer.language.context)
        has_learned_chats = model.experiment and model.schema.inputs[INPUT].corpus == "packed"
        self.is_for_chats = bool(has_learned_chats or self.writer.language.template != PLAIN_TEMPLATE)
        self.ready: Future[None] = Future()

    def start(self) -> None:
        def compiled(work: Future[None]) -> None:
            self.ready.set_exception(error) if (error := work.exception()) else self.ready.set_result(None)

        self._thread.submit(self.writer.warm_up, self.room).add_done_callback(compiled)

    def close(self) -> None:
        self._thread.shutdown()

    def accept(self, body: CompletionRequest | ChatRequest) -> "Answer":
        """Refuses all that it will refuse, so that a stream need not."""
        try:
            prompt = checked_messages(body.messages) if isinstance(body, ChatRequest) else body.prompt
        except ValueError as fault:
            raise InputError(f"messages: {fault}.") from None
        characters = len(prompt) if isinstance(prompt, str) else sum(len(x["content"]) + 1 for x in prompt)
        check_limit(characters, limits.MOST_CHARACTERS, "characters")
        check_limit(
            len(ids := self.writer.tokens_of(prompt)), self.room - 1, "tokens in its prompt", "Shorten it."
        )
        if not ids:
            raise InputError("prompt: expected some text.")
        wanted = (
            body.max_completion_tokens
            or body.max_tokens
            or (self.room if isinstance(body, ChatRequest) else 16)
        )
        temperature, top_p = (1.0 if each is None else each for each in (body.temperature, body.top_p))
        return Answer(
            self, body, ids, Sampling(min(wanted, self.room - len(ids)), temperature, top_p, body.seed)
        )

    async def pieces(self, pieces: Iterator[str]) -> AsyncIterator[str]:
        """Takes them in the model's thread, which moves on as soon as nobody listens."""
        loop, coming, is_wanted = asyncio.get_running_loop(), asyncio.Queue[str | None](), True

        def write() -> None:
            try:
                while is_wanted and (piece := next(pieces, None)) is not None:
                    loop.call_soon_threadsafe(coming.put_nowait, piece)
            finally:
                loop.call_soon_threadsafe(coming.put_nowait, None)

        work = loop.run_in_executor(self._thread, write)
        try:
            while (piece := await coming.get()) is not None:
                yield piece
            await work
        except Exception as error:
            _log.error("A request failed: %s: %s", type(error).__name__, error)
            reason = str(error) if isinstance(error, CltrainError) else f"unexpected {type(error).__name__}."
            raise Refusal(500, f"the request failed: {reason}") from None
        finally:
            is_wanted = False


class Answer:
    def __init__(
        self, completer: Completer, body: CompletionRequest | ChatRequest, ids: list[int], sampling: Sampling
    ):
        self._completer, self._body, self._prompt_tokens, self._result = (
            completer,
            body,
            len(ids),
            Completion(),
        )
        self._is_chat, stops = (
            isinstance(body, ChatRequest),
            [body.stop] if isinstance(body.stop, str) else body.stop,
        )
        self._pieces = self._until(
            completer.writer.pieces(ids, sampling, self._result), [*filter(None, stops or ())]
        )
        self._head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": completer.name,
        }

    def _until(self, pieces: Iterator[str], stops: Sequence[str]) -> Iterator[str]:
        """Text that may be the start of a stop is held back."""
        held, longest = "", max(map(len, stops), default=1)
        for piece in pieces:
            held += piece
            if places := [held.index(stop) for stop in stops if stop in held]:
                self._result.stop, held = "end", held[: min(places)]
                break
            ready = max(len(held) - longest + 1, 0)
            yield held[:ready]
            held = held[ready:]
        yield held

    def _object(self, text: str, is_done: bool) -> Json:
        reason = ("stop" if self._result.stop == "end" else "length") if is_done else None
        choice: Json = {"index": 0, "finish_reason": reason, "logprobs": None}
        if not self._is_chat:
            return self._head | {"object": "text_completion", "choices": [choice | {"text": text}]}
        kind, key = (
            ("chat.completion.chunk", "delta") if self._body.stream else ("chat.completion", "message")
        )
        return self._head | {
            "object": kind,
            "choices": [choice | {key: {"role": "assistant", "content": text}}],
        }

    @property
    def _usage(self) -> Json:
        counts = {"prompt_tokens": self._prompt_tokens, "completion_tokens": len(self._result.tokens)}
        return {"usage": counts | {"total_tokens": sum(counts.values())}}

    async def whole(self) -> Json:
        text = "".join([piece async for piece in self._completer.pieces(self._pieces)])
        return self._object(text, True) | self._usage

    async def events(self) -> AsyncIterator[bytes]:
        def event(content: Json) -> bytes:
            return b"data: %s\n\n" % to_json(content)

        try:
            async with aclosing(self._completer.pieces(self._pieces)) as pieces:  # type: ignore[type-var]
                async for piece in pieces:
                    if piece:
                        yield event(self._object(piece, False))
        except Refusal as failure:
            yield event({"error": {"message": str(failure), "type": "server_error"}})
            return
        yield event(last := self._object("", True))
        if (self._body.stream_options or {}).get("include_usage"):
            yield event(last | {"choices": []} | self._usage)
        yield b"data: [DONE]\n\n"
