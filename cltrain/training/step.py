"""The training step: batch, forward pass, gradients, update and metrics, as one function of a state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cltrain.data.augment import apply_augmentations
from cltrain.data.augment.base import ROW, Visit, WeightedTarget, leading
from cltrain.data.feeding.epochs import Lengths
from cltrain.data.feeding.feed import Feed
from cltrain.data.feeding.ranks import ALONE, Ranks, Shard
from cltrain.data.samples import Samples
from cltrain.engine import Device, Program, Tensor, equal, full, grad, is_finite, jit, where
from cltrain.engine.backend import Amp
from cltrain.engine.graph.ranks import sum_over_ranks
from cltrain.engine.graph.tensor import origin
from cltrain.engine.tracing import Step
from cltrain.inference.evaluator import Evaluator, Totals
from cltrain.nn.batch import Batch
from cltrain.nn.building.tracing import Mode
from cltrain.nn.constants import Constants
from cltrain.nn.network import Forward, Tensors
from cltrain.optim import loss_scale
from cltrain.tasks.objective import Batches
from cltrain.training import accumulation
from cltrain.training.frozen import FrozenFeatures
from cltrain.training.plan import Plan
from cltrain.training.ranks.replicas import agreed_amp, check_shards, validation_amp
from cltrain.training.update import STEP, Update

_SEED = "settings/seed"


@dataclass(frozen=True)
class Backward:
    """One batch, or a rank's shard of it, taken through the network and back."""

    batches: Batches
    loss: Tensor
    gradients: dict[str, Tensor]
    """By trainable weight, with the loss scale taken out again."""
    forward: Forward


class TrainingStep:
    """A state that holds the data, fresh weights and all else, and the function that trains it.

    Several ranks sum all that a step learns before any of it is kept, so each holds the whole run's state.
    """

    def __init__(self, plan: Plan, device: Device, ranks: Ranks = ALONE, shares_kernels: bool = False):
        """With `shares_kernels`, numbers such as dropout rates are inputs, so that a sweep compiles once."""
        experiment, epochs = plan.experiment, plan.epochs
        check_shards(experiment, plan.pipeline.network, epochs.batch_size, ranks.count)
        self.plan, self.ranks, self.state = plan, ranks, device.state()
        self.amp: Amp = agreed_amp(device, plan, ranks) if experiment.amp == "auto" else experiment.amp
        self.validation_amp = validation_amp(self.amp, device, plan, ranks)
        self._shard, self._partners = None, 0
        if ranks.count > 1:
            self._shard = Shard(self.state, "train", epochs.batch_size, ranks.rank, ranks.count)
            self._partners = sum(each.partners for each in experiment.data.augment)
            epochs = self._shard.of(epochs, self._partners)
        constants = Constants(self.state if shares_kernels else None)
        self._objective = replace(plan.objective, shard=self._shard, constants=constants)
        self.frozen = FrozenFeatures(plan, self.state, self.validation_amp)
        train = self.frozen.numbered("train")
        if any(each.follows_samples for each in experiment.data.augment):
            train = replace(train, inputs={**train.inputs, ROW: np.arange(len(train), dtype=np.int32)})
        self.feed = Feed(self.state, "train", train, epochs, experiment.data.stream)
        self.totals = Totals(
            self.state, "totals/", plan.pipeline.objective, len(plan.dataset.splits["train"])
        )
        self.state[_SEED] = np.uint32(experiment.seed)
        if plan.accumulate > 1:
            self.state[accumulation.TAKEN] = 0
        self.update = Update(self.state, plan, self._statistics(), self.amp)
        self.changing = [*self.update.changing, *self.totals.held]
        """The names of all that steps change. With the config and the epochs' scores, they are enough to go
        on exactly."""

    def compile(self, epoch: int | None = None) -> Program:
        """A step of this epoch, counted from 1. By default, of one in which all layers have thawed."""
        state, batches = self.state, self.plan.accumulate
        function = partial(self.function if batches == 1 else self._one_of_several, epoch=epoch)
        program = self.fed(function, lambda: int(state[STEP]) * batches)
        if batches == 1:
            return program
        return accumulation.Accumulating(
            program, batches, self._jit(partial(self._after_several, epoch=epoch))
        )

    def compile_validation(self, epoch: int | None = None) -> Evaluator | None:
        if "validation" not in self.plan.dataset.splits:
            return None
        data, split = self.plan.experiment.data, self.frozen.numbered("validation")
        pipeline = replace(
            self.frozen.pipeline(epoch),
            objective=replace(self.plan.pipeline.objective, constants=self._objective.constants),
        )
        return Evaluator(
            self.state, pipeline, split, data.batch_size, self.validation_amp, data.stream, self.ranks
        )

    def fed(self, function: Callable[[Lengths, Tensors], Tensors], first_batch: Callable[[], int]) -> Program:
        """Compiles a function of the next batch, once for each bucket."""
        return self.feed.feeding(lambda lengths: self._jit(partial(function, lengths)), first_batch)

    def _jit(self, function: Step) -> Program:
        return jit(function, self.state, self.amp, summing=self.ranks.summing)

    def function(self, lengths: Lengths, tensors: Tensors, epoch: int | None = None) -> dict[str, Tensor]:
        """The state after a step of one batch."""
        backward = self.backward(lengths, tensors, epoch)
        with origin("update"):
            loss, gradients, statistics = self._of_all(
                backward.loss, backward.gradients, backward.forward.updates
            )
            sums = self._summed(self._sums(backward))
            updated = self.update(tensors, loss, gradients, statistics)
            return updated | self._totals_with(tensors, sums, loss)

    def _one_of_several(self, lengths: Lengths, tensors: Tensors, epoch: int | None) -> dict[str, Tensor]:
        backward = self.backward(lengths, tensors, epoch)
        with origin("accumulate"):
            found = backward.loss, backward.gradients, backward.forward.updates
            sums = self._sums(backward)
            if self._shard:  # The ranks talk once a step.
                finite = {name: where(is_finite(backward.loss), value, 0.0) for name, value in sums.items()}
                return accumulation.added(tensors, *found, finite)
            return accumulation.added(tensors, *found, {}) | self._totals_with(tensors, sums, backward.loss)

    def _after_several(self, tensors: Tensors, epoch: int | None) -> dict[str, Tensor]:
        with origin("update"):
            found = accumulation.gathered(tensors, self._trainable(epoch))
            updated = self.update(tensors, *self._of_all(*found))
            if self._shard:
                first = equal(tensors[STEP] % self.plan.steps_per_epoch, 0)
                updated |= self.totals.added(
                    tensors, self._summed(accumulation.gathered_sums(tensors)), first
                )
            return updated | {accumulation.TAKEN: full((), 0, "int32")}

    def _of_all(
        self, loss: Tensor, gradients: Tensors, statistics: Tensors
    ) -> tuple[Tensor, Tensors, Tensors]:
        """The loss then only tells whether all was finite."""
        if not self._shard:
            return loss, gradients, statistics
        means = {name: total / self.ranks.count for name, total in self._summed(statistics).items()}
        return sum_over_ranks(loss), self._summed(gradients), means

    def _summed(self, values: Tensors) -> Tensors:
        return {name: sum_over_ranks(value) for name, value in values.items()} if self._shard else values

    def backward(self, lengths: Lengths, tensors: Tensors, epoch: int | None = None) -> Backward:
        with origin("batch"):
            raw = self.feed.batch(tensors, self._position(tensors), lengths)
        weights = {name: tensors[self.update.live(name)] for name in self.plan.pipeline.network.weights}
        first_sample: Tensor | int = 0
        if self.plan.accumulate > 1:
            committed = {name: weights[name] for name in self._statistics(epoch)}
            weights |= accumulation.pending_statistics(tensors, committed)
            first_sample = tensors[accumulation.TAKEN] * self.plan.epochs.batch_size
        partners: list[Tensor] = []
        if self._shard:
            partners = [place + first_sample for place in self._shard.partners(self._partners)]
            first_sample = self._shard.first + first_sample
        mode = Mode(True, (tensors[_SEED], tensors[STEP]), first_sample, epoch, self._objective.constants)
        with origin("augment"):
            inputs, answers = self._augmented(raw, mode, partners)
        forward = self.frozen.pipeline(epoch).forward(weights, inputs, mode)
        names = self._trainable(epoch)
        batches = {
            name: [
                Batch(output, each.target, self._weight(each), is_mixed=self.amp != "off")
                for each in answers[name]
            ]
            for name, output in forward.outputs.items()
        }
        trainable = [weights[name] for name in names]
        with origin("loss"):
            loss = self._objective.loss(batches)
            if self.amp == "fp16":
                scale = tensors[loss_scale.SCALE]
                gradients = [gradient * (1 / scale) for gradient in grad(loss * scale, trainable)]
            else:
                gradients = grad(loss, trainable)
        return Backward(batches, loss, dict(zip(names, gradients, strict=True)), forward)

    def _augmented(
        self, raw: Samples[Tensor], mode: Mode, partners: Sequence[Tensor]
    ) -> tuple[Tensors, Mapping[str, Sequence[WeightedTarget]]]:
        inputs, dataset = dict(raw.inputs), self.plan.dataset
        seed, step = mode.keys
        visit = Visit(inputs.pop(ROW), step // self.plan.steps_per_epoch, seed) if ROW in inputs else None
        answers: dict[str, Sequence[WeightedTarget]] = {
            name: [WeightedTarget(x, raw.present.get(name))] for name, x in raw.targets.items()
        }
        # A target moves and mixes with an input only where each is the only one.
        [output, *_], is_pair = answers, len(inputs) == len(answers) == 1
        for name, steps in dataset.augmentations.items():
            batch, about = (
                (inputs[name], raw.targets[output] if is_pair else None),
                dataset.schema.describe(name),
            )
            changed = apply_augmentations(
                steps, about, batch, mode.keys, mode.first_sample, partners, mode.constants, visit
            )
            inputs[name], answers[output] = changed.inputs, changed.answers or answers[output]
        return inputs, answers

    def _weight(self, answer: WeightedTarget) -> Tensor | None:
        if not (self._shard and self._shard.is_padded):
            return answer.weight
        own = self._shard.is_own().astype("float32")
        return own if answer.weight is None else answer.weight * leading(own, answer.weight)

    def _position(self, tensors: Tensors) -> Tensor:
        """Of the batch in its epoch."""
        step = tensors[STEP] % self.plan.steps_per_epoch
        return step * self.plan.accumulate + tensors[accumulation.TAKEN] if self.plan.accumulate > 1 else step

    def _sums(self, backward: Backward) -> dict[str, Tensor]:
        with origin("metrics"):
            return self._objective.sums(backward.batches)

    def _totals_with(self, tensors: Tensors, sums: Tensors, loss: Tensor) -> dict[str, Tensor]:
        return self.totals.added(tensors, sums, equal(self._position(tensors), 0), counts=is_finite(loss))

    def _trainable(self, epoch: int | None) -> list[str]:
        network = self.plan.pipeline.network
        return network.trainable_in(epoch or max(network.unfreezing_epochs, default=1))

    def _statistics(self, epoch: int | None = None) -> list[str]:
        """The weights that the forward pass itself updates."""
        raw = self.feed.batch(self.state.tensors, full((), 0, "int32"), {})
        return list(self.plan.pipeline.forward(None, raw.inputs, Mode(training=True, epoch=epoch)).updates)
