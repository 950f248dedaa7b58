"""The losses and metrics of all of a model's outputs, as one."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cltrain.data.feeding.ranks import Shard
from cltrain.data.samples import Samples
from cltrain.engine import Tensor, where
from cltrain.engine.graph.dtypes import Array, DType, as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.nn import Batch, Loss
from cltrain.nn.constants import LITERALS, Constants
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.metrics.base import PREDICTIONS
from cltrain.tasks.base import Baseline, Task
from cltrain.tasks.heads import by_member

Batches = Mapping[str, Sequence[Batch]]
"""By output, the head's result with its raw targets: once, or after mixup once for each part."""
Sums = dict[str, Tensor]
_CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Objective:
    tasks: Mapping[str, Task]
    """By output."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """Of the outputs' losses; by default 1."""
    shard: Shard | None = None
    """With it, the ranks' gradients add up to those of the whole batch."""
    constants: Constants = LITERALS

    def label(self, output: str, name: str) -> str:
        """A figure's name in results. Of several outputs, each has its own."""
        return f"{output}_{name}" if len(self.tasks) > 1 else name

    @property
    def directions(self) -> dict[str, str]:
        """Which way is better. The names of what training does not measure start with `val_`."""
        directions = {"loss": "min"}
        for output, task in self.tasks.items():
            directions[self.label(output, "loss")] = "min"
            directions |= {
                "val_" * x.keeps_rows + self.label(output, x.label): x.direction for x in task.metrics
            }
        return directions

    def loss(self, batches: Batches) -> Tensor:
        """The scalar to minimise. A loss that finds nothing to count is 0."""
        terms = []
        for output, task in self.tasks.items():
            for loss in task.losses:
                parts = batches[output] if isinstance(loss, PairLoss) else map(by_member, batches[output])
                sums = _added(self._loss_sums(task, loss, batch) for batch in parts)
                count, weight = sums["count"], loss.loss_weight * self.weights.get(output, 1.0)
                if self.shard and not isinstance(loss, PairLoss):
                    count = self.shard.counted(count)
                terms.append(sums["total"] * (weight / where(count > 0, count, 1)))
        return functools.reduce(operator.add, terms)

    def sums(self, batches: Batches) -> Sums:
        """What to add up over batches and hand to `results`."""
        sums: Sums = {}
        for output, task, prefix in self._outputs():
            sums |= _added(
                self._all_loss_sums(task, prefix, batch)
                | _metric_sums(task, prefix, _scored(task, batch), False)
                for batch in batches[output]
            )
        return sums

    def rows(self, batches: Batches) -> Sums:
        """What to join along axis 0 over batches and hand to `results`."""
        rows: Sums = {}
        for output, task, prefix in self._outputs():
            rows |= _metric_sums(task, prefix, _scored(task, batches[output][0]), True)
        return rows

    def finished(self, rows: Mapping[str, Array]) -> dict[str, Array]:
        """A batch's `rows` after each task's last step, which its metrics share."""
        finished = dict(rows)
        for _, task, prefix in self._outputs():
            if names := [name for x in task.metrics if (name := f"{prefix}{x.label}.{PREDICTIONS}") in rows]:
                finished |= dict.fromkeys(names, task.finish(rows[names[0]]))
        return finished

    def results(self, totals: Mapping[str, Array]) -> dict[str, float]:
        """The losses and the metrics whose sums or rows are among the totals."""
        results, terms = {}, []
        for output, task, prefix in self._outputs():
            parts = [(loss, _of(f"{prefix}loss{i}", totals)) for i, loss in enumerate(task.losses)]
            if parts[0][1]:
                own = results[self.label(output, "loss")] = sum(x.loss_weight * x.result(y) for x, y in parts)
                # One of several outputs may have had no target in these samples.
                if len(self.tasks) == 1 or any(sums["count"] for _, sums in parts):
                    terms.append(own * self.weights.get(output, 1.0))
            measured = ((metric, _of(prefix + metric.label, totals)) for metric in task.metrics)
            results |= {
                self.label(output, x.label): x.result(sums) * task.target.unit ** (x.degree or 0)
                for x, sums in measured
                if sums
            }
        return {"loss": sum(terms), **{k: v for k, v in results.items() if k != "loss"}} if terms else results

    def beaten(
        self, scores: Mapping[str, float], baseline: Mapping[str, float], samples: int
    ) -> dict[str, bool]:
        """By output, whether these scores are better than the baseline's by more than chance."""

        def own(figures: Mapping[str, float], output: str) -> dict[str, float]:
            names = ["loss", *(metric.label for metric in self.tasks[output].metrics)]
            return {name: figures.get(self.label(output, name), math.nan) for name in names}

        return {
            name: x.beats(own(scores, name), own(baseline, name), samples) for name, x in self.tasks.items()
        }

    def idle_losses(self, totals: Mapping[str, Array]) -> Iterator[Loss]:
        """Those that found nothing to count."""
        for _, task, prefix in self._outputs():
            yield from (x for i, x in enumerate(task.losses) if not totals[f"{prefix}loss{i}.count"])

    def placeholders(self, samples: int = 1) -> Batches:
        """Batches to trace with, for the shapes of the sums."""
        batches = {}
        for output, task in self.tasks.items():
            dtype: DType = "int32" if task.target.target_kind == "classes" else "float32"
            target = placeholder("target", (samples, *task.target.target_shape), dtype)
            batches[output] = [Batch(placeholder("output", (samples, *task.shape)), target)]
        return batches

    def score_baselines(
        self, baselines: Mapping[str, Baseline], samples: Mapping[str, Samples[Array]]
    ) -> dict[str, float]:
        """The same figures as `results` gives for a model, on each output's samples. It runs on NumPy."""
        parts: dict[str, list[Array]] = {}
        totals: dict[str, Array] = {}
        for output, task, prefix in self._outputs():
            task, baseline = task.model_copy(update={"final_activation": None}), baselines[output]
            size, count = max(1, _CHUNK_VALUES // math.prod(task.shape)), len(samples[output])
            given = {"scores": baseline.scores, "output": baseline.output}
            whole = {k: for_each_sample(x, count, task) for k, x in given.items() if x is not None}
            whole["target"] = samples[output].targets[output]
            whole["weight"] = samples[output].present.get(output, np.ones(count, np.float32))
            for start in range(0, count, size):
                chunk = {k: as_array(x[start : start + size]) for k, x in whole.items()}
                held = {key: placeholder(key, array.shape, dtype) for key, (array, dtype) in chunk.items()}
                batch = _prepared(task, Batch(held["scores"], held["target"], held["weight"]))
                sums, rows = (_metric_sums(task, prefix, batch, keeps_rows) for keeps_rows in (False, True))
                if "output" in held and not task.compares_samples:  # Such a loss depends on the batches.
                    sums |= self._all_loss_sums(
                        task, prefix, Batch(held["output"], held["target"], held["weight"])
                    )
                for key, value in evaluate(sums | rows, {k: x for k, (x, _) in chunk.items()}).items():
                    if key in rows:
                        parts.setdefault(key, []).append(value)
                    else:
                        totals[key] = totals.get(key, np.zeros(())) + value
        results = self.results(totals | {key: np.concatenate(each) for key, each in parts.items()})
        is_whole = all(self.label(output, "loss") in results for output in self.tasks)
        return {name: value for name, value in results.items() if name != "loss" or is_whole}

    def _outputs(self) -> Iterator[tuple[str, Task, str]]:
        """Each with the prefix of its sums. That is a number, since a checkpoint cannot hold every name."""
        for number, (output, task) in enumerate(self.tasks.items()):
            yield output, task, f"{number}/" if len(self.tasks) > 1 else ""

    def _all_loss_sums(self, task: Task, prefix: str, batch: Batch) -> Sums:
        return _named(
            {f"{prefix}loss{i}": self._loss_sums(task, x, batch) for i, x in enumerate(task.losses)}
        )

    def _loss_sums(self, task: Task, loss: Loss, batch: Batch) -> Sums:
        batch = task.for_loss(_prepared(task, replace(batch, constant=self.constants)), loss)
        if self.shard and isinstance(loss, PairLoss):
            # Every rank then has the whole total and count, and adding those up leaves their ratio as it is.
            joined = self.shard.joined
            weight = None if batch.weight is None else joined(batch.weight)
            batch = replace(batch, output=joined(batch.output), target=joined(batch.target), weight=weight)
        return loss.build(batch)


def for_each_sample(values: Array, samples: int, task: Task) -> Array:
    shape = values.shape[1:] if values.ndim > len(task.shape) else task.shape
    return np.broadcast_to(values.astype(np.float32), (samples, *shape))


def _prepared(task: Task, batch: Batch) -> Batch:
    return task.prepare(replace(batch, about=task.about))


def _scored(task: Task, batch: Batch) -> Batch:
    return replace(_prepared(task, batch), output=task.scores(batch.output))


def _metric_sums(task: Task, prefix: str, batch: Batch, rows: bool) -> Sums:
    whole, target = batch, task.target
    if target.shift:
        output, answers = (x * target.unit + np.array(target.shift) for x in (batch.output, batch.target))
        whole = replace(batch, output=output, target=answers)
    metrics = (each for each in task.metrics if each.keeps_rows == rows)
    return _named(
        {
            prefix + each.label: each.build(task.for_metric(whole if each.degree is None else batch, each))
            for each in metrics
        }
    )


def _named(parts: Mapping[str, Sums]) -> Sums:
    return {f"{owner}.{key}": value for owner, sums in parts.items() for key, value in sums.items()}


def _added(parts: Iterable[Sums]) -> Sums:
    return functools.reduce(lambda total, more: {key: total[key] + more[key] for key in total}, parts)


def _of(owner: str, totals: Mapping[str, Array]) -> dict[str, Array]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): value for key, value in totals.items() if key.startswith(prefix)}
