"""The base of all tasks."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cltrain.data.arrays import Chunk
from cltrain.data.description import Reading, Target
from cltrain.data.samples import Arrays, Samples
from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.errors import ShapeError
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.batch import KIND_NAMES, TargetInfo
from cltrain.nn.layer import show_shape
from cltrain.nn.losses.embedding import PairLoss
from cltrain.spec.component import Component
from cltrain.spec.options import Fitted
from cltrain.spec.problems import ConfigError
from cltrain.tasks.class_scores import ClassCounts
from cltrain.tasks.sections import Section

if TYPE_CHECKING:
    from cltrain.interop.onnx.exporter.writer import Writer

Columns = Mapping[str, Sequence[Any]]
LINEAR = "is a regularised linear model"


class Probability(float):
    """A number that tables show with six decimals."""


@dataclass(frozen=True)
class Baseline:
    """What a model gives that has learned nothing. Its arrays are broadcast over the samples."""

    name: str
    """It follows "The baseline" in a sentence."""
    scores: Array
    """As metrics see them."""
    output: Array | None = None
    """As the network would give them, before any final activation. Without it the baseline has no loss."""


@dataclass(frozen=True)
class Proposal:
    """What `init` writes for a task, as YAML."""

    meaning: str = "a number for each target"
    """Of the head's outputs."""
    units: str = "$outputs"
    """The last layer's."""
    image_loss: str | None = None
    """For a network that learns from images without pretraining. By default the task's own."""
    sampler: str | None = None
    is_invariant: bool = False
    """Whether the target stays the same when an image is shifted or flipped. A number may be a position."""


class Task(Component, kind="task"):
    """What one output of a model means: how it is trained, measured, reported and given to users.

    The defaults suit a network that gives the target's numbers as they are.
    """

    reads: ClassVar[Reading] = "regression"
    """How the target's values are read: as a class, as labels, or as numbers."""
    draws_masks: ClassVar[bool] = False
    """Whether `draw` is offered."""
    draws_on_photos: ClassVar[bool] = False
    """Whether `overlay` is offered."""
    lists: ClassVar[str] = ""
    """What a sample has several rows of in `predict`'s table, if it has."""
    evaluates_baseline: ClassVar[bool] = False
    """Whether `eval` gives the baseline's scores too."""
    has_own_source: ClassVar[bool] = False
    """Whether the targets that suit it come from one source, and are for no other task."""
    keeps_scores: ClassVar[bool] = True
    """Whether its `scores` are small enough to be read for the report."""
    monitor: ClassVar[str] = "loss"
    """The figure that picks the best epoch by default, if the run measures it."""

    target: Fitted[Target] = Target()
    losses: Fitted[tuple[Loss, ...]] = ()
    metrics: Fitted[tuple[Metric, ...]] = ()
    shape: Fitted[Shape] = ()
    """Of the head's output for one sample."""
    final_activation: Fitted[str | None] = None
    """The sigmoid, softmax or log_softmax in which the head ends, if any."""

    @classmethod
    def suits(cls, target: Target, losses: Sequence[Loss]) -> bool:
        """Whether to infer this task. Of those that suit, the most specific is taken. It is not inherited."""
        return False

    @property
    def width(self) -> int:
        """`$outputs`. The head's `shape` is not known yet, nor are losses that the config leaves out."""
        return self.target.outputs

    @property
    def values_on_host(self) -> int:
        """For each sample that the report or the baseline looks at."""
        return math.prod(self.shape if self.keeps_scores else self.target.target_shape)

    @abstractmethod
    def default_loss(self) -> Loss:
        """Where the config names none."""

    def default_metrics(self) -> list[Metric]:
        return []

    def fit(self, output: Tensor) -> Self:
        """A copy with nothing left to infer. Raises a ShapeError if the head's output does not suit it."""
        self.expect_shape((*self.target.positions, self.width), "the shape of the targets")
        return self

    @property
    def about(self) -> TargetInfo:
        return TargetInfo(self.target.target_kind, self.target.classes)

    def prepare(self, batch: Batch) -> Batch:
        """From the targets as the data holds them to those that losses and metrics take."""
        return (
            batch if self.about.kind == "classes" else replace(batch, target=batch.target.astype("float32"))
        )

    def resampled(self, targets: Array, drawn: Array) -> Self:
        """The task to train with, if a sampler has `drawn` these of the training `targets` for an epoch."""
        return self

    def for_loss(self, batch: Batch, loss: Loss) -> Batch:
        return replace(batch, output=logits(batch.output)) if loss.takes_logits else batch

    def for_metric(self, batch: Batch, metric: Metric) -> Batch:
        """What one metric sees of a batch of `scores`."""
        return batch

    def predict(self, output: Tensor) -> Tensor:
        """What users get for the head's output: from `predict`, in `.npy` files and from exported models."""
        return output

    def finish(self, predictions: Array) -> Array:
        """A last step on the host, for what a graph of fixed shapes does badly, such as sorting.

        It follows both `predict` and `scores`. With it, a task needs `export` and `prediction_shape`.
        """
        return predictions

    def export(self, writer: Writer, predictions: str) -> str:
        """Writes `finish` as ONNX operators on the named values, and names the result."""
        return predictions

    @property
    def prediction_shape(self) -> Shape:
        """Of what `finish` gives for one sample."""
        return self.shape

    def scores(self, output: Tensor) -> Tensor:
        """What metrics and the report see of the head's output."""
        return self.predict(output)

    def probabilities(self, prediction: Tensor) -> Tensor | None:
        """One for each class or label, if the task has any."""
        return None

    def comparable(self, prediction: Tensor) -> Tensor:
        """Points between which the Euclidean distance ranks neighbours as the loss does."""
        return prediction

    def columns(self, predictions: Array) -> Columns:
        """The columns that `predict` writes for predictions of the shape (samples, width)."""
        names = self.target.columns
        names = names if len(names) == self.shape[-1] else tuple(f"output{n}" for n in range(self.shape[-1]))
        return dict(zip(names, map(shortest, predictions.T), strict=True))

    def table(self, chunk: Chunk[Arrays], predictions: Array) -> Columns | None:
        """All of `predict`'s table, for a task that `lists` several rows for a sample."""
        return None

    def with_threshold(self, threshold: float) -> Self:
        """For `predict --threshold`. A task that takes none gives itself."""
        return self

    def probability_columns(self, predictions: Array) -> Columns:
        """For `predict --probabilities`."""
        return {}

    def draw(self, prediction: Array, size: tuple[int, int]) -> Array:
        """One sample's prediction as the pixels of a PNG file of this height and width."""
        raise NotImplementedError

    def overlay(self, prediction: Array, photo: Array) -> Array:
        """One sample's prediction, drawn on bytes of the shape (height, width, 3)."""
        raise NotImplementedError

    def metadata(self) -> dict[str, Sequence[str]]:
        """What an exported model says of this output."""
        return {"classes": self.about.classes, "columns": self.target.columns}

    def class_counts(self) -> ClassCounts | None:
        """Something to count `eval`'s scores by class in, if the task has such."""
        return None

    def baseline(self, train: Array, inputs: Arrays) -> Baseline:
        """From targets of the training split. `inputs` are those of the samples that it is scored on."""
        return Baseline("always predicts the mean target", train.mean(0, dtype=np.float64))

    def linear_baseline(self, terms: Array, train: Array) -> Callable[[Array], Baseline] | None:
        """Fits a linear model to a table's `terms` and their targets. The result is given other terms."""
        return None

    def figures(self, baseline: Baseline, targets: Array) -> dict[str, float] | None:
        """The baseline's loss and metrics, for a task that has a far shorter way to them."""
        return None

    def recentring(self, train: Array) -> Array | None:
        """If an output of 0 stands for the mean of all targets: the output for the mean of these.

        Each copy of a cross-validation starts there, or it would know something of the targets that score it.
        """
        return None

    def beats(self, scores: Mapping[str, float], baseline: Mapping[str, float], samples: int) -> bool:
        """Whether the loss or the first metric is better than the baseline's by more than chance gives."""
        margin = max(0.01, 4 / samples)
        if scores["loss"] < baseline["loss"] - margin * abs(baseline["loss"]):
            return True
        for metric in self.metrics[:1]:
            lead, other = scores[metric.label] - baseline[metric.label], baseline[metric.label]
            if metric.direction == "min":
                return -lead > margin * abs(other)
            return lead > 2.5 * math.sqrt(max(other * (1 - other), 0.01) / samples)  # As for a share.
        return math.isnan(baseline["loss"])

    def report(self, scores: Array, targets: Array) -> list[Section]:
        """Its sections of a run's report, from the `scores` and the raw targets of some samples."""
        return []

    def sections(self, scores: Array, targets: Array, samples: Samples[Array]) -> list[Section]:
        """`report`, for a task that needs the samples' inputs too."""
        return self.report(scores, targets)

    def propose(self) -> Proposal:
        """For `init`. Only the `target` is known."""
        return Proposal()

    def unfit_reason(self, component: Loss | Metric) -> str | None:
        """Why this loss or metric cannot judge the output, if it cannot."""
        kind = self.target.target_kind
        if kind in component.accepts:
            return None
        family = Loss if isinstance(component, Loss) else Metric
        fitting = [name for name, other in family.registered().items() if kind in other.accepts]
        return (
            f"it judges {' or '.join(KIND_NAMES[each] for each in component.accepts)}, but the targets are "
            f"{self.target.summary()}. If they are misread, set data.task. Otherwise choose from: "
            f"{', '.join(fitting)}."
        )

    @property
    def compares_samples(self) -> bool:
        return any(isinstance(loss, PairLoss) for loss in self.losses)

    def with_head(self, output: Tensor, metrics: Sequence[Metric] | None) -> Self:
        """With the defaults filled in. Raises a ConfigError at each loss and metric that does not suit."""
        task = self.model_copy(
            update={"shape": output.shape[1:], "final_activation": final_activation(output)}
        )
        task = task.model_copy(update={"losses": task.losses or (task.default_loss(),)})
        task = task.model_copy(
            update={"metrics": tuple(task.default_metrics() if metrics is None else metrics)}
        )
        judges: list[Loss | Metric] = [*task.losses, *task.metrics]
        reasons = ((each, task.unfit_reason(each)) for each in judges)
        if problems := [problem for each, why in reasons if why for problem in each.error(why).problems]:
            raise ConfigError(*problems)
        return task

    def expect_shape(self, wanted: Shape, meaning: str, advice: str = "") -> None:
        found = self.shape
        if found == wanted:
            return
        if len(wanted) == 1:
            usual = "End the model with 'dense: $outputs'"
            usual += ", after 'flatten' or 'global_avg_pool'" if len(found) > 1 else ""
        elif found[:-1] == wanted[:-1]:
            usual = "Give the last layer $outputs filters or units"
        else:
            usual = "Undo each pooling or stride with 'upsample', or end with 'reshape'"
        raise ShapeError(
            f"expected the model's output to be {show_shape((1, *wanted))}, {meaning}, "
            f"found {show_shape((1, *found))}. {advice or usual}."
        )

    def _own_path(self) -> str:
        return ""


def choose_task(named: Task | None, target: Target, losses: Sequence[Loss]) -> Task:
    """The named task, or a special case of it that suits: `classification` of masks is `segmentation`."""
    family = type(named) if named else Task
    suiting = [
        each
        for each in family.registered().values()
        if each.reads == target.task and "suits" in vars(each) and each.suits(target, losses)
    ]
    chosen = max(suiting, key=lambda each: (each.has_own_source, len(each.__mro__)), default=family)
    task = named if named and chosen is family else chosen()
    return task.model_copy(update={"target": target, "losses": tuple(losses)})


def on_host(function: Callable[[Tensor], Tensor | None], values: Array) -> Array | None:
    """Applies one of a task's functions of tensors to an array."""
    result = function(placeholder("values", values.shape))
    return None if result is None else evaluate({"result": result}, {"values": values})["result"]


def shortest(values: Array) -> list[float]:
    """By way of text, so that a float32 shows only the digits that it has."""
    return [
        float(str(value)) for value in (values if values.dtype == np.float64 else values.astype(np.float32))
    ]


def _behind_reshapes(output: Tensor) -> Tensor:
    while output.op in ("reshape", "roundable"):
        output = output.inputs[0]
    return output


def final_activation(output: Tensor) -> str | None:
    """The sigmoid, or the softmax or log_softmax over the last axis, that gave this output."""
    node = _behind_reshapes(output)
    name = node.attrs["name"] if node.op == "composite" else None
    if name in ("softmax", "log_softmax"):
        over_last = node.attrs["axis"] == node.ndim - 1 and node.shape[-1] == output.shape[-1]
        return name if over_last else None
    return name if name == "sigmoid" else None


def logits(output: Tensor) -> Tensor:
    """The output before a final activation that a loss would apply again."""
    return _behind_reshapes(output).inputs[1].reshape(*output.shape) if final_activation(output) else output
