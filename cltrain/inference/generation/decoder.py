"""A language model on a device, with the keys and values of the tokens that it has read."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from cltrain.data.schema import INPUT
from cltrain.engine import Device, Program, Tensor, jit
from cltrain.engine.compiler.fixed import FixedWeights
from cltrain.engine.compiler.precision import without_widening
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import Graph, rewrite
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.building.decoding import Decoding
from cltrain.nn.building.lora import merged_weights
from cltrain.nn.building.tracing import Mode
from cltrain.nn.building.tree import OUTPUT

CHUNK = 64
"""A prompt is read so many tokens at a time."""
BATCH, _FEWEST_IN_BATCH = 8, 3
"""So many texts get their next tokens at a time."""
_FRESH, _FREE = "fresh/", -1


class Decoder:
    """It has programs for one token, a batch and a chunk. None depends on the length of a text."""

    def __init__(self, device: Device, pipeline: Pipeline, weights: Mapping[str, Array], capacity: int):
        self.capacity, self._pipeline, self._state = capacity, pipeline, device.state()
        self._weights = FixedWeights(self._state, merged_weights(weights))
        self._chunk, self._batch = min(CHUNK, capacity), min(BATCH, capacity)
        self._programs: dict[int, tuple[Program, list[str]]] = {}
        self._held: dict[int, list[int]] = {}
        """By a text's number, its tokens in the cache."""
        self._texts = np.full(capacity, _FREE, np.int32)
        """Whose each row of the cache is. A text's rows are in order."""
        # A chunk costs as much as about so many single tokens.
        self._fewest_in_chunk = 3 if device.kind == "gpu" else 8
        self._program(1)

    def prepare(self, prompt_tokens: int) -> None:
        """Compiles now what such a prompt needs."""
        if prompt_tokens > self._fewest_in_chunk:
            self._program(self._chunk)

    def logits(self, tokens: Sequence[int]) -> Array:
        """For the token after these."""
        return self.logits_of({0: tokens})[0]

    def logits_of(self, texts: Mapping[int, Sequence[int]]) -> list[Array]:
        """For the token after each text, by its number. What the cache holds of one is not read again."""
        assert all(texts.values()) and sum(map(len, texts.values())) <= self.capacity
        for number, tokens in texts.items():
            self._keep_start(number, tokens[:-1], texts.keys())
        self._make_room(texts)
        for number, tokens in texts.items():
            while unread := tokens[len(self._held[number]) : -1]:
                size = self._chunk if len(unread) >= self._fewest_in_chunk else 1
                self._read([(number, token) for token in unread[:size]], size)
        last, found = [(number, tokens[-1]) for number, tokens in texts.items()], list[Array]()
        while unanswered := last[len(found) :]:
            size = self._batch if len(unanswered) >= _FEWEST_IN_BATCH else 1
            self._read(unanswered[:size], size)
            found += [*self._state[f"logits/{size}"][: len(unanswered)]]
        return found

    def _keep_start(self, number: int, tokens: Sequence[int], active: Collection[int]) -> None:
        """A new text takes over the idle one that begins most like it."""

        def shared(other: int) -> int:
            held = self._held[other][: len(tokens)]
            return next((n for n, token in enumerate(held) if token != tokens[n]), len(held))

        if number not in self._held and (idle := [each for each in self._held if each not in active]):
            self._held[number] = self._held.pop(other := max(idle, key=shared))
            self._texts[self._texts == other] = number
        self._held.setdefault(number, [])
        del self._held[number][shared(number) :]
        self._texts[np.flatnonzero(self._texts == number)[len(self._held[number]) :]] = _FREE

    @property
    def _end(self) -> int:
        """New rows go here, after all others."""
        return int(np.flatnonzero(self._texts != _FREE).max(initial=-1)) + 1

    def _make_room(self, texts: Mapping[int, Sequence[int]]) -> None:
        """Drops the idle texts, and closes the gaps."""
        if self._end + sum(len(x) - len(self._held[number]) for number, x in texts.items()) > self.capacity:
            self._held = {number: self._held[number] for number in texts}
            self._texts[~np.isin(self._texts, list(texts))] = _FREE
            order = np.argsort(self._texts == _FREE, kind="stable")
            self._texts = self._texts[order]
            for cache in self._program(1)[1]:
                self._state[cache] = self._state[cache][order]

    def _read(self, tokens: Sequence[tuple[int, int]], size: int) -> None:
        """Each comes with the number of its text."""
        (program, caches), end = self._program(size), self._end
        given, lengths = np.zeros((3, size), np.int32), {n: len(x) for n, x in self._held.items()}
        for place, (number, token) in enumerate(tokens):
            given[:, place] = token + 1, lengths[number], number
            lengths[number] += 1
        self._state[f"given/{size}"] = np.concatenate([given.ravel(), self._texts])
        program()
        for cache in caches:
            self._state.copy_rows(f"{_FRESH}{size}/{cache}", cache, end, len(tokens))
        for row, (number, token) in enumerate(tokens, end):
            self._texts[row] = number
            self._held[number].append(token)

    def _program(self, size: int) -> tuple[Program, list[str]]:
        """With the names of the cache's arrays."""
        if size not in self._programs:
            given = placeholder(f"given/{size}", (3 * size + self.capacity,), "int32")
            ids, positions, texts = (given[n * size : (n + 1) * size] for n in range(3))
            decoding = Decoding(positions, texts, given[3 * size :])
            output = self._pipeline.network.forward(
                None, {INPUT: ids[None]}, Mode(decoding=decoding, is_merged=True)
            ).outputs[OUTPUT]
            graph = {f"{_FRESH}{size}/{name}": rows for name, rows in decoding.fresh.items()}
            graph |= {} if size > BATCH else {f"logits/{size}": output[0]}
            program = jit(lambda _: self._with_stored_weights(graph), self._state)
            self._programs[size] = program, list(decoding.fresh)
        return self._programs[size]

    def _with_stored_weights(self, graph: Graph) -> Graph:
        """A matrix is stored in panels, or else with a row for each output, so that it is read in order."""
        graph = self._weights.in_panels(graph)
        products = self._weights.products(graph)

        def by_rows(old: Tensor, node: Tensor) -> Tensor:
            if old not in products or old.op != "matmul":
                return node
            x, matrix = node.inputs[0], old.inputs[1]
            # A tied head reads the embedding's own table.
            rows = self._weights.stored(matrix.inputs[0] if matrix.op == "permute" else matrix.mT)
            return (x * rows).sum(1)[None] if x.shape[0] == 1 else x @ rows.mT

        return without_widening(self._weights.uploaded(rewrite(graph, by_rows), self._state.put_exact))
