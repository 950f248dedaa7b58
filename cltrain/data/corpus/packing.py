"""From documents to samples of one length, each a row of ids and a row of the tokens that follow them.

An id is a token's number plus one, and 0 is padding. A target of -1 counts in no loss.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from cltrain.data.corpus.documents import Document, refusal
from cltrain.engine.graph.dtypes import Array
from cltrain.interop.huggingface.language import Language

IGNORED = -1
_AT_ONCE, _MOST_OPEN = 256, 32


@dataclass
class Packer:
    """Plain text runs on from sample to sample. With `apart`, each document stays whole, and is marked."""

    language: Language
    length: int
    apart: bool
    overlong: dict[str, int] = field(default_factory=dict)
    """By place, the tokens of the chats that were left out."""

    def samples(self, documents: Iterable[tuple[Document, int]]) -> Iterator[tuple[Array, int]]:
        """Each is (2, length), with the number of its split."""
        unfilled: dict[int, list[Array]] = defaultdict(list)
        for pairs, split in self._pairs(documents):
            full = self._fit(unfilled[split], pairs) if self.apart else self._run_on(unfilled[split], pairs)
            yield from ((self._padded(each), split) for each in full)
        for split, rest in unfilled.items():
            yield from ((self._padded(each), split) for each in rest if (each[1] != IGNORED).any())

    def _run_on(self, unfilled: list[Array], pairs: Array) -> list[Array]:
        whole = np.hstack([*unfilled, pairs])
        *full, rest = np.split(whole, range(self.length, whole.shape[1] + 1, self.length), 1)
        unfilled[:] = [rest]
        return full

    def _fit(self, unfilled: list[Array], pairs: Array) -> Iterator[Array]:
        for part in np.split(pairs, range(self.length, pairs.shape[1], self.length), 1):
            part[0, 0] *= -1
            fitting = (n for n, each in enumerate(unfilled) if each.shape[1] + part.shape[1] <= self.length)
            place = next(fitting, len(unfilled))
            unfilled[place : place + 1] = [np.hstack([*unfilled[place : place + 1], part])]
            if len(unfilled) > _MOST_OPEN:
                yield unfilled.pop(int(np.argmax([each.shape[1] for each in unfilled])))

    def _padded(self, pairs: Array) -> Array:
        sample = np.full((2, self.length), [[0], [IGNORED]], np.int32)
        sample[:, : pairs.shape[1]] = pairs
        return sample

    def _pairs(self, documents: Iterable[tuple[Document, int]]) -> Iterator[tuple[Array, int]]:
        """For each document, its ids above their targets."""
        language, remaining, faults = self.language, iter(documents), []
        # What a prompt will start with, such as Llama's token for the beginning of a text.
        opening = [x for x in language.tokens.encode("").ids if x not in language.ends]
        before = defaultdict[int, list[int]](lambda: opening)
        while batch := list(islice(remaining, _AT_ONCE)):
            rendered: list[tuple[str, list[tuple[int, int]]]] = []
            for document, _ in batch:
                try:
                    content = document.content
                    rendered.append((content, []) if isinstance(content, str) else language.answers(content))
                except ValueError as fault:
                    faults.append(f"{document.place}: {fault}.")
                    rendered.append(("", []))
            encoded = language.tokens.encode_batch([text for text, _ in rendered], add_special_tokens=False)
            for (document, split), (_, spans), tokens in zip(batch, rendered, encoded, strict=True):
                ids = tokens.ids
                if isinstance(document.content, str):
                    ids = [*before[split], *ids, *language.ends[: document.is_whole]]
                    # A piece's last token has its target in the next, and an end token leads to a new text.
                    before[split] = ids[-1:] if not document.is_whole else opening or [*language.ends[:1]]
                    targets = np.array(ids)
                else:
                    lasts = np.array(tokens.offsets, int).reshape(-1, 2)[:, 1] - 1
                    counts = np.any([(first <= lasts) & (lasts < end) for first, end in spans], 0)
                    targets = np.where(counts, ids, IGNORED)[: np.flatnonzero(counts).max(initial=-1) + 1]
                    if len(targets) > self.length + 1:
                        self.overlong[document.place] = len(targets) - 1
                        continue
                if len(targets) > 1:
                    yield np.array([np.add(ids[: len(targets) - 1], 1), targets[1:]], np.int32), split
        if faults:
            raise refusal(faults)
