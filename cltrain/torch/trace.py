"""What a trace has found: the value of each tensor, the checks of the batch, and all that cannot be run."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from cltrain.engine import Tensor, full, uniform, where
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import InputError
from cltrain.interop.onnx.importer.values import Permuted, Value, tensor_of
from cltrain.torch.aliases import Alias
from cltrain.torch.operators.rules import engine_type
from cltrain.torch.residents import Resident, Residents

SEED = "seed"
"""The name in the state of the two words from which a run draws its random numbers."""


class Unsupported(InputError):
    """A model, a loss or an optimizer uses what cltrain cannot run. The message lists all of it."""


class Trace:
    def __init__(self, residents: Residents, modules: Mapping[int, str]):
        """`modules` has the names of modules, by their `id`."""
        self.residents, self.fake_mode = residents, FakeTensorMode()
        self.captured: list[Alias] = []
        """The tensors from before the trace."""
        self.place = ""
        """Where the code is while no known module is being called."""
        self._modules, self._draws = modules, count()
        self._aliases: dict[int, Alias] = {}
        self._checks: list[tuple[Tensor, str]] = []
        self._problems: dict[str, list[str]] = {}

    def module(self) -> str:
        """The innermost one that is being called."""
        frame = inspect.currentframe()
        while frame:
            if frame.f_code.co_name == "forward" and id(frame.f_locals.get("self")) in self._modules:
                return self._modules[id(frame.f_locals["self"])]
            frame = frame.f_back
        return self.place

    def refuse(self, problem: str, module: str | None = None) -> None:
        """Notes it, so that the trace can go on and find the others."""
        modules = self._problems.setdefault(problem, [])
        if (module := self.module() if module is None else module) and module not in modules:
            modules.append(module)

    def raise_problems(self) -> None:
        lines = ["cltrain cannot run this, so nothing was run:"]
        for problem, modules in self._problems.items():
            more = f" and {len(modules) - 3} more" if len(modules) > 3 else ""
            lines.append(f"  {problem}" + (f" (in {', '.join(modules[:3])}{more})" if modules else ""))
        if self._problems:
            raise Unsupported("\n".join(lines))

    def missing(self, tensor: torch.Tensor, problem: str = "", module: str | None = None) -> Permuted:
        """A stand-in for a value that could not be lowered."""
        if problem:
            self.refuse(problem, module)
        dtype = "float32" if tensor.is_complex() else engine_type(tensor.dtype)
        return Permuted.plain(placeholder("missing", tuple(tensor.shape), dtype))

    def bind(self, tensor: torch.Tensor, **meaning: Any) -> torch.Tensor:
        """`meaning` has fields of `Alias`. Without any, the tensor is a constant."""
        self._aliases[id(tensor)] = Alias(tensor, **meaning)
        return tensor

    def input(self, value: Permuted, dtype: torch.dtype) -> torch.Tensor:
        """A tensor without values that stands for this one."""
        with self.fake_mode:
            return self.bind(torch.empty(value.shape, dtype=dtype), value=value)

    def __getitem__(self, tensor: torch.Tensor) -> Alias:
        if id(tensor) in self._aliases:
            return self._aliases[id(tensor)]
        compute: Callable[[], Value] = partial(self.residents.value, tensor)
        if isinstance(tensor, FakeTensor):
            # Autograd looks at the parts of a whole operator. The user's code gets one only by keeping it.
            compute = partial(self.missing, tensor, "a tensor that the code has kept from an earlier step")
        elif tensor.device.type != "cpu":
            self.refuse(f"a tensor on {tensor.device}: keep the model on the CPU, and cltrain copies it")
        elif tensor.dtype == torch.float64 and tensor.requires_grad:
            self.refuse("parameters in float64: cltrain computes in float32, so call model.float()")
        elif tensor.grad_fn is not None:
            self.refuse("a tensor that was computed from parameters outside the step")
        alias = self[self.bind(tensor, compute=compute)]
        self.captured += [] if isinstance(tensor, FakeTensor) else [alias]
        return alias

    def uniform(self, shape: Shape) -> Tensor:
        seed = placeholder(SEED, (2,), "int32")
        return uniform(shape, [seed[0], seed[1], next(self._draws)])

    def check(self, module: str, is_wrong: Tensor, what: str) -> None:
        self._checks.append((is_wrong.max(), f"{module} was given {what}"))

    def fault(self) -> tuple[Tensor, list[str]]:
        """The number of the first check that the batch fails, from 1, or 0. And the checks' descriptions."""
        number = full((), 0, "int32")
        for place, (fails, _) in reversed(list(enumerate(self._checks, 1))):
            number = where(fails, place, number)
        return number, [description for _, description in self._checks]

    def reached_by_gradients(self, loss: torch.Tensor) -> set[int]:
        """The `id`s of the parameters to which `loss.backward()` would give a gradient."""
        makers = {alias.tensor.grad_fn: alias.module for alias in self._aliases.values()}
        seen, stack = set[Any](), [loss.grad_fn]
        while stack:
            if (node := stack.pop()) is not None and node not in seen:
                seen.add(node)
                stack += [source for source, _ in node.next_functions]
                if function := getattr(node, "_forward_cls", None):
                    what = f"{function.__name__}: a custom autograd function, or a module's backward hook"
                    self.refuse(what, makers.get(node, ""))
        for alias in self._aliases.values():
            if alias.tensor._backward_hooks or alias.tensor._post_accumulate_grad_hooks:
                self.refuse("a hook on a tensor's gradient", alias.module)
        reached = {id(node.variable) for node in seen if hasattr(node, "variable")}
        return reached & {id(each.tensor) for each in self.used()}

    def used(self) -> list[Resident]:
        """Those that the code has read or written."""
        return [self.residents[alias.tensor] for alias in self.captured if alias.value is not None]

    def changes(self) -> dict[str, Tensor]:
        """The new values of the residents that the code has changed, by their names in the state."""
        changes, addresses = {}, Counter(each.tensor.data_ptr() for each in self.used())
        for alias in self.captured:
            if (alias.is_written or alias.tensor.requires_grad) and addresses[alias.tensor.data_ptr()] > 1:
                self.refuse("two tensors that share memory: to tie weights, use one Parameter twice", "")
            if alias.is_written:
                resident = self.residents[alias.tensor]
                changes[resident.name] = tensor_of(alias.read(), resident.order)
                if alias.tensor.grad_fn is not None:  # The user's buffer must not keep the trace's history.
                    alias.tensor.detach_()
        return changes
