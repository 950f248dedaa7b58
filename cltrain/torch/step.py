"""A whole training step of a PyTorch model, as one program."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from cltrain.engine import Device, Program, Tensor, constant, equal, grad, is_finite, jit, open_device, where
from cltrain.engine.backend import Amp
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.errors import InputError, RunError
from cltrain.interop.onnx.importer.values import tensor_of
from cltrain.optim import loss_scale
from cltrain.optim.optimizers import clip_by_norm, clip_by_value
from cltrain.torch.batches import Inputs, signature
from cltrain.torch.losses import Losses
from cltrain.torch.modules import Modules
from cltrain.torch.optimizers import Cohort, Updates, problems_of
from cltrain.torch.residents import Resident, Residents
from cltrain.torch.trace import Trace
from cltrain.torch.tracing import tracing

_MANY_PROGRAMS = 10
_COMMITTED = "committed"
_Compiled = tuple[Program, frozenset[str]]
"""With the names of the residents that the program changes."""


def chosen_amp(amp: Any, device: Device, weights: Iterable[torch.Tensor]) -> Amp:
    """No batch has been seen yet, so each weight counts as one product for a sample."""
    if amp not in ("auto", "off", "bf16", "fp16"):
        raise InputError(f"amp must be 'auto', 'off', 'bf16' or 'fp16', found {amp!r}.")
    return device.amp_for(2 * sum(x.numel() for x in weights)) if amp == "auto" else amp


@dataclass
class _Forward:
    """The loss for one kind of batch, and the program that has been compiled from it."""

    inputs: Inputs
    loss: Tensor
    fault: Tensor
    faults: Sequence[str]
    buffers: Mapping[str, Tensor]
    """The new values of those that the forward pass changes."""
    residents: Sequence[Resident]
    reached: set[int]
    keeps_alive: Any
    """The objects whose `id`s are in its key."""
    form: Hashable = None
    """What the update was like when it was compiled."""
    compiled: _Compiled | None = None


class Step:
    """What `compile_step` returns."""

    def __init__(
        self,
        model: torch.nn.Module,
        loss_fn: Callable[[Any, Any], torch.Tensor],
        optimizer: torch.optim.Optimizer,
        device: str | int,
        amp: Amp | Literal["auto"],
        clip_norm: float | None,
        clip_value: float | None,
    ):
        self.device = open_device(device)
        self.amp = chosen_amp(amp, self.device, model.parameters())
        self.program: Program | None = None
        """That of the latest step."""
        self._model, self._loss_fn, self._optimizer = model, loss_fn, optimizer
        self._clip_norm, self._clip_value = clip_norm, clip_value
        self._state, self._modules = self.device.state(), Modules(model, loss_fn)
        self._losses = Losses(self._state)
        self._residents = Residents(self._state, self._losses.collect)
        self._updates = Updates(optimizer, self._residents)
        self._forwards: dict[Hashable, _Forward] = {}
        self._compiled = 0
        if self.amp == "fp16":
            self._state.update(loss_scale.INITIAL_STATE)

    def __call__(self, x: Any, y: Any = None) -> torch.Tensor:
        """Queues `loss_fn(model(x), y)`, its gradients and the update. Only using the loss waits for them."""
        leaves, tree = tree_flatten((dict(x) if isinstance(x, Mapping) else x, y))
        leaves = [
            torch.as_tensor(each) if isinstance(each, np.ndarray | np.generic) else each for each in leaves
        ]
        key = tree, signature(leaves), self._modules.key()
        forward = self._forwards.pop(key, None) or self._trace(leaves, tree)
        self._forwards[key] = forward  # The latest comes last.
        cohorts = self._updates.cohorts(forward.reached)
        if not cohorts:
            raise InputError(
                "the loss depends on none of the optimizer's parameters that require a gradient."
            )
        numbers = [
            *(number for cohort in cohorts for number in cohort.numbers.values()),
            self._losses.next_row(),
        ]
        slots, form = self._updates.slots(cohorts), tuple(cohort.key for cohort in cohorts)
        self._residents.hand_over([*forward.residents, *slots])
        vector = placeholder(name := f"numbers/{len(numbers)}", (len(numbers),))
        if not forward.compiled or form != forward.form:
            forward.compiled, forward.form = self._compile(forward, cohorts, vector), form
        self.program, changes = forward.compiled
        forward.inputs.upload(leaves, {name: numbers})
        self.program()
        self._residents.changed |= changes
        loss = self._losses.promise(forward.faults)
        self._optimizer._opt_called = True  # Or a scheduler would warn that it is stepped first.
        if self.amp != "fp16" or self._was_committed():
            self._updates.count(cohorts)
        return loss

    def sync(self) -> None:
        """Copies weights, buffers and optimizer state back to PyTorch's objects. Training can go on."""
        self._losses.collect()
        self._residents.take_all_back()

    def _was_committed(self) -> bool:
        """Waits for the step, as PyTorch's GradScaler does."""
        if self._state[_COMMITTED]:
            return True
        if self._state[loss_scale.SCALE] <= loss_scale.SMALLEST:
            raise RunError("the gradients are not finite in fp16 at any scale. Use amp='bf16' or amp='off'.")
        return False

    def _trace(self, leaves: Sequence[Any], tree: Any) -> _Forward:
        trace, inputs = Trace(self._residents, self._modules.names), Inputs(self._state, leaves)
        for problem in problems_of(self._optimizer):
            trace.refuse(problem)
        with torch.inference_mode(False), torch.enable_grad(), self._modules.restored(trace):
            x, y = tree_unflatten(inputs.traced(trace, leaves), tree)
            arguments = () if isinstance(x, dict) else x if type(x) in (tuple, list) else (x,)
            with tracing(trace):
                trace.place = "model"
                output = self._model(*arguments, **x if isinstance(x, dict) else {})
                trace.place = "loss_fn"
                loss = self._loss_fn(output, y)
        if not torch.is_tensor(loss) or loss.numel() != 1 or not loss.is_floating_point():
            found = f"the shape {tuple(loss.shape)}" if torch.is_tensor(loss) else type(loss).__name__
            raise InputError(f"expected loss_fn to return a tensor with one real number, found {found}.")
        value, reached = tensor_of(trace[loss].read()).reshape(), trace.reached_by_gradients(loss)
        buffers = trace.changes()
        trace.raise_problems()
        return _Forward(inputs, value, *trace.fault(), buffers, trace.used(), reached, self._modules.values)

    def _compile(self, forward: _Forward, cohorts: Sequence[Cohort], numbers: Tensor) -> _Compiled:
        self._make_room()
        tensors, gradients = self._state.tensors, self._gradients(forward.loss, cohorts)
        with origin("update"):
            commit = equal(forward.fault, 0)
            notes = self._losses.written(numbers[-1], forward.loss, forward.fault)
            if self.amp == "fp16":
                is_sound = is_finite(forward.loss) & loss_scale.all_finite(gradients.values())
                commit = commit & is_sound
                notes |= {_COMMITTED: commit, **loss_scale.adjusted(tensors, is_sound)}
            if self._clip_value is not None:
                gradients = clip_by_value(gradients, constant(float(self._clip_value)))
            if self._clip_norm is not None:
                gradients, _ = clip_by_norm(gradients, constant(float(self._clip_norm)))
            changes = {**forward.buffers, **self._updates.updated(cohorts, numbers, gradients)}
            if forward.faults or self.amp == "fp16":
                changes = {key: where(commit, value, tensors[key]) for key, value in changes.items()}
        forward.inputs.prepare([numbers], changes | notes)
        return jit(lambda _: changes | notes, self._state, self.amp), frozenset(changes)

    def _gradients(self, loss: Tensor, cohorts: Sequence[Cohort]) -> dict[str, Tensor]:
        residents = [self._residents[each] for cohort in cohorts for each in cohort.parameters]
        weights = {each.name: each.value.tensor for each in residents}
        with origin("loss"):
            if self.amp != "fp16":
                return dict(zip(weights, grad(loss, list(weights.values())), strict=True))
            scale = self._state.tensors[loss_scale.SCALE]
            scaled = grad(loss * scale, list(weights.values()))
            return {name: each * (1 / scale) for name, each in zip(weights, scaled, strict=True)}

    def _make_room(self) -> None:
        """Drops the programs that have gone unused for longest, if the next might not fit beside them."""
        self._compiled += 1
        if self._compiled == _MANY_PROGRAMS:
            warnings.warn(
                f"this step has been compiled {_MANY_PROGRAMS} times, once for each shape of batch and each "
                "value of a Python number that it reads. Pad batches to a few lengths, and pass numbers that "
                "change as tensors in x or y.",
                stacklevel=4,
            )
        needed, self.program = 2 * self.program.scratch_bytes if self.program else 0, None
        while len(self._forwards) > 1 and self._state.free_bytes < needed:
            self._state.wait()
            del self._forwards[next(iter(self._forwards))]


def compile_step(
    model: torch.nn.Module,
    loss_fn: Callable[[Any, Any], torch.Tensor],
    optimizer: torch.optim.Optimizer,
    device: str | int = "auto",
    amp: Amp | Literal["auto"] = "auto",
    *,
    clip_norm: float | None = None,
    clip_value: float | None = None,
) -> Step:
    """A function `step(x, y)` that trains the model on one batch, on an OpenCL device, and returns the loss.

    `x` is a tensor, a tuple of arguments or a dict of keyword arguments. Each new shape of batch is compiled
    at its first step. `clip_norm` and `clip_value` stand for `clip_grad_norm_` and `clip_grad_value_`.
    """
    for name, given, kind in (
        ("model", model, torch.nn.Module),
        ("optimizer", optimizer, torch.optim.Optimizer),
    ):
        if not isinstance(given, kind):
            raise InputError(
                f"expected a PyTorch {kind.__name__} as the {name}, found a {type(given).__name__}."
            )
    if not callable(loss_fn):
        raise InputError(f"expected a function of the output and y as loss_fn, found {loss_fn!r}.")
    for name, limit in (("clip_norm", clip_norm), ("clip_value", clip_value)):
        if limit is not None and not limit > 0:
            raise InputError(f"{name} must be above 0, or None, found {limit!r}.")
    return Step(getattr(model, "_orig_mod", model), loss_fn, optimizer, device, amp, clip_norm, clip_value)
