"""The Python objects around a trace. A program holds for as long as their attributes stay as they were."""

import dis
import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import nn

from cltrain.torch.operators.rules import converted, engine_type
from cltrain.torch.trace import Trace

_NUMBERS = (bool, int, float)
_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks")


@functools.lru_cache
def _globals_of(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _globals_of(each))
    return [*(each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"), *inner]


def _variables(function: Any) -> dict[str, Any]:
    """What a loss function reads from outside its arguments."""
    if isinstance(function, functools.partial):
        return {**_variables(function.func), **function.keywords}
    if isinstance(function, MethodType):
        owner, names = function.__self__, function.__code__.co_names
        attributes = {name: value for name, value in getattr(owner, "__dict__", {}).items() if name in names}
        return {**_variables(function.__func__), "self": owner, **attributes}
    if not isinstance(function, FunctionType):
        is_object = isinstance(function.__call__, MethodType) and not isinstance(function, nn.Module)
        return _variables(function.__call__) if is_object else {}
    found = {
        name: function.__globals__[name]
        for name in _globals_of(function.__code__)
        if name in function.__globals__
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has not been assigned yet.
            found[name] = cell.cell_contents
    return found


class Modules:
    """The model, the loss, and the modules that the loss function uses."""

    def __init__(self, model: nn.Module, loss_fn: Callable[..., Any]):
        self._model, self._loss_fn = model, loss_fn
        self._tables: list[dict[Any, Any]] = []
        self._values: list[Any] = []
        self._key: tuple[Hashable, ...] = ()
        self._named: dict[nn.Module, str] = {}
        self._parameters: list[torch.Tensor] = []

    @property
    def names(self) -> dict[int, str]:
        return {id(module): f"{name}: {type(module).__name__}" for module, name in self._named.items()}

    @property
    def values(self) -> list[Any]:
        """Whoever keeps a key must keep these, or other objects could get their `id`s."""
        return self._values

    def key(self) -> Hashable:
        """It differs after `eval()`, after freezing, and after an attribute has got another value."""
        values = self._current()
        is_same = len(values) == len(self._values) and all(map(operator.is_, values, self._values))
        if not (self._tables and is_same):
            self._named = {}
            for root, each in {
                **_variables(self._loss_fn),
                "loss_fn": self._loss_fn,
                "model": self._model,
            }.items():
                if isinstance(each, nn.Module):
                    self._named |= {module: name for name, module in each.named_modules(prefix=root)}
            self._tables = [
                table
                for x in self._named
                for table in (vars(x), *map(vars(x).get, _TABLES))
                if table is not None
            ]
            self._values = self._current()
            self._parameters = [each for each in self._values if isinstance(each, nn.Parameter)]
            self._key = tuple(
                id(x) if callable(x) or isinstance(x, torch.Tensor) else repr(x) if _is_plain(x) else None
                for x in self._values
            )
        with torch._C.DisableTorchFunctionSubclass():
            return self._key, tuple([each.requires_grad for each in self._parameters])

    def _current(self) -> list[Any]:
        return [*chain.from_iterable(map(dict.values, self._tables)), *_variables(self._loss_fn).values()]

    @contextmanager
    def restored(self, trace: Trace) -> Iterator[None]:
        """Undoes what the traced code assigns to attributes. A new value for a buffer becomes an update."""
        tables = [
            (x, table, dict(table)) for x in self._named for table in (vars(x), x._buffers, x._parameters)
        ]
        try:
            yield
            captured = {id(alias.tensor) for alias in trace.captured}
            for module, table, before in tables:
                for name, old in before.items():
                    if (new := table.get(name)) is old:
                        continue
                    is_state = torch.is_tensor(old) and (table is module._buffers or id(old) in captured)
                    if is_state and isinstance(new, torch.Tensor) and new.shape == old.shape:
                        trace[old].write(converted(trace[new].read(), engine_type(old.dtype)))
                    elif is_state or (isinstance(old, _NUMBERS) and new != old):
                        problem = f"an assignment to self.{name}, which later steps would not repeat"
                        trace.refuse(problem, self.names[id(module)])
        finally:
            for _, table, before in tables:
                table.clear()
                table.update(before)


def _is_plain(value: Any) -> bool:
    return isinstance(value, (*_NUMBERS, str)) or (isinstance(value, tuple) and all(map(_is_plain, value)))
