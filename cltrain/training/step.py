"""The training step: batch, forward pass, gradients, update and metrics, as one function of a state."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cltrain.data.dataset import Dataset, load_dataset
from cltrain.data.feed import TrainingFeed
from cltrain.engine import Device, Program, Tensor, equal, grad, is_finite, jit, open_device, where
from cltrain.engine.backend import Amp
from cltrain.engine.graph.tensor import origin
from cltrain.model.experiment import Experiment
from cltrain.model.factory import resolve
from cltrain.model.pipeline import WEIGHTS, Pipeline, build_pipeline, put_weights
from cltrain.model.totals import Totals
from cltrain.nn.batch import Batch
from cltrain.optim import loss_scale

Tensors = Mapping[str, Tensor]
_log = logging.getLogger(__name__)

# Names in the state.
STEP = "step"  # Batches taken. The position in the epoch, the schedule and dropout follow it.
UPDATES = "optimizer/updates"  # Those of them that were not skipped.
LEARNING_RATE = "learning_rate"  # Of the latest step.
FAILED_STEP = "failed_step"  # The first step, counted from 1, that diverged; 0 while none has.
_SEED, _OPTIMIZER, _SCHEDULER = "settings/seed", "settings/optimizer/", "settings/scheduler/"


@dataclass(frozen=True)
class Backward:
    """One batch, taken through the network and back."""

    batch: Batch
    loss: Tensor
    gradients: dict[str, Tensor]
    """By trainable weight, with the loss scale taken out again."""
    statistics: Tensors
    """New values for batch norm's moving statistics."""


class TrainingStep:
    """A state that holds the data, fresh weights and all else, and the function that trains it."""

    def __init__(self, experiment: Experiment, dataset: Dataset, pipeline: Pipeline, device: Device):
        self.experiment, self.dataset, self.pipeline = experiment, dataset, pipeline
        self.amp: Amp = device.fastest_amp() if experiment.amp == "auto" else experiment.amp
        self.state = device.state()
        data, train = experiment.data, dataset.splits["train"]
        self.feed = TrainingFeed(self.state, train, data.batch_size, experiment.seed, data.shuffle)
        self.totals = Totals(self.state, "totals/", pipeline, train)
        self._trainable = [name for name, weight in pipeline.network.weights.items() if weight.trainable]
        self._put_settings()
        before = set(self.state)
        self._put_initial_values()
        self.changing = [*(name for name in self.state if name not in before), *self.totals.names.values()]
        """The names of all that steps change. With the config, they are enough to go on exactly."""

    def compile(self) -> Program:
        return jit(self.function, self.state, self.amp)

    def backward(self, tensors: Tensors) -> Backward:
        with origin("batch"):
            raw, target = self.feed.batch(tensors, tensors[STEP] % self.feed.steps_per_epoch)
        weights = self.pipeline.weights_in(tensors)
        forward = self.pipeline.forward(weights, raw, training=True, keys=(tensors[_SEED], tensors[STEP]))
        batch, trainable = Batch(forward.output, target), [weights[name] for name in self._trainable]
        with origin("loss"):
            loss = self.pipeline.objective.loss(batch)
            if self.amp == "fp16":
                scale = tensors[loss_scale.SCALE]
                gradients = [gradient * (1 / scale) for gradient in grad(loss * scale, trainable)]
            else:
                gradients = grad(loss, trainable)
        return Backward(batch, loss, dict(zip(self._trainable, gradients, strict=True)), forward.updates)

    def function(self, tensors: Tensors) -> dict[str, Tensor]:
        """The state after one more batch. A batch that is not finite changes no weight, slot or statistic."""
        step, backward = tensors[STEP], self.backward(tensors)
        with origin("update"):
            finite_loss = is_finite(backward.loss)
            # Looking at every gradient costs launches, and only fp16 overflows as a matter of course.
            commit, failed, scale = finite_loss, ~finite_loss, {}
            if self.amp == "fp16":
                commit = finite_loss & loss_scale.all_finite(backward.gradients.values())
                failed, scale = ~commit & loss_scale.exhausted(tensors), loss_scale.adjusted(tensors, commit)
            hyper = _under(tensors, _OPTIMIZER)
            rate = self.experiment.scheduler.rate(hyper["lr"], step, _under(tensors, _SCHEDULER))
            proposed = self._updated(tensors, backward, hyper | {"lr": rate})
            first = equal(step % self.feed.steps_per_epoch, 0)
            return {
                **{name: where(commit, value, tensors[name]) for name, value in proposed.items()},
                **scale,
                **self.totals.added(tensors, backward.batch, first, counts=finite_loss),
                STEP: step + 1,
                LEARNING_RATE: rate,
                FAILED_STEP: where(failed & equal(tensors[FAILED_STEP], 0), step + 1, tensors[FAILED_STEP]),
            }

    def _updated(self, tensors: Tensors, backward: Backward, hyper: Tensors) -> dict[str, Tensor]:
        optimizer, count = self.experiment.optimizer, tensors[UPDATES] + 1
        coefficients = optimizer.coefficients(hyper, count)
        updated = {UPDATES: count} | {WEIGHTS + name: value for name, value in backward.statistics.items()}
        for name, gradient in backward.gradients.items():
            slots = {slot: tensors[_slot_name(slot, name)] for slot in optimizer.slots()}
            weight, new_slots = optimizer.update(tensors[WEIGHTS + name], gradient, slots, coefficients)
            updated[WEIGHTS + name] = weight
            updated |= {_slot_name(slot, name): value for slot, value in new_slots.items()}
        return updated

    def _put_settings(self) -> None:
        """Numbers from the config are inputs, so that runs that differ only in them share kernels."""
        experiment, optimizer = self.experiment, self.experiment.optimizer
        schedule = experiment.scheduler.hyperparameters(experiment.train.epochs, self.feed.steps_per_epoch)
        rule = {"lr": optimizer.lr, **optimizer.hyperparameters()}
        self.state[_SEED] = np.uint32(experiment.seed)
        self.state.update({_OPTIMIZER + name: float(value) for name, value in rule.items()})
        self.state.update({_SCHEDULER + name: float(value) for name, value in schedule.items()})

    def _put_initial_values(self) -> None:
        network = self.pipeline.network
        put_weights(self.state, network.initial_weights(self.experiment.seed))
        for name in self._trainable:
            for slot in self.experiment.optimizer.slots():
                self.state.declare(_slot_name(slot, name), network.weights[name].shape)
        self.state.update({STEP: 0, UPDATES: 0, FAILED_STEP: 0, LEARNING_RATE: 0.0})
        if self.amp == "fp16":
            self.state.update(loss_scale.INITIAL_STATE)


def _slot_name(slot: str, weight: str) -> str:
    return f"optimizer/{slot}/{weight}"


def _under(tensors: Tensors, prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def prepare_step(experiment: Experiment, device: Device | None = None) -> TrainingStep:
    """The uncompiled step of a config, on `device` or else on the one that the config names."""
    dataset = load_dataset(experiment.data, experiment.seed)
    pipeline = build_pipeline(experiment, dataset.description, dataset.transforms)
    for warning in pipeline.network.warnings:
        _log.warning("%s", warning)
    experiment = _with_defaults_written_out(experiment, dataset, pipeline)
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
