"""PyTorch's optimizers as cltrain's own, with their groups and their state."""

import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from cltrain.engine import Tensor
from cltrain.optim.optimizers import SGD, Adam, AdamW, Optimizer, RMSProp
from cltrain.torch.residents import Resident, Residents

_RULES: dict[type, type[Optimizer]] = {
    torch.optim.SGD: SGD,
    torch.optim.Adam: Adam,
    torch.optim.AdamW: AdamW,
    torch.optim.RMSprop: RMSProp,
}
_ADAM = {"mean": "exp_avg", "square": "exp_avg_sq", "largest_square": "max_exp_avg_sq"}
_SLOTS: dict[type, dict[str, str]] = {
    SGD: {"velocity": "momentum_buffer"},
    Adam: _ADAM,
    AdamW: _ADAM,
    RMSProp: {"square": "square_avg", "mean": "grad_avg", "velocity": "momentum_buffer"},
}
"""PyTorch's names for them."""
_ONE = torch.tensor(1.0, device="cpu")  # Adding a number would make a tensor of it for each count.


def problems_of(optimizer: torch.optim.Optimizer) -> Iterator[str]:
    if type(optimizer) not in _RULES:
        names = ", ".join(each.__name__ for each in _RULES)
        yield f"the optimizer {type(optimizer).__name__}: use one of torch.optim's {names}"
        return
    if any(group.get("differentiable") for group in optimizer.param_groups):
        yield "the optimizer's option differentiable=True"
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        yield "hooks on the optimizer's step: to clip gradients, give compile_step clip_norm or clip_value"


@functools.cache
def _options(kind: type[Optimizer]) -> list[str]:
    return [name for name in kind.model_fields if name not in ("lr", "groups")]


@functools.lru_cache(4096)
def _rule(kind: type[Optimizer], options: tuple[Any, ...]) -> Optimizer:
    """Its options have PyTorch's names, and PyTorch has checked them."""
    return kind.model_construct(**dict(zip(_options(kind), options, strict=True)))


@dataclass(frozen=True)
class Cohort:
    """The parameters of one group that have had equally many updates."""

    rule: Optimizer
    maximizes: bool
    numbers: dict[str, float]
    """They reach the step as inputs, so that a scheduler compiles nothing."""
    parameters: list[torch.Tensor]

    @property
    def key(self) -> Hashable:
        """A rule leaves out the work for an option that is 0."""
        in_use = tuple(bool(getattr(self.rule, name)) for name in _options(type(self.rule)))
        return type(self.rule), in_use, self.maximizes, tuple(map(id, self.parameters))


class Updates:
    def __init__(self, optimizer: torch.optim.Optimizer, residents: Residents):
        self._optimizer, self._residents = optimizer, residents
        self._slots: dict[tuple[int, str], Resident] = {}

    def cohorts(self, reached: Collection[int]) -> list[Cohort]:
        """As in PyTorch, a parameter that gets no gradient is left alone. `reached` has the others' `id`s."""
        cohorts, states = [], self._optimizer.state
        for group in self._optimizer.param_groups:
            kind = AdamW if group.get("decoupled_weight_decay") else _RULES[type(self._optimizer)]
            rule = _rule(kind, tuple(_plain(group[name]) for name in _options(kind)))
            by_count: dict[float, list[torch.Tensor]] = {}
            for parameter in group["params"]:
                if id(parameter) in reached:
                    state = states.get(parameter, {})
                    # SGD does not count, and only tells its first update from the others.
                    taken = float(state.get("step", state.get("momentum_buffer") is not None))
                    by_count.setdefault(taken + 1, []).append(parameter)
            for count, parameters in by_count.items():
                numbers = {"count": count, "lr": float(group["lr"]), **rule.hyperparameters()}
                cohorts.append(Cohort(rule, group["maximize"], numbers, parameters))
        return cohorts

    def slots(self, cohorts: Sequence[Cohort]) -> list[Resident]:
        """Makes the state that PyTorch's first step would make, and follows `load_state_dict`."""
        found = []
        for cohort in cohorts:
            names = [(slot, _SLOTS[type(cohort.rule)][slot]) for slot in cohort.rule.slots()]
            for parameter in cohort.parameters if names else ():
                state = self._optimizer.state[parameter]
                if "step" not in state and not isinstance(cohort.rule, SGD):
                    state["step"] = torch.tensor(0.0)
                for slot, name in names:
                    if (tensor := state.get(name)) is None:
                        tensor = state[name] = torch.zeros(parameter.shape, dtype=parameter.dtype)
                    if (resident := self._slots.get((id(parameter), slot))) is None:
                        self._residents.prefer(tensor, self._residents[parameter].order)
                        resident = self._slots[id(parameter), slot] = self._residents[tensor]
                    elif resident.tensor is not tensor:
                        self._residents.replace(resident, tensor)
                    found.append(resident)
        return found

    def updated(
        self, cohorts: Sequence[Cohort], numbers: Tensor, gradients: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """The new weights and slots. `numbers` holds those of all cohorts, one after the other."""
        updated, places = {}, iter(range(numbers.size))
        for cohort in cohorts:
            rule, hyper = cohort.rule, {name: numbers[next(places)] for name in cohort.numbers}
            coefficients = rule.coefficients(hyper, hyper["count"])
            for parameter in cohort.parameters:
                weight = self._residents[parameter]
                slots = {slot: self._slots[id(parameter), slot] for slot in rule.slots()}
                updated[weight.name], new_slots = rule.update(
                    weight.value.tensor,
                    -gradients[weight.name] if cohort.maximizes else gradients[weight.name],
                    {slot: each.value.tensor for slot, each in slots.items()},
                    coefficients,
                )
                updated |= {slots[slot].name: value for slot, value in new_slots.items()}
        return updated

    def count(self, cohorts: Sequence[Cohort]) -> None:
        """Notes an update. The counts stay on the host, as PyTorch keeps them."""
        counted = [
            each for cohort in cohorts if not isinstance(cohort.rule, SGD) for each in cohort.parameters
        ]
        if counted:
            torch._foreach_add_([self._optimizer.state[each]["step"] for each in counted], _ONE, alpha=1.0)


def _plain(option: Any) -> Any:
    if isinstance(option, tuple | list):
        return tuple(map(_plain, option))
    return float(option) if isinstance(option, torch.Tensor) else option
