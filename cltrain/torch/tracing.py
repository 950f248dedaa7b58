"""Runs PyTorch code on tensors without values, and lowers each ATen operator that it calls.

Tensors from before the trace are arrays on the device. What follows neither from them nor from the batch,
such as a causal mask, PyTorch computes at once. Autograd records as usual, and so says where gradients flow.
"""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    UnsupportedOperatorException,
)
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from cltrain.engine import stop_gradient
from cltrain.engine.graph.tensor import origin
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.values import Permuted, Value, kernel_order
from cltrain.torch.deferred import plainly
from cltrain.torch.operators.decompositions import DECOMPOSITIONS
from cltrain.torch.operators.rules import RULES, Call, converted, engine_type, mapped
from cltrain.torch.trace import Trace, Unsupported

aten = torch.ops.aten
Operator = Any

_KEPT_WHOLE = (aten.linear, aten.matmul, aten.scaled_dot_product_attention, aten.adaptive_avg_pool2d)
"""PyTorch would take these apart before the trace sees them."""
_WITHOUT_EFFECT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
_READ_ONLY_TYPES = {"new_zeros", "new_ones", "new_empty", "new_full", "new_empty_strided"}
_MOST_GUESSES = 1000
_NEEDS_VALUES = "a branch, a number or a shape would depend on a tensor's values"


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    """If the code fails after a problem, that may be the cause, so the problems are raised instead."""
    tracer = _Tracer(trace)
    weak: Any = weakref.proxy(tracer)  # PyTorch never lets go of a library's functions.
    with ExitStack() as stack:
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        for op in (packet.default for packet in _KEPT_WHOLE):
            library.impl(op, partial(_Tracer.whole, weak, op), "AutogradCPU")
        # Libraries then avoid reading values, and PyTorch avoids its fused operators for the CPU.
        for change, before, during in (
            (partial(setattr, torch.compiler, "_is_compiling_flag"), torch.compiler.is_compiling(), True),
            (torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled(), False),
            (torch._C._set_mkldnn_enabled, torch.backends.mkldnn.enabled, False),
            (Distribution.set_default_validate_args, Distribution._validate_args, False),
        ):
            stack.callback(change, before)
            change(during)
        try:
            with _BesideDispatch(trace, tracer), tracer:
                yield
        except Unsupported:
            raise
        except Exception:
            trace.raise_problems()
            raise


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _ones(like: torch.Tensor) -> torch.Tensor:
    return torch.ones(like.shape, dtype=like.dtype)


def _by_schema(op: Operator, args: Any, kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """All positional arguments, with their defaults, and the keywords that were given."""
    places = [each for each in op._schema.arguments if not each.kwarg_only]
    rest = [kwargs.get(each.name, each.default_value) for each in places[len(args) :]]
    left_out = _WITHOUT_EFFECT | {each.name for each in places}
    return [*args, *rest], {name: value for name, value in kwargs.items() if name not in left_out}


def _same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether they differ only in the strides of axes of length 1."""
    strides = [[step for step, n in zip(x.stride(), x.shape, strict=True) if n > 1] for x in (a, b)]
    return (a.shape, a.storage_offset(), strides[0]) == (b.shape, b.storage_offset(), strides[1])


class _Caller(NamedTuple):
    """The operator that the user's code has called. Autograd does not see the parts of its decomposition."""

    operator: str = ""
    module: str = ""
    without_gradient: frozenset[int] = frozenset()
    """The `id`s of its arguments that get none."""


class _Tracer(TorchDispatchMode):
    def __init__(self, trace: Trace):
        super().__init__()
        self.caller, self._trace, self._guesses = _Caller(), trace, count()
        self._thread, self._is_paused = threading.get_ident(), False

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, tensors = kwargs or {}, _tensors_in((args, kwargs))
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if self._is_paused:
            return self._faked(op, args, kwargs)
        if op is aten.lift_fresh.default:  # It marks the result of `torch.tensor`.
            return self._trace.bind(args[0])
        with self._called(op, tensors):
            return self._apply(op, args, kwargs, all(self._trace[each].is_constant for each in tensors))

    def whole(self, op: Operator, *args: Any, **kwargs: Any) -> Any:
        """Lets autograd record the operator's parts, which are not lowered."""
        tensors, is_ours = _tensors_in((args, kwargs)), threading.get_ident() == self._thread
        if not is_ours or self._is_paused or all(self._trace[each].is_constant for each in tensors):
            return op.decompose(*args, **kwargs)
        with self._called(op, tensors):
            self._is_paused = True
            try:
                result = op.decompose(*args, **kwargs)
            finally:
                self._is_paused = False
            with plainly():
                return self._lowered(op, args, kwargs, result)

    @contextmanager
    def _called(self, op: Operator, tensors: Sequence[torch.Tensor]) -> Iterator[None]:
        def flows(tensor: torch.Tensor) -> bool:
            is_parameter = tensor.requires_grad and self._trace[tensor].compute is not None
            return torch.is_grad_enabled() and (is_parameter or tensor.grad_fn is not None)

        if not (before := self.caller).operator:
            stopped = frozenset(id(each) for each in tensors if each.is_floating_point() and not flows(each))
            self.caller = _Caller(
                f"{op.namespace}.{op.overloadpacket.__name__}", self._trace.module(), stopped
            )
        try:
            with origin(self.caller.module):
                yield
        finally:
            self.caller = before

    def _apply(self, op: Operator, args: Any, kwargs: Any, is_constant: bool) -> Any:
        name, mutates = op.overloadpacket.__name__, op._schema.is_mutable
        if name not in RULES:
            with self:  # Under `inference_mode`, PyTorch has not yet taken its composite operators apart.
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return self._viewed(op, args, kwargs)
        if name in _READ_ONLY_TYPES:
            args, is_constant = (torch.empty(0, dtype=args[0].dtype), *args[1:]), True
        if is_constant and torch.Tag.nondeterministic_seeded not in op.tags:
            result = op(*args, **kwargs)
            for each in () if mutates else _tensors_in(result):
                self._trace.bind(each.zero_() if "empty" in name else each)
            return result
        if mutates and op.namespace == "aten" and (name.endswith("_") or "out" in kwargs):
            return self._in_place(op, args, kwargs)
        if op.overloadpacket in (aten.index, aten.index_put):
            args = args[0], [part for each in args[1] for part in self._positions(each)], *args[2:]
        try:
            result = self._faked(op, args, kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            return self._guessed(op, args, kwargs)
        except UnsupportedOperatorException:
            self._refuse()
            raise
        if name in RULES and op.namespace == "aten":
            return self._lowered(op, args, kwargs, result)
        if op in DECOMPOSITIONS and not mutates:
            with self:
                parts = DECOMPOSITIONS[op](*args, **kwargs)
            if parts is not NotImplemented:
                return self._computed(result, lambda: [self._read(each) for each in _tensors_in(parts)])
        self._refuse()
        return self._computed(result, list)

    def _refuse(self, reason: str = "") -> None:
        operator, module, _ = self.caller
        self._trace.refuse(f"{operator}: {reason}" if reason else f"the operator {operator}", module)

    def _read(self, tensor: torch.Tensor) -> Value:
        value = self._trace[tensor].read()
        if id(tensor) in self.caller.without_gradient and isinstance(value, Permuted):
            return value.like(stop_gradient(value.tensor))
        return value

    def _write(self, tensor: torch.Tensor, value: Value) -> None:
        if not tensor.numel():
            return
        alias, new = self._trace[tensor], converted(value, engine_type(tensor.dtype))
        if id(tensor) in self.caller.without_gradient and alias.root.tensor.requires_grad:
            if alias.root in self._trace.captured:
                raise ShapeError("a trainable parameter cannot be changed in the forward pass")
            # Autograd does not see the change, so the gradient passes through it.
            new = mapped(lambda new, old: stop_gradient(new) + (old - stop_gradient(old)), new, alias.read())
        alias.write(new)

    def _positions(self, index: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
        """A constant mask as the positions that it selects, whose number is then known."""
        if index is None or index.dtype != torch.bool or not self._trace[index].is_constant:
            return [index]
        return [self._trace.bind(each) for each in index.nonzero(as_tuple=True)]

    def _faked(self, op: Operator, args: Any, kwargs: Any) -> Any:
        """The operator's result, with shapes and types but no values."""

        def fake(x: torch.Tensor) -> torch.Tensor:
            return x if isinstance(x, FakeTensor) else torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)

        with self._trace.fake_mode:
            args, kwargs = tree_map_only(torch.Tensor, fake, (args, kwargs))
            return op(*args, **kwargs)

    def _guessed(self, op: Operator, args: Any, kwargs: Any) -> Any:
        """Goes on with made-up values, only to find the other problems."""
        self._refuse(_NEEDS_VALUES)
        if next(self._guesses) > _MOST_GUESSES:  # They may keep a loop from ending.
            self._trace.raise_problems()
        args, kwargs = tree_map_only(torch.Tensor, _ones, (args, kwargs))
        fakes = tree_map_only(torch.Tensor, lambda x: self._faked(aten.clone, [x], {}), op(*args, **kwargs))
        return self._computed(fakes, list)

    def _computed(self, result: Any, compute: Callable[[], Any]) -> Any:
        """Gives each tensor of the result its value. One that is left without is refused if it is read."""
        tensors, values, (operator, module, _) = _tensors_in(result), list[Value](), self.caller
        try:
            found = compute() if not tensors or any(each.numel() for each in tensors) else []
            for tensor, value in zip(tensors, found if isinstance(found, list) else [found], strict=False):
                assert value.shape == tensor.shape, f"{operator} gave {value.shape}, not {tensor.shape}"
                values.append(converted(value, engine_type(tensor.dtype)) if tensor.numel() else value)
        except ShapeError as error:
            self._refuse(str(error))
        for tensor, value in zip(tensors, values, strict=False):
            self._trace.bind(tensor, module=module, value=value)
        problem = f"{operator}: only its first result can be used" if values else ""
        for tensor in tensors[len(values) :]:
            self._trace.bind(
                tensor, module=module, compute=partial(self._trace.missing, tensor, problem, module)
            )
        return result

    def _rule(self, op: Operator, args: Any, kwargs: Any, results: Any) -> Callable[..., Any]:
        """The operator's rule, as a function of a way to get the value of each tensor among the arguments."""
        name, module, trace = op.overloadpacket.__name__.removesuffix("_"), self.caller.module, self._trace
        places, keywords = _by_schema(op, args, kwargs)

        def write(position: int, value: Value) -> None:
            self._write(places[position], value)

        def apply(value_of: Callable[[torch.Tensor], Value]) -> Any:
            if name not in RULES:  # A view. Autograd makes some that nothing reads.
                return [trace.missing(each, f"the operator aten.{name}", module) for each in results]
            call = Call(name, op._overloadname, results, trace.uniform, partial(trace.check, module), write)
            values, options = tree_map_only(torch.Tensor, value_of, (places, keywords))
            try:
                return RULES[name](call, *values, **options)
            except (TypeError, LookupError, ArithmeticError) as error:  # Rules know only the usual forms.
                raise ShapeError(f"these arguments are not supported ({error})") from error

        return apply

    def _lowered(self, op: Operator, args: Any, kwargs: Any, result: Any) -> Any:
        has_kernel = op.overloadpacket in (aten.linear, aten.convolution) and args[1].ndim > 1
        if has_kernel and self._trace[args[1]] in self._trace.captured:
            # Held as the built-in layers hold theirs, so that no step has to transpose it.
            self._trace.residents.prefer(args[1], kernel_order(args[1].ndim))
        return self._computed(result, lambda: self._rule(op, args, kwargs, _tensors_in(result))(self._read))

    def _viewed(self, op: Operator, args: Any, kwargs: Any) -> Any:
        """A view is lowered when it is read, and again after its parent has changed."""
        parent = self._trace[args[0]]
        if not op.is_view:  # It changes the tensor's own shape, as `unsqueeze_` does.
            if parent in self._trace.captured:
                self._refuse("it would change a parameter or a buffer in place")
            parent.tensor = args[0].detach()
        result = op(*args, **kwargs) if parent.is_constant else self._faked(op, args, kwargs)
        parts = _tensors_in(result)
        if op.overloadpacket in (aten.as_strided, aten.as_strided_) and _same_elements(
            parts[0], parent.tensor
        ):
            op, args, kwargs = aten.alias.default, args[:1], {}
        shapes = [torch.empty(each.shape, dtype=each.dtype, device="meta") for each in parts]
        apply, latest = self._rule(op, args, kwargs, shapes), list[Any]()

        def view(index: int, whole: Value) -> Value:
            if not latest or latest[0] is not whole:  # All parts of a split are lowered at once.
                latest[:] = whole, apply(lambda _: whole)
            return latest[1][index] if isinstance(latest[1], list) else latest[1]

        for index, part in enumerate(parts):
            self._trace.bind(part, module=self.caller.module, parent=parent, view=partial(view, index))
        return result

    def _in_place(self, op: Operator, args: Any, kwargs: Any) -> torch.Tensor:
        name, keywords = op.overloadpacket.__name__.removesuffix("_"), dict(kwargs)
        target = keywords.pop("out", args[0])
        functional = getattr(aten, "normal_functional" if name == "normal" else name, None)
        if functional is None or not torch.is_tensor(target) or ("out" in kwargs and not target.numel()):
            self._refuse()
            return target
        with self:
            result = functional(*args, **keywords)
        try:
            self._write(target, self._read(result))
        except ShapeError as error:
            self._refuse(str(error))
        return target


class _BesideDispatch(TorchFunctionMode):
    """Refuses the few calls that use no operator, and would otherwise go unnoticed."""

    def __init__(self, trace: Trace, tracer: _Tracer):
        super().__init__()
        self._trace, self._tracer = trace, tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.data.__set__:
            return self._trace.refuse("an assignment to a tensor's .data")
        if function in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward):
            self._trace.refuse("gradients inside the model or the loss, as for a gradient penalty")
            self._trace.raise_problems()
        gives_values = function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)
        if gives_values and not self._tracer.caller.operator and not self._trace[args[0]].is_constant:
            self._trace.refuse(f"Tensor.{function.__name__}: {_NEEDS_VALUES}")
            args = _ones(args[0]), *args[1:]
        return function(*args, **(kwargs or {}))
