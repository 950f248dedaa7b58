"""OpenAI's protocol for completions and chats."""

import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json

from cltrain.data.corpus.documents import checked_messages
from cltrain.data.schema import INPUT
from cltrain.errors import InputError
from cltrain.inference.generation.text import Completion, Continuation, Sampling, Writer
from cltrain.inference.loading import LoadedModel
from cltrain.interop.huggingface.language import PLAIN_TEMPLATE
from cltrain.serve import limits
from cltrain.serve.bodies import ChatRequest, CompletionRequest
from cltrain.serve.limits import Refusal, check_limit
from cltrain.serve.writing import Job, TokenBatcher

Json = dict[str, Any]


class Completer:
    def __init__(self, model: LoadedModel):
        self.name, self.writer = model.checkpoint.config.name, Writer(model)
        self.room = min(limits.MOST_TOKENS, self.writer.language.context)
        self.batcher = TokenBatcher(model.device, self.writer, self.room)
        has_learned_chats = model.experiment and model.schema.inputs[INPUT].corpus == "packed"
        self.is_for_chats = bool(has_learned_chats or self.writer.language.template != PLAIN_TEMPLATE)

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
        seed = body.seed and body.seed % 2**64
        return Answer(self, body, ids, Sampling(min(wanted, self.room - len(ids)), temperature, top_p, seed))


class Answer:
    def __init__(
        self, completer: Completer, body: CompletionRequest | ChatRequest, ids: list[int], sampling: Sampling
    ):
        self._batcher, self._body, self._result = completer.batcher, body, Completion()
        self._is_chat, self._prompt_tokens = isinstance(body, ChatRequest), len(ids)
        self._text = Continuation(completer.writer.language, ids, sampling, self._result)
        self._head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": completer.name,
        }

    def _pieces(self) -> AsyncGenerator[str, None]:
        stops = [self._body.stop] if isinstance(self._body.stop, str) else self._body.stop
        return self._batcher.pieces(Job(self._text, [*filter(None, stops or ())]))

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
        text = "".join([piece async for piece in self._pieces()])
        return self._object(text, True) | self._usage

    async def events(self) -> AsyncIterator[bytes]:
        def event(content: Json) -> bytes:
            return b"data: %s\n\n" % to_json(content)

        try:
            async with aclosing(self._pieces()) as pieces:
                async for piece in pieces:
                    yield event(self._object(piece, False))
        except Refusal as failure:
            yield event({"error": {"message": str(failure), "type": "server_error"}})
            return
        yield event(last := self._object("", True))
        if (self._body.stream_options or {}).get("include_usage"):
            yield event(last | {"choices": []} | self._usage)
        yield b"data: [DONE]\n\n"
