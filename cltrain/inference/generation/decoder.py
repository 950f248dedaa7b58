"""A language model on a device, with the keys and values of the tokens that it has read."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from cltrain.data.schema import INPUT
from cltrain.engine import Device, Program, Tensor, jit
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.graph.traversal import Graph, rewrite, topological
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.building.decoding import Decoding
from cltrain.nn.building.lora import merged_weights
from cltrain.nn.building.tracing import Mode
from cltrain.nn.building.tree import OUTPUT

CHUNK = 64
"""A prompt is read so many tokens at a time."""
_LOGITS, _FRESH = "logits", "fresh/"


class Decoder:
    """It has two programs, for one token and for a chunk. Neither depends on the length of the text."""

    def __init__(self, device: Device, pipeline: Pipeline, weights: Mapping[str, Array], capacity: int):
        self.capacity, self._pipeline, self._state = capacity, pipeline, device.state()
        self._weights, self._held = merged_weights(weights), list[int]()
        self._chunk_size = min(CHUNK, capacity)
        # A chunk costs as much as about so many single tokens.
        self._fewest_in_chunk = 3 if device.kind == "gpu" else 12
        self._step, self._caches = self._compile(1)

    def prepare(self, prompt_tokens: int) -> None:
        """Compiles now what such a prompt needs."""
        if prompt_tokens > self._fewest_in_chunk:
            _ = self._chunk

    def logits(self, tokens: Sequence[int]) -> Array:
        """For the token after these. What they share with the last call's is not read again."""
        assert 0 < len(tokens) <= self.capacity
        shared = next(
            (n for n, (a, b) in enumerate(zip(self._held, tokens, strict=False)) if a != b), len(self._held)
        )
        del self._held[min(shared, len(tokens) - 1) :]
        while (start := len(self._held)) < len(tokens):
            before_last = len(tokens) - 1 - start
            size = self._chunk_size if before_last >= self._fewest_in_chunk else 1
            taken = tokens[start : start + min(size, max(before_last, 1))]
            given = np.zeros(1 + size, np.int32)
            given[: 1 + len(taken)] = [start, *(token + 1 for token in taken)]
            self._state[f"given/{size}"] = given
            (self._step if size == 1 else self._chunk)()
            for cache in self._caches:
                self._state.copy_rows(f"{_FRESH}{size}/{cache}", cache, start, len(taken))
            self._held += taken
        return self._state[_LOGITS]

    @cached_property
    def _chunk(self) -> Program:
        return self._compile(self._chunk_size)[0]

    def _compile(self, size: int) -> tuple[Program, list[str]]:
        given = placeholder(f"given/{size}", (1 + size,), "int32")
        decoding = Decoding(given[0], self.capacity)
        output = self._pipeline.network.forward(
            None, {INPUT: given[None, 1:]}, Mode(decoding=decoding, is_merged=True)
        ).outputs[OUTPUT]
        graph = {f"{_FRESH}{size}/{name}": rows for name, rows in decoding.fresh.items()}
        graph |= {_LOGITS: output[0, 0]} if size == 1 else {}
        return jit(lambda _: self._with_stored_weights(graph), self._state), list(decoding.fresh)

    def _with_stored_weights(self, graph: Graph) -> Graph:
        """Each product's matrix is stored with a row for each output, so that one token reads it in order."""
        fixed: set[Tensor] = set()
        for node in topological(graph.values()):
            if (
                node.attrs["name"] in self._weights
                if node.op == "input"
                else node.inputs and fixed.issuperset(node.inputs)
            ):
                fixed.add(node)

        def rule(old: Tensor, node: Tensor) -> Tensor:
            if old.op != "matmul" or old.inputs[1] not in fixed or old.inputs[1].ndim != 2:
                return node
            x, rows = node.inputs[0], self._stored_matrix(old.inputs[1])
            return (x * rows).sum(1)[None] if x.shape[0] == 1 else x @ rows.mT

        def remaining(old: Tensor, node: Tensor) -> Tensor:
            name = node.attrs["name"] if node.op == "input" else None
            return (
                self._stored(name, self._weights[name])
                if name in self._weights and node.dtype == "float32"
                else node
            )

        return rewrite(rewrite(graph, rule), remaining)

    def _stored_matrix(self, matrix: Tensor) -> Tensor:
        nodes = topological([matrix])
        sources = [each.attrs["name"] for each in nodes if each.op == "input"]
        if matrix.op == "permute" and len(nodes) == 2:  # A tied head reads the embedding's own table.
            return self._stored(sources[0], self._weights[sources[0]])
        name = (
            "matrix/" + hashlib.sha256(repr((sources, [(x.op, x.shape) for x in nodes])).encode()).hexdigest()
        )
        if name in self._state:
            return self._state.tensors[name].astype("float32")
        return self._stored(
            name, evaluate({"rows": matrix.mT}, {x: self._weights[x] for x in sources})["rows"]
        )

    def _stored(self, name: str, array: Array) -> Tensor:
        if name not in self._state:
            self._state.put_exact(name, np.ascontiguousarray(array, np.float32))
        return self._state.tensors[name].astype("float32")
