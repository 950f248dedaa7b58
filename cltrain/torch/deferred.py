"""Tensors whose values are still on the device. Whatever first uses one brings it up to date.

Such a tensor has another class until then. Unlike hooks on modules, that also catches `torch.save`,
`copy.deepcopy` and a plain look at a weight, and it leaves nothing behind in the model.
"""

import copy
import inspect
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo import OptimizedModule, callback_handler
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

_NEEDS_NO_VALUES = {
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "layout")),
    *(getattr(torch.Tensor, name).__get__ for name in ("requires_grad", "grad", "grad_fn", "is_leaf")),
    *(
        getattr(torch.Tensor, name)
        for name in ("size", "dim", "numel", "is_floating_point", "requires_grad_")
    ),
    torch.Tensor.requires_grad.__set__,
}
_waiting = weakref.WeakValueDictionary[int, torch.Tensor]()


@contextmanager
def plainly() -> Iterator[None]:
    """Lets code read and write tensors as they are, also in the middle of a trace."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


class _Deferred:
    __slots__ = ()
    _fetch: Callable[[torch.Tensor], None]

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _NEEDS_NO_VALUES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        found = [each for each in tree_leaves((args, kwargs)) if isinstance(each, _Deferred)]
        for each in found or list(_waiting.values()):  # It may hide in a container of the user's.
            fetch(each)
        return function(*args, **(kwargs or {}))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        fetch(self)
        return copy.deepcopy(self, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        fetch(self)
        return self.__reduce_ex__(protocol)


def fetch(tensor: Any) -> None:
    if isinstance(tensor, _Deferred):
        with plainly():
            type(tensor)._fetch(tensor)
        settle(tensor)


def settle(tensor: torch.Tensor) -> None:
    """Says that it has its values."""
    if isinstance(tensor, _Deferred):
        tensor.__class__ = type(tensor).__bases__[1]
        del _waiting[id(tensor)]


def _fetch_own(module: torch.nn.Module, arguments: Any) -> None:
    for each in (*module.parameters(), *module.buffers()) if _waiting else ():
        fetch(each)


def _before_compiling(_: Any) -> None:
    """`torch.compile` must never see the other classes, and would compile again whenever it met them.

    So the compiled module that is being called gets a hook, which runs before its guards do.
    """
    frame = inspect.currentframe() if _waiting else None
    while frame:
        module = frame.f_locals.get("self") if frame.f_code.co_name == "__call__" else None
        if isinstance(module, OptimizedModule) and _fetch_own not in module._forward_pre_hooks.values():
            module.register_forward_pre_hook(_fetch_own)
        frame = frame.f_back
    for each in list(_waiting.values()):
        fetch(each)


class Deferral:
    """The tensors that one function brings up to date. They keep it alive, and with it their values."""

    def __init__(self, function: Callable[[torch.Tensor], None]):
        self._members = {"_fetch": staticmethod(function)}
        self._classes: dict[type, type] = {}
        """By the class that a tensor had."""

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return type(tensor) in self._classes.values()

    def add(self, tensor: torch.Tensor) -> None:
        if (base := type(tensor)) not in self._classes:
            self._classes[base] = type(base.__name__, (_Deferred, base), self._members)
        tensor.__class__ = self._classes[base]
        _waiting[id(tensor)] = tensor
        if _before_compiling not in callback_handler.start_callbacks:  # `torch.compiler.reset` removes it.
            callback_handler.register_start_callback(_before_compiling)
