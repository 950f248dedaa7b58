"""The training step: batch, forward pass, gradients, update and metrics, as one function of a state."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cltrain.data.augment import apply_augmentations
from cltrain.data.dataset import Dataset
from cltrain.data.feed import Feed
from cltrain.engine import Device, Program, Tensor, equal, full, grad, is_finite, jit, open_device
from cltrain.engine.backend import Amp
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.engine.tracing import Step
from cltrain.model.checkpoint import Checkpoint
from cltrain.model.experiment import Experiment
from cltrain.model.factory import resolve
from cltrain.model.ids import check_dataset_ids
from cltrain.model.pipeline import Pipeline
from cltrain.model.review import review_training
from cltrain.model.starting import prepare_start
from cltrain.model.totals import Totals
from cltrain.nn.batch import Batch
from cltrain.nn.network import Forward
from cltrain.optim import loss_scale
from cltrain.spec.problems import Place
from cltrain.spec.reader import read_text
from cltrain.training import accumulation
from cltrain.training.update import STEP, Update

Tensors = Mapping[str, Tensor]
_log = logging.getLogger(__name__)

_SEED = "settings/seed"


@dataclass(frozen=True)
class Backward:
    """One batch, taken through the network and back."""

    batches: list[Batch]
    """Its outputs with their targets: once, or after mixing once for each part."""
    loss: Tensor
    gradients: dict[str, Tensor]
    """By trainable weight, with the loss scale taken out again."""
    statistics: Tensors
    """New values for batch norm's moving statistics."""
    forward: Forward


class TrainingStep:
    """A state that holds the data, fresh weights and all else, and the function that trains it."""

    def __init__(self, experiment: Experiment, dataset: Dataset, pipeline: Pipeline, device: Device):
        self.experiment, self.dataset, self.pipeline = experiment, dataset, pipeline
        self.amp: Amp = device.fastest_amp() if experiment.amp == "auto" else experiment.amp
        self.state = device.state()
        data, train = experiment.data, dataset.splits["train"]
        self.accumulate = min(experiment.train.accumulate, dataset.epochs.batches)
        self.steps_per_epoch = dataset.epochs.batches // self.accumulate
        epochs = replace(dataset.epochs, batches=self.steps_per_epoch * self.accumulate)
        self.feed = Feed(self.state, "train", train, epochs, data.stream)
        self.totals = Totals(self.state, "totals/", pipeline, train)
        self.samples_per_step = self.feed.batch_size * self.accumulate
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
        update = jit(lambda tensors: self._after_several(tensors, epoch), self.state, self.amp)
        return accumulation.Accumulating(batch, self.accumulate, update)

    def _fed(self, function: Step) -> Program:
        state, batches = self.state, self.accumulate
        return self.feed.feeding(jit(function, state, self.amp), lambda: int(state[STEP]) * batches)

    def function(self, tensors: Tensors, epoch: int | None = None) -> dict[str, Tensor]:
        """The state after a step of one batch."""
        backward = self.backward(tensors, epoch)
        with origin("update"):
            updated = self.update(tensors, backward.loss, backward.gradients, backward.statistics)
            return updated | self._totals_with(tensors, backward)

    def _one_of_several(self, tensors: Tensors, epoch: int | None) -> dict[str, Tensor]:
        backward = self.backward(tensors, epoch)
        with origin("accumulate"):
            added = accumulation.added(tensors, backward.loss, backward.gradients, backward.statistics)
            return added | self._totals_with(tensors, backward)

    def _after_several(self, tensors: Tensors, epoch: int | None) -> dict[str, Tensor]:
        with origin("update"):
            updated = self.update(tensors, *accumulation.gathered(tensors, self._trainable(epoch)))
            return updated | {accumulation.TAKEN: full((), 0, "int32")}

    def backward(self, tensors: Tensors, epoch: int | None = None) -> Backward:
        with origin("batch"):
            raw = self.feed.batch(tensors, self._position(tensors))
        weights = {name: tensors[self.update.live(name)] for name in self.pipeline.network.weights}
        first_sample: Tensor | int = 0
        if self.accumulate > 1:
            committed = {name: weights[name] for name in self._statistics(epoch)}
            weights |= accumulation.pending_statistics(tensors, committed)
            first_sample = tensors[accumulation.TAKEN] * self.feed.batch_size
        keys = tensors[_SEED], tensors[STEP]
        with origin("augment"):
            dataset = self.dataset
            samples = apply_augmentations(dataset.augmentations, dataset.description, raw, keys, first_sample)
        forward = self.pipeline.forward(weights, samples.inputs, True, keys, first_sample, epoch)
        names = self._trainable(epoch)
        batches = [Batch(forward.output, each.target, each.weight) for each in samples.answers]
        trainable = [weights[name] for name in names]
        with origin("loss"):
            loss = self.pipeline.objective.loss(*batches)
            if self.amp == "fp16":
                scale = tensors[loss_scale.SCALE]
                gradients = [gradient * (1 / scale) for gradient in grad(loss * scale, trainable)]
            else:
                gradients = grad(loss, trainable)
        return Backward(batches, loss, dict(zip(names, gradients, strict=True)), forward.updates, forward)

    def _position(self, tensors: Tensors) -> Tensor:
        """Of the batch in its epoch."""
        step = tensors[STEP] % self.steps_per_epoch
        return step * self.accumulate + tensors[accumulation.TAKEN] if self.accumulate > 1 else step

    def _totals_with(self, tensors: Tensors, backward: Backward) -> dict[str, Tensor]:
        first = equal(self._position(tensors), 0)
        return self.totals.added(tensors, backward.batches, first, counts=is_finite(backward.loss))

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
    experiment: Experiment, device: Device | None = None, resumed: Checkpoint | None = None
) -> TrainingStep:
    """The uncompiled step of a config, on `device` or else on the one that the config names."""
    start = prepare_start(experiment, resumed)
    experiment, dataset, pipeline = start.experiment, start.dataset, start.pipeline
    check_dataset_ids(pipeline, dataset)
    remarks = review_training(experiment, pipeline.network, len(dataset.splits["train"]))
    for warning in (*pipeline.network.warnings, *remarks):
        _log.warning("%s", warning)
    experiment = _with_defaults_written_out(experiment, dataset, pipeline)
    # A checkpoint whose config is past a limit could never be loaded.
    read_text(experiment.to_yaml(), Place("the config, with its defaults written out"), [])
    return TrainingStep(experiment, dataset, pipeline, device or open_device(experiment.device))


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
