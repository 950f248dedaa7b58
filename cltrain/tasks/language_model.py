"""Predicting each next token of a corpus."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from cltrain.data.description import Target
from cltrain.data.samples import Arrays
from cltrain.engine import Tensor, maximum
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.ops import roundable
from cltrain.errors import ShapeError
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.batch import mean_of
from cltrain.nn.losses.classification import CrossEntropy
from cltrain.tasks.base import Baseline, Task


class Perplexity(Metric):
    """e to the power of the mean cross entropy: among how many classes the model is torn, on average."""

    accepts = ("classes",)
    direction = "min"

    def build(self, batch: Batch) -> dict[str, Tensor]:
        return CrossEntropy().build(batch)

    def result(self, sums: Mapping[str, Array]) -> float:
        return math.exp(min(mean_of(sums), 700))


class LanguageModel(Task):
    """Each next token of a `corpus`. Of a chat, only the assistant's tokens count."""

    reads = "classification"
    has_own_source = True
    keeps_scores = False

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        return target.vocabulary is not None

    def default_loss(self) -> Loss:
        return CrossEntropy()

    def default_metrics(self) -> list[Metric]:
        return [Perplexity()]

    def fit(self, output: Tensor) -> Self:
        if not self.target.vocabulary:
            raise ShapeError("the task language_model needs the source corpus. Change one of them.")
        # A published model may have more outputs than its tokenizer has tokens.
        wanted = (*self.target.positions, max(self.width, self.shape[-1]))
        self.expect_shape(
            wanted, "a score for each token at each step", "End the model with 'dense: $outputs'"
        )
        return self

    def prepare(self, batch: Batch) -> Batch:
        counts = (batch.target >= 0).astype("float32")
        weight = counts if batch.weight is None else counts * batch.weight[:, None]
        return replace(
            batch, output=self.scores(batch.output), target=maximum(batch.target, 0), weight=weight
        )

    def scores(self, output: Tensor) -> Tensor:
        """They are a step's largest array, and mixed precision halves it."""
        return roundable(output)

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        counts = np.bincount(train[train >= 0], minlength=self.shape[-1]) + 0.5
        logits = np.log(counts / counts.sum())
        return Baseline("predicts each token by how common it is", logits, logits)

    def beats(self, scores: Mapping[str, float], baseline: Mapping[str, float], samples: int) -> bool:
        """A sample is many predictions, though not each of its tokens counts, or counts on its own."""
        return super().beats(scores, baseline, samples * max(self.target.positions[0] // 8, 1))

    def figures(self, baseline: Baseline, targets: Array) -> dict[str, float]:
        loss = -float(baseline.scores[targets[targets >= 0]].mean())
        return {"loss": loss, "perplexity": math.exp(loss)}
