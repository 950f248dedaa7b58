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
from cltrain.interop.huggingface.language import Messages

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
        decoder, tokens = self.prepare(len(prompt), sampling.max_tokens), self.language.tokens
        generator, size = np.random.default_rng(sampling.seed), tokens.get_vocab_size()
        # A token's text may depend on the one before it, and a character may take several tokens.
        unshown, known = [*prompt[-4:]], len(tokens.decode(prompt[-4:]))
        while len(result.tokens) < sampling.max_tokens and result.stop == "max_tokens":
            began = time.perf_counter()
            result.tokens.append(
                token := sampling.draw(decoder.logits([*prompt, *result.tokens])[:size], generator)
            )
            if token in self.language.ends:
                result.stop = "end"
            else:
                unshown.append(token)
                if len(prompt) + len(result.tokens) > self.language.context:
                    result.stop = "context" if len(result.tokens) < sampling.max_tokens else result.stop
            is_last = result.stop != "max_tokens" or len(result.tokens) == sampling.max_tokens
            piece = tokens.decode(unshown)[known:]
            result.seconds += time.perf_counter() - began
            if piece and (is_last or not piece.endswith("\ufffd")):
                unshown, result.text = unshown[-4:], result.text + piece
                known = len(tokens.decode(unshown))
                yield piece

    def complete(self, prompt: Sequence[int], sampling: Sampling) -> Completion:
        result = Completion()
        list(self.pieces(prompt, sampling, result))
        return result
