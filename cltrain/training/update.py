"""From gradients to new weights: the loss scale, clipping, the schedule, the optimizer and the average."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from cltrain.checkpoint.base import Base
from cltrain.engine import State, Tensor, equal, is_finite, where
from cltrain.engine.backend import Amp
from cltrain.experiment.pipeline import WEIGHTS
from cltrain.optim import loss_scale
from cltrain.optim.optimizers import (
    Optimizer,
    Tensors,
    bias_correction,
    clip_by_norm,
    clip_by_value,
    log_decay,
)
from cltrain.training.plan import Plan

# Names in the state.
STEP = "step"  # Steps taken. The position in the epoch, the schedule and dropout follow it.
UPDATES = "optimizer/updates"  # Those of them that were not skipped.
LEARNING_RATE = "learning_rate"  # Of the latest step, for weights in no group.
FAILED_STEP = "failed_step"  # The first step, counted from 1, that diverged; 0 while none has.
UNAVERAGED = "unaveraged/"  # With `ema`, the weights that train. Those under WEIGHTS are their average.
_OPTIMIZER, _SCHEDULER, _TRAIN = "settings/optimizer", "settings/scheduler/", "settings/train/"


class Update:
    """The second half of a training step. Numbers from the config reach it as inputs, never as literals,
    so that runs that differ only in them share kernels."""

    def __init__(self, state: State, plan: Plan, statistics: Collection[str], amp: Amp):
        """`statistics` are the weights that the forward pass itself updates."""
        experiment, network = plan.experiment, plan.pipeline.network
        self._state, self._network, self._steps_per_epoch, self._amp = (
            state,
            network,
            plan.steps_per_epoch,
            amp,
        )
        self._scheduler, self._train = experiment.scheduler, experiment.train
        trainable = [name for name, weight in network.weights.items() if weight.trainable]
        self._rules: list[Optimizer] = [experiment.optimizer.model_copy(update={"groups": None})]
        self._rule_of: dict[str, int] = {}
        for name, rule in experiment.optimizer.by_weight(trainable, network.hidden_kernels).items():
            if rule not in self._rules:
                self._rules.append(rule)
            self._rule_of[name] = self._rules.index(rule)
        self._averaged = dict.fromkeys([*trainable, *statistics] if self._train.ema else [])
        # Looking at every gradient costs launches. Those of our own parts are finite where the loss is.
        parts = [
            *network.layer_types,
            *(type(loss) for task in plan.pipeline.tasks.values() for loss in task.losses),
        ]
        self._checks_gradients = amp == "fp16" or any(
            not x.__module__.startswith("cltrain.nn.") for x in parts
        )
        self._put_settings()
        self.changing = self._put_initial_values(plan)
        """The names of all that it changes."""

    def live(self, weight: str) -> str:
        """The name in the state of a weight as training reads it."""
        return (UNAVERAGED if weight in self._averaged else WEIGHTS) + weight

    def follow(self, scores: Sequence[float], maximise: bool) -> None:
        """Tells the schedule how each epoch so far has scored."""
        warming = self._scheduler.warmup(self._steps_per_epoch) // self._steps_per_epoch
        self._put(_SCHEDULER, self._scheduler.feedback(scores[warming:], maximise))

    def scale_rates(self, factor: float) -> None:
        """Of the config's rates, those of groups too."""
        for index, rule in enumerate(self._rules):
            self._put(f"{_OPTIMIZER}{index}/", {"lr": rule.lr * factor})

    def __call__(
        self, tensors: Tensors, loss: Tensor, gradients: Tensors, statistics: Tensors
    ) -> dict[str, Tensor]:
        """The state after the step. One that is not finite changes no weight, slot, statistic or average."""
        step, commit = tensors[STEP], is_finite(loss)
        failed, scale = ~commit, dict[str, Tensor]()
        # Clipping by value would hide an overflow, while the norm shows one for nothing.
        if self._checks_gradients and (self._train.clip_value or not self._train.clip_norm):
            commit = commit & loss_scale.all_finite(gradients.values())
        if self._train.clip_value:
            gradients = clip_by_value(gradients, tensors[_TRAIN + "clip_value"])
        if self._train.clip_norm:
            gradients, norm = clip_by_norm(gradients, tensors[_TRAIN + "clip_norm"])
            commit = commit & is_finite(norm)
        if self._amp == "fp16":
            failed, scale = ~commit & loss_scale.exhausted(tensors), loss_scale.adjusted(tensors, commit)
        proposed = {self.live(name): value for name, value in statistics.items()}
        proposed |= self._optimized(tensors, gradients)
        if self._train.ema:
            proposed |= self._averages(tensors, proposed)
        return {
            **{name: where(commit, value, tensors[name]) for name, value in proposed.items()},
            **scale,
            STEP: step + 1,
            LEARNING_RATE: self._hyperparameters(tensors, 0)["lr"],
            FAILED_STEP: where(failed & equal(tensors[FAILED_STEP], 0), step + 1, tensors[FAILED_STEP]),
        }

    def _hyperparameters(self, tensors: Tensors, rule: int) -> dict[str, Tensor]:
        hyper = _under(tensors, f"{_OPTIMIZER}{rule}/")
        return hyper | {"lr": self._scheduler.rate(hyper["lr"], tensors[STEP], _under(tensors, _SCHEDULER))}

    def _optimized(self, tensors: Tensors, gradients: Tensors) -> dict[str, Tensor]:
        updated: dict[str, Tensor] = {}
        shared: dict[tuple[int, str], Tensors] = {}
        for name, gradient in gradients.items():
            index, counter = self._rule_of[name], self._counter(name)
            rule = self._rules[index]
            if (index, counter) not in shared:
                count = updated.setdefault(counter, tensors[counter] + 1)
                shared[index, counter] = rule.coefficients(self._hyperparameters(tensors, index), count)
            slots = {slot: tensors[_slot_name(slot, name)] for slot in rule.slots()}
            weight, new_slots = rule.update(tensors[self.live(name)], gradient, slots, shared[index, counter])
            # A slot keeps what was not finite, and the next save tells of it.
            updated[self.live(name)] = where(is_finite(weight), weight, tensors[self.live(name)])
            updated |= {_slot_name(slot, name): value for slot, value in new_slots.items()}
        return updated

    def _counter(self, weight: str) -> str:
        """A weight that joins late counts its own updates, which Adam's first steps depend on."""
        epoch = self._network.weights[weight].from_epoch
        return UPDATES if epoch == 1 else f"{UPDATES}_from_epoch_{epoch}"

    def _averages(self, tensors: Tensors, proposed: Tensors) -> dict[str, Tensor]:
        """Corrected for their start as Adam's means are, so that the initial weights count for nothing."""
        rate = tensors[_TRAIN + "ema_rate"] / bias_correction(proposed[UPDATES], tensors[_TRAIN + "ema_log"])
        averages = {name: tensors[WEIGHTS + name] for name in self._averaged if self.live(name) in proposed}
        return {
            WEIGHTS + name: old + rate * (proposed[self.live(name)] - old) for name, old in averages.items()
        }

    def _put(self, prefix: str, numbers: Mapping[str, float | None]) -> None:
        self._state.update({prefix + name: float(n) for name, n in numbers.items() if n is not None})

    def _put_settings(self) -> None:
        train = self._train
        for index, rule in enumerate(self._rules):
            self._put(f"{_OPTIMIZER}{index}/", {"lr": rule.lr, **rule.hyperparameters()})
        self._put(_SCHEDULER, self._scheduler.hyperparameters(train.epochs, self._steps_per_epoch))
        self.follow([], maximise=False)
        self._put(_TRAIN, {"clip_norm": train.clip_norm, "clip_value": train.clip_value})
        if train.ema:
            self._put(_TRAIN, {"ema_rate": 1 - train.ema, "ema_log": log_decay(train.ema)})

    def _put_initial_values(self, plan: Plan) -> list[str]:
        state, weights = self._state, plan.first_weights()
        self.base = Base.of({name: weights.pop(name) for name in self._network.base})
        """No step changes it."""
        for name, array in self.base.weights.items() if self.base else ():
            state.put_exact(WEIGHTS + name, np.asarray(array, np.float32))
        before = set(state)
        for name, array in weights.items():
            state.update({WEIGHTS + name: array, self.live(name): array})
        for name, index in self._rule_of.items():
            state.declare(self._counter(name), (), "int32")
            for slot in self._rules[index].slots():
                state.declare(_slot_name(slot, name), self._network.weights[name].shape)
        state.update({STEP: 0, FAILED_STEP: 0, LEARNING_RATE: 0.0})
        if self._amp == "fp16":
            state.update(loss_scale.INITIAL_STATE)
        return [name for name in state if name not in before]


def _slot_name(slot: str, weight: str) -> str:
    return f"optimizer/{slot}/{weight}"


def _under(tensors: Tensors, prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
