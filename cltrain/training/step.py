"""The training step: batch, forward pass, gradients, update and metrics, as one function of a state."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.augment import apply_augmentations
from cltrain.data.augment.base import Answer, leading
from cltrain.data.augment.mixing import Mixing
from cltrain.data.dataset import Dataset
from cltrain.data.feed import Feed
from cltrain.data.ranks import ALONE, Ranks
from cltrain.data.shares import Share
from cltrain.engine import Device, Program, Tensor, equal, full, grad, is_finite, jit, open_device, where
from cltrain.engine.backend import Amp
from cltrain.engine.graph.ranks import sum_over_ranks
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.engine.tracing import Step
from cltrain.experiment.config import Experiment
from cltrain.experiment.factory import resolve
from cltrain.experiment.ids import check_dataset_ids
from cltrain.experiment.pipeline import Pipeline
from cltrain.experiment.review import review_training
from cltrain.inference.evaluation import Evaluator
from cltrain.inference.totals import Totals
from cltrain.nn.batch import Batch
from cltrain.nn.network import Forward
from cltrain.optim import loss_scale
from cltrain.spec.problems import Place
from cltrain.spec.reader import read_text
from cltrain.training import accumulation
from cltrain.training.ranks.fitness import agreed_amp, check_shares
from cltrain.training.starting import prepare_start
from cltrain.training.update import STEP, Update

Tensors = Mapping[str, Tensor]
_log = logging.getLogger(__name__)

_SEED = "settings/seed"


@dataclass(frozen=True)
class Backward:
    """One batch, or a rank's share of it, taken through the network and back."""

    batches: list[Batch]
    """Its outputs with their targets: once, or after mixing once for each part."""
    loss: Tensor
    gradients: dict[str, Tensor]
    """By trainable weight, with the loss scale taken out again."""
    statistics: Tensors
    """New values for batch norm's moving statistics."""
    forward: Forward


class TrainingStep:
    """A state that holds the data, fresh weights and all else, and the function that trains it.

    Several ranks sum all that a step learns before any of it is kept, so each holds the whole run's state.
    """

    def __init__(
        self,
        experiment: Experiment,
        dataset: Dataset,
        pipeline: Pipeline,
        device: Device,
        ranks: Ranks = ALONE,
    ):
        self.experiment, self.dataset, self.pipeline, self.ranks = experiment, dataset, pipeline, ranks
        self.amp: Amp = agreed_amp(device, ranks) if experiment.amp == "auto" else experiment.amp
        self.state = device.state()
        data, train = experiment.data, dataset.splits["train"]
        self.accumulate = min(experiment.train.accumulate, dataset.epochs.batches)
        self.steps_per_epoch = dataset.epochs.batches // self.accumulate
        epochs = replace(dataset.epochs, batches=self.steps_per_epoch * self.accumulate)
        self.batch_size = epochs.batch_size
        """Of all ranks together."""
        self._share, self._partners = None, 0
        if ranks.count > 1:
            self._share = Share(self.state, "train", self.batch_size, ranks.rank, ranks.count)
            self._partners = sum(isinstance(each, Mixing) for each in dataset.augmentations)
            epochs = self._share.of(epochs, self._partners)
        self._objective = pipeline.objective.across(self._share)
        self.feed = Feed(self.state, "train", train, epochs, data.stream)
        self.totals = Totals(self.state, "totals/", pipeline, train)
        self.samples_per_step = self.batch_size * self.accumulate
        self.state[_SEED] = np.uint32(experiment.seed)
        if self.accumulate > 1:
            self.state[accumulation.TAKEN] = 0
        network = pipeline.network
        self.update = Update(
            self.state, experiment, network, self._statistics(), self.steps_per_epoch, self.amp
        )
        self.changing = [*self.update.changing, *self.totals.names.values()]
        """The names of all that steps change. With the config and the epochs' scores, they are enough to go
        on exactly."""

    def compile(self, epoch: int | None = None) -> Program:
        """A step of this epoch, counted from 1. By default, of one in which all layers have thawed."""
        if self.accumulate == 1:
            return self._fed(lambda tensors: self.function(tensors, epoch))
        batch = self._fed(lambda tensors: self._one_of_several(tensors, epoch))
        update = self.jit(lambda tensors: self._after_several(tensors, epoch))
        return accumulation.Accumulating(batch, self.accumulate, update)

    def compile_validation(self) -> Evaluator | None:
        data, split = self.experiment.data, self.dataset.splits.get("validation")
        if split is None:
            return None
        return Evaluator(self.state, self.pipeline, split, data.batch_size, self.amp, data.stream, self.ranks)

    def jit(self, function: Step) -> Program:
        return jit(function, self.state, self.amp, summing=self.ranks.summing)

    def _fed(self, function: Step) -> Program:
        state, batches = self.state, self.accumulate
        return self.feed.feeding(self.jit(function), lambda: int(state[STEP]) * batches)

    def function(self, tensors: Tensors, epoch: int | None = None) -> dict[str, Tensor]:
        """The state after a step of one batch."""
        backward = self.backward(tensors, epoch)
        with origin("update"):
            loss, gradients, statistics = self._of_all(backward.loss, backward.gradients, backward.statistics)
            sums = self._summed(self._sums(backward))
            updated = self.update(tensors, loss, gradients, statistics)
            return updated | self._totals_with(tensors, sums, loss)

    def _one_of_several(self, tensors: Tensors, epoch: int | None) -> dict[str, Tensor]:
        backward = self.backward(tensors, epoch)
        with origin("accumulate"):
            found = backward.loss, backward.gradients, backward.statistics
            sums = self._sums(backward)
            if self._share:  # The ranks talk once a step.
                finite = {name: where(is_finite(backward.loss), value, 0.0) for name, value in sums.items()}
                return accumulation.added(tensors, *found, finite)
            return accumulation.added(tensors, *found, {}) | self._totals_with(tensors, sums, backward.loss)

    def _after_several(self, tensors: Tensors, epoch: int | None) -> dict[str, Tensor]:
        with origin("update"):
            found = accumulation.gathered(tensors, self._trainable(epoch))
            updated = self.update(tensors, *self._of_all(*found))
            if self._share:
                first = equal(tensors[STEP] % self.steps_per_epoch, 0)
                updated |= self.totals.added(
                    tensors, self._summed(accumulation.gathered_sums(tensors)), first
                )
            return updated | {accumulation.TAKEN: full((), 0, "int32")}

    def _of_all(
        self, loss: Tensor, gradients: Tensors, statistics: Tensors
    ) -> tuple[Tensor, Tensors, Tensors]:
        """The loss then only tells whether all was finite."""
        if not self._share:
            return loss, gradients, statistics
        means = {name: total / self.ranks.count for name, total in self._summed(statistics).items()}
        return sum_over_ranks(loss), self._summed(gradients), means

    def _summed(self, values: Tensors) -> Tensors:
        return {name: sum_over_ranks(value) for name, value in values.items()} if self._share else values

    def backward(self, tensors: Tensors, epoch: int | None = None) -> Backward:
        with origin("batch"):
            raw = self.feed.batch(tensors, self._position(tensors))
        weights = {name: tensors[self.update.live(name)] for name in self.pipeline.network.weights}
        first_sample: Tensor | int = 0
        if self.accumulate > 1:
            committed = {name: weights[name] for name in self._statistics(epoch)}
            weights |= accumulation.pending_statistics(tensors, committed)
            first_sample = tensors[accumulation.TAKEN] * self.batch_size
        partners: list[Tensor] = []
        if self._share:
            partners = [place + first_sample for place in self._share.partners(self._partners)]
            first_sample = self._share.first + first_sample
        keys = tensors[_SEED], tensors[STEP]
        with origin("augment"):
            augmentations, description = self.dataset.augmentations, self.dataset.description
            samples = apply_augmentations(augmentations, description, raw, keys, first_sample, partners)
        forward = self.pipeline.forward(weights, samples.inputs, True, keys, first_sample, epoch)
        names = self._trainable(epoch)
        batches = [Batch(forward.output, each.target, self._weight(each)) for each in samples.answers]
        trainable = [weights[name] for name in names]
        with origin("loss"):
            loss = self._objective.loss(*batches)
            if self.amp == "fp16":
                scale = tensors[loss_scale.SCALE]
                gradients = [gradient * (1 / scale) for gradient in grad(loss * scale, trainable)]
            else:
                gradients = grad(loss, trainable)
        return Backward(batches, loss, dict(zip(names, gradients, strict=True)), forward.updates, forward)

    def _weight(self, answer: Answer) -> Tensor | None:
        if not (self._share and self._share.is_padded):
            return answer.weight
        own = self._share.is_own().astype("float32")
        return own if answer.weight is None else answer.weight * leading(own, answer.weight)

    def _position(self, tensors: Tensors) -> Tensor:
        """Of the batch in its epoch."""
        step = tensors[STEP] % self.steps_per_epoch
        return step * self.accumulate + tensors[accumulation.TAKEN] if self.accumulate > 1 else step

    def _sums(self, backward: Backward) -> dict[str, Tensor]:
        with origin("metrics"):
            return self._objective.sums(*backward.batches)

    def _totals_with(self, tensors: Tensors, sums: Tensors, loss: Tensor) -> dict[str, Tensor]:
        return self.totals.added(tensors, sums, equal(self._position(tensors), 0), counts=is_finite(loss))

    def _trainable(self, epoch: int | None) -> list[str]:
        network = self.pipeline.network
        return network.trainable_in(epoch or max(network.unfreezing_epochs, default=1))

    def _statistics(self, epoch: int | None = None) -> list[str]:
        """The weights that the forward pass itself updates."""
        weights = {
            name: placeholder(name, each.shape) for name, each in self.pipeline.network.weights.items()
        }
        raw, _ = self.feed.batch(self.state.tensors, full((), 0, "int32"))
        return list(self.pipeline.forward(weights, raw, training=True, epoch=epoch).updates)


def prepare_step(
    experiment: Experiment,
    device: Device | None = None,
    resumed: Checkpoint | None = None,
    ranks: Ranks = ALONE,
) -> TrainingStep:
    """The uncompiled step of a config, on `device` or else on the one that the config names."""
    with ranks.in_turn():
        start = prepare_start(experiment, resumed)
    experiment, dataset, pipeline = start.experiment, start.dataset, start.pipeline
    check_dataset_ids(pipeline, dataset)
    check_shares(experiment, pipeline.network, dataset.epochs.batch_size, ranks.count)
    remarks = review_training(experiment, pipeline.network, len(dataset.splits["train"]))
    for warning in (*pipeline.network.warnings, *remarks):
        _log.warning("%s", warning)
    experiment = _with_defaults_written_out(experiment, dataset, pipeline)
    # A checkpoint whose config is past a limit could never be loaded.
    read_text(experiment.to_yaml(), Place("the config, with its defaults written out"), [])
    device = device or open_device(ranks.choose_device(experiment.device))
    return TrainingStep(experiment, dataset, pipeline, device, ranks)


def _with_defaults_written_out(experiment: Experiment, dataset: Dataset, pipeline: Pipeline) -> Experiment:
    """So that a run's config means the same if a later version infers something else."""
    monitor = experiment.train.watched(pipeline.objective.directions, "validation" in dataset.splits)
    data = {
        "task": dataset.description.task,
        "transforms": experiment.data.transforms_for(dataset.description),
    }
    sections = {
        "data": experiment.data.model_copy(update=data),
        "train": experiment.train.model_copy(update={"monitor": monitor.name}),
    }
    return resolve(experiment, pipeline.objective).model_copy(update=sections)
