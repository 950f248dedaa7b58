"""From a prompt or a chat to the text that follows, a piece at a time."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cltrain.data.features.tokens import language_of
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError, RunError
from cltrain.inference.generation.decoder import Decoder
from cltrain.inference.loading import LoadedModel
from cltrain.interop.huggingface.language import Language, Messages

_FEWEST_HELD = 128


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 200
    temperature: float = 0.7
    """With 0, the likeliest token is taken."""
    top_p: float = 0.9
    seed: int | None = None

    def draw(self, logits: Array, generator: np.random.Generator) -> int:
        if not np.isfinite(highest := logits.max()):
            raise RunError("the model's scores are not finite, so it cannot write.")
        if not self.temperature:
            return int(logits.argmax())
        with np.errstate(over="ignore"):
            shares = np.exp((logits - highest).astype(np.float64) / self.temperature)
        # The others cannot be among the first top_p, and sorting them would take longer than a step.
        likely = np.flatnonzero(shares >= (1 - self.top_p) * (total := shares.sum()) / len(shares))
        likely = likely[np.argsort(-shares[likely], kind="stable")] if self.top_p < 1 else likely
        ends = np.cumsum(shares[likely])
        ends = ends[: np.searchsorted(ends, self.top_p * total) + 1]
        return int(likely[np.searchsorted(ends, generator.random() * ends[-1])])


@dataclass
class Completion:
    """It fills as its pieces are taken."""

    text: str = ""
    tokens: list[int] = field(default_factory=list)
    """With the end token, if one came."""
    seconds: float = 0.0
    stop: Literal["end", "max_tokens", "context"] = "max_tokens"


class Continuation:
    """A text that grows by a token at a time."""

    def __init__(self, language: Language, prompt: Sequence[int], sampling: Sampling, result: Completion):
        self._language, self._sampling, self.result = language, sampling, result
        self.tokens = list(prompt)
        self._generator, self._size = np.random.default_rng(sampling.seed), language.tokens.get_vocab_size()
        # A token's text may depend on the one before it, and a character may take several tokens.
        self._unshown, self._known = self.tokens[-4:], len(language.tokens.decode(self.tokens[-4:]))

    @property
    def is_done(self) -> bool:
        return self.result.stop != "max_tokens" or len(self.result.tokens) >= self._sampling.max_tokens

    def add(self, logits: Array) -> str:
        """Draws the next token, and gives the text that has become whole with it."""
        language, result = self._language, self.result
        result.tokens.append(token := self._sampling.draw(logits[: self._size], self._generator))
        self.tokens.append(token)
        if token in language.ends:
            result.stop = "end"
        else:
            self._unshown.append(token)
            if len(self.tokens) > language.context and not self.is_done:
                result.stop = "context"
        piece = language.tokens.decode(self._unshown)[self._known :]
        if not piece or (piece.endswith("\ufffd") and not self.is_done):
            return ""
        self._unshown, result.text = self._unshown[-4:], result.text + piece
        self._known = len(language.tokens.decode(self._unshown))
        return piece


class Writer:
    def __init__(self, model: LoadedModel):
        if (language := language_of(model.schema.features)) is None:
            raise InputError(
                f"{model.path} is no language model, so it cannot generate text. Use `cltrain predict`."
            )
        self.language, self._model = language, model
        self._decoder: Decoder | None = None

    def tokens_of(self, prompt: str | Messages) -> list[int]:
        language = self.language
        try:
            text = prompt if isinstance(prompt, str) else language.render(prompt, asks=True)
        except ValueError as fault:
            raise InputError(f"{fault}.") from None
        text = text.encode(errors="replace").decode()  # Arguments may hold bytes that are no text.
        return language.tokens.encode(text, add_special_tokens=isinstance(prompt, str)).ids or [
            *language.ends[:1]
        ]

    def encode(self, prompt: str | Messages) -> list[int]:
        """Refuses a prompt that the model cannot take."""
        if not 0 < len(ids := self.tokens_of(prompt)) <= self.language.context:
            raise InputError(
                f"the prompt has {len(ids):,} tokens, and the model takes 1 to {self.language.context:,}."
            )
        return ids

    def prepare(self, prompt_tokens: int, new_tokens: int) -> Decoder:
        """Each token reads the whole cache, so that is only as large as the text needs."""
        needed = min(prompt_tokens + new_tokens, self.language.context)
        if self._decoder is None or self._decoder.capacity < needed:
            capacity = min(max(1 << (needed - 1).bit_length(), _FEWEST_HELD), self.language.context)
            model, self._decoder = self._model, None
            self._decoder = Decoder(model.device, model.pipeline, model.checkpoint.weights, capacity)
        self._decoder.prepare(prompt_tokens)
        return self._decoder

    def warm_up(self, tokens: int) -> None:
        """For any text of up to so many. Some drivers finish compiling only when a program first runs."""
        self.prepare(tokens, 0).logits([0] * min(tokens, 16))

    def pieces(self, prompt: Sequence[int], sampling: Sampling, result: Completion) -> Iterator[str]:
        decoder = self.prepare(len(prompt), sampling.max_tokens)
        text = Continuation(self.language, prompt, sampling, result)
        while not text.is_done:
            began = time.perf_counter()
            piece = text.add(decoder.logits(text.tokens))
            result.seconds += time.perf_counter() - began
            if piece:
                yield piece

    def complete(self, prompt: Sequence[int], sampling: Sampling) -> Completion:
        result = Completion()
        list(self.pieces(prompt, sampling, result))
        return result
