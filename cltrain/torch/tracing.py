"""Runs PyTorch code on tensors without values, and lowers each ATen operator that it calls.

Tensors from before the trace are arrays on the device. What follows neither from them nor from the batch,
such as a causal mask, PyTorch computes at once. Autograd records as usual, and so says where gradients flow.
"""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedOperatorException,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from cltrain.engine import Tensor, full, stop_gradient, uniform, where
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.tensor import origin, placeholder
from cltrain.errors import InputError, ShapeError
from cltrain.interop.onnx.importer.values import Permuted, Value, kernel_order, tensor_of
from cltrain.torch.aliases import Alias
from cltrain.torch.operators.decompositions import DECOMPOSITIONS
from cltrain.torch.operators.rules import RULES, Call, converted, engine_type, mapped
from cltrain.torch.residents import Resident, Residents

aten = torch.ops.aten
Operator = Any

SEED = "seed"
"""The name in the state of the two words from which a run draws its random numbers."""
_KEPT_WHOLE = (aten.linear, aten.matmul, aten.scaled_dot_product_attention, aten.adaptive_avg_pool2d)
"""PyTorch would take these apart before the trace sees them."""
_WITHOUT_EFFECT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
_READ_ONLY_SHAPES = {"new_zeros", "new_ones", "new_empty", "new_full", "new_empty_strided"}
_MOST_GUESSES = 1000


class Unsupported(InputError):
    """A model, a loss or an optimizer uses what cltrain cannot run. The message lists all of it."""

    def __init__(self, problems: Mapping[str, Sequence[str]]):
        lines = ["cltrain cannot run this, so nothing was run:"]
        for problem, modules in problems.items():
            more = f" and {len(modules) - 3} more" if len(modules) > 3 else ""
            lines.append(f"  {problem}" + (f" (in {', '.join(modules[:3])}{more})" if modules else ""))
        super().__init__("\n".join(lines))


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _by_schema(
    op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """All positional arguments, with their defaults, and the keywords that were given."""
    places = [each for each in op._schema.arguments if not each.kwarg_only]
    rest = [kwargs.get(each.name, each.default_value) for each in places[len(args) :]]
    left_out = _WITHOUT_EFFECT | {each.name for each in places}
    return [*args, *rest], {name: value for name, value in kwargs.items() if name not in left_out}


class Tracer(TorchDispatchMode):
    def __init__(self, residents: Residents, modules: Mapping[int, str]):
        """`modules` has the names of modules, by their `id`."""
        super().__init__()
        self.problems: dict[str, list[str]] = {}
        """What cannot be run, with the modules that use it."""
        self._checks: list[tuple[Tensor, str]] = []
        """Scalars that are true if the batch is at fault, and what to say then."""
        self.captured: list[Alias] = []
        """The tensors from before the trace."""
        self.module = ""
        """Where the code is, if the stack of calls does not say."""
        self._residents, self._modules = residents, modules
        self._aliases: dict[int, Alias] = {}
        self._fake_mode, self._draws, self._guesses = FakeTensorMode(), count(), count()
        self._thread, self._is_paused = threading.get_ident(), False
        self._outermost: tuple[str, str, set[int]] | None = None
        """The operator that the user's code called, its module, and its arguments that get no gradient."""

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """If the code fails after a problem, that may be the cause, so the problems are raised instead."""
        with ExitStack() as stack:
            library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
            for packet in _KEPT_WHOLE:
                library.impl(packet.default, partial(self._whole, packet.default), "AutogradCPU")
            # Libraries then avoid reading values, and PyTorch avoids its fused operators for the CPU.
            stack.callback(setattr, torch.compiler, "_is_compiling_flag", torch.compiler.is_compiling())
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
            torch.compiler._is_compiling_flag, torch.backends.mkldnn.enabled = True, False
            torch.backends.mha.set_fastpath_enabled(False)
            try:
                with self:
                    yield
            except Exception as error:
                if self.problems:
                    raise Unsupported(self.problems) from error
                raise

    def input(self, value: Permuted, dtype: torch.dtype) -> torch.Tensor:
        """A tensor without values that stands for this one."""
        with self._fake_mode:
            tensor = torch.empty(value.shape, dtype=dtype)
        self._aliases[id(tensor)] = Alias(tensor, value=value)
        return tensor

    def alias(self, tensor: torch.Tensor) -> Alias:
        if id(tensor) not in self._aliases and isinstance(tensor, FakeTensor):
            # Autograd looks at the parts of a whole operator. The user's code gets one only by keeping it.
            self._aliases[id(tensor)] = Alias(tensor, compute=partial(self._foreign, tensor))
        elif id(tensor) not in self._aliases:
            if tensor.device.type != "cpu":
                self.refuse(f"a tensor on {tensor.device}: keep the model on the CPU, and cltrain copies it")
            elif tensor.dtype == torch.float64 and tensor.requires_grad:
                self.refuse("parameters in float64: cltrain computes in float32, so call model.float()")
            elif tensor.grad_fn is not None:
                self.refuse("a tensor that was computed from parameters outside the step")
            alias = self._aliases[id(tensor)] = Alias(tensor, compute=partial(self._residents.value, tensor))
            self.captured.append(alias)
        return self._aliases[id(tensor)]

    def _foreign(self, tensor: torch.Tensor) -> Value:
        self.refuse("a tensor that the code has kept from an earlier step")
        return _made_up(tensor)

    def read(self, tensor: torch.Tensor) -> Value:
        value = self.alias(tensor).read()
        if self._outermost and id(tensor) in self._outermost[2] and isinstance(value, Permuted):
            return value.like(stop_gradient(value.tensor))
        return value

    def refuse(self, problem: str, module: str | None = None) -> None:
        modules = self.problems.setdefault(problem, [])
        if (module := self._module() if module is None else module) and module not in modules:
            modules.append(module)

    def reached_by_gradients(self, loss: torch.Tensor) -> set[int]:
        """The `id`s of the parameters to which `loss.backward()` would give a gradient."""
        makers = {alias.tensor.grad_fn: alias.module for alias in self._aliases.values()}
        seen, stack = {None}, [loss.grad_fn]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                stack += [source for source, _ in node.next_functions]
                if function := getattr(node, "_forward_cls", None):
                    what = f"{function.__name__}: a custom autograd function, or a module's backward hook"
                    self.refuse(what, makers.get(node, ""))
        for alias in self._aliases.values():
            if alias.tensor._backward_hooks or alias.tensor._post_accumulate_grad_hooks:
                self.refuse("a hook on a tensor's gradient", alias.module)
        return {id(node.variable) for node in seen if node and hasattr(node, "variable")}

    def residents(self) -> list[Resident]:
        """Those that the code has read or written."""
        return [self._residents[alias.tensor] for alias in self.captured if alias.value is not None]

    def changes(self) -> dict[str, Tensor]:
        """The new values of the residents that the code has changed, by their names in the state."""
        changes, addresses = {}, Counter(each.tensor.data_ptr() for each in self.residents())
        for alias in self.captured:
            if (alias.is_written or alias.tensor.requires_grad) and addresses[alias.tensor.data_ptr()] > 1:
                self.refuse(
                    "two tensors that share memory: to tie weights, give both modules one Parameter", ""
                )
            if alias.is_written:
                resident = self._residents[alias.tensor]
                changes[resident.name] = tensor_of(alias.read(), resident.order)
                if alias.tensor.grad_fn is not None:
                    alias.tensor.detach_()
        return changes

    def fault(self) -> tuple[Tensor, list[str]]:
        """The number of the first check that the batch fails, from 1, or 0. And the checks' descriptions."""
        number = full((), 0, "int32")
        for place, (fails, _) in reversed(list(enumerate(self._checks, 1))):
            number = where(fails, place, number)
        return number, [description for _, description in self._checks]

    def _module(self) -> str:
        if self._outermost:
            return self._outermost[1]
        frame = inspect.currentframe()
        while frame:
            if frame.f_code.co_name == "forward" and id(frame.f_locals.get("self")) in self._modules:
                return self._modules[id(frame.f_locals["self"])]
            frame = frame.f_back
        return self.module

    @contextmanager
    def _called(self, op: Operator, tensors: Sequence[torch.Tensor]) -> Iterator[None]:
        """Autograd does not see the parts of a decomposition, so only the whole says what gets gradients."""
        if self._outermost:
            yield
            return

        def flows(tensor: torch.Tensor) -> bool:
            is_parameter = tensor.requires_grad and self.alias(tensor).compute is not None
            return torch.is_grad_enabled() and (is_parameter or tensor.grad_fn is not None)

        stopped = {id(each) for each in tensors if each.is_floating_point() and not flows(each)}
        self._outermost = f"{op.namespace}.{op.overloadpacket.__name__}", self._module(), stopped
        try:
            with origin(self._module()):
                yield
        finally:
            self._outermost = None

    def _whole(self, op: Operator, *args: Any, **kwargs: Any) -> Any:
        """Lets autograd record the operator's parts, which are not lowered."""
        tensors = tensors_in((args, kwargs))
        if threading.get_ident() != self._thread or self._is_paused:
            return op.decompose(*args, **kwargs)
        if all(self.alias(each).is_constant for each in tensors):
            return op.decompose(*args, **kwargs)
        with self._called(op, tensors):
            self._is_paused = True
            try:
                result = op.decompose(*args, **kwargs)
                return self._lowered(op, args, kwargs, result)
            finally:
                self._is_paused = False

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, tensors = kwargs or {}, tensors_in((args, kwargs))
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if self._is_paused:
            is_known = all(id(each) in self._aliases and self.alias(each).is_constant for each in tensors)
            return op(*args, **kwargs) if op.is_view and is_known else self._faked(op, args, kwargs)
        if op is aten.lift_fresh.default:  # It marks the result of `torch.tensor`.
            return self._bind(args[0], None)
        with self._called(op, tensors):
            return self._apply(op, args, kwargs, [self.alias(each) for each in tensors])

    def _apply(self, op: Operator, args: Any, kwargs: Any, aliases: Sequence[Alias]) -> Any:
        name = op.overloadpacket.__name__
        if name not in RULES:
            with self:  # Under `inference_mode`, PyTorch has not yet taken its composite operators apart.
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        is_known = (
            all(alias.is_constant for alias in aliases) and torch.Tag.nondeterministic_seeded not in op.tags
        )
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return self._viewed(op, args, kwargs)
        if is_known or name in _READ_ONLY_SHAPES:
            given = args if is_known else (torch.empty(0, dtype=args[0].dtype), *args[1:])
            result = op(*given, **kwargs)
            for each in tensors_in(result) if not op._schema.is_mutable else ():
                self._bind(each.zero_() if "empty" in name else each, None)
            return result
        if op._schema.is_mutable and op.namespace == "aten" and (name.endswith("_") or "out" in kwargs):
            return self._in_place(op, args, kwargs)
        if op.overloadpacket in (aten.index, aten.index_put):
            args = args[0], [part for each in args[1] for part in self._positions(each)], *args[2:]
        try:
            result = self._faked(op, args, kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            return self._guessed(op, args, kwargs)
        except UnsupportedOperatorException:
            self._refuse_operator()
            raise
        if name in RULES and op.namespace == "aten":
            return self._lowered(op, args, kwargs, result)
        if op in DECOMPOSITIONS and not op._schema.is_mutable:
            with self:
                parts = DECOMPOSITIONS[op](*args, **kwargs)
            if parts is not NotImplemented:
                return self._computed(result, lambda: [self.read(each) for each in tensors_in(parts)])
        self._refuse_operator()
        return self._computed(result, None)

    def _positions(self, index: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
        """A constant mask as the positions that it selects, whose number is then known."""
        if index is None or index.dtype != torch.bool or not self.alias(index).is_constant:
            return [index]
        return [self._bind(each, None) for each in index.nonzero(as_tuple=True)]

    def _refuse_operator(self, reason: str = "") -> None:
        assert self._outermost
        self.refuse(f"{self._outermost[0]}: {reason}" if reason else f"the operator {self._outermost[0]}")

    def _faked(self, op: Operator, args: Any, kwargs: Any) -> Any:
        def fake(tensor: torch.Tensor) -> torch.Tensor:
            if isinstance(tensor, FakeTensor):
                return tensor
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)

        with self._fake_mode:
            args, kwargs = tree_map_only(torch.Tensor, fake, (args, kwargs))
            return op(*args, **kwargs)

    def _bind(self, tensor: torch.Tensor, value: Value | None, **more: Any) -> torch.Tensor:
        self._aliases[id(tensor)] = Alias(tensor, self._module(), value=value, **more)
        return tensor

    def _guessed(self, op: Operator, args: Any, kwargs: Any) -> Any:
        """Goes on with made-up values, only to find the other problems."""
        self._refuse_operator("Python's control flow, a number or a shape would depend on a tensor's values")
        if next(self._guesses) > _MOST_GUESSES:
            raise Unsupported(self.problems)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: torch.ones(x.shape, dtype=x.dtype), (args, kwargs)
        )
        fakes = tree_map_only(
            torch.Tensor, lambda x: self._faked(aten.clone.default, [x], {}), op(*args, **kwargs)
        )
        return self._computed(fakes, None)

    def _computed(self, result: Any, compute: Callable[[], Value | Sequence[Value]] | None) -> Any:
        """Gives each tensor of the result its value. One that is left without is refused if it is read."""
        tensors, values = tensors_in(result), list[Value]()
        try:
            if compute and any(each.numel() for each in tensors):
                found = compute()
                values = list(found) if isinstance(found, list) else [found]
                values = [
                    converted(x, engine_type(t.dtype)) if t.numel() else x
                    for t, x in zip(tensors, values, strict=False)
                ]
        except ShapeError as error:
            self._refuse_operator(str(error))
            values = []
        assert self._outermost
        operator, module, _ = self._outermost

        def missing(tensor: torch.Tensor, is_news: bool) -> Value:
            if is_news:
                self.refuse(f"{operator}: only its first result can be used", module)
            return _made_up(tensor)

        for tensor, value in zip(tensors, values, strict=False):
            assert value.shape == tensor.shape or not tensor.numel(), (
                f"{operator} gave {value.shape}, not {tensor.shape}"
            )
            self._bind(tensor, value)
        for tensor in tensors[len(values) :]:
            self._bind(tensor, None, compute=partial(missing, tensor, bool(values)))
        return result

    def _rule(self, op: Operator, args: Any, kwargs: Any, result: Any) -> Callable[..., Any]:
        """The operator's rule as a function of values, which take the place of the tensors in `args`."""
        name, (places, keywords), module = (
            op.overloadpacket.__name__,
            _by_schema(op, args, kwargs),
            self._module(),
        )
        name = name.removesuffix("_")

        def check(is_wrong: Tensor, what: str) -> None:
            self._checks.append((is_wrong.max(), f"{module or 'the loss'} was given {what}"))

        def write(position: int, value: Value) -> None:
            self._write(places[position], value)

        def apply(value_of: Callable[[torch.Tensor], Value]) -> Any:
            if name not in RULES:  # A view. Autograd makes some that nothing reads.
                self.refuse(f"the operator aten.{name}", module)
                return [_made_up(each) for each in tensors_in(result)]
            call = Call(name, op._overloadname, tensors_in(result), self._uniform, check, write)
            values, options = tree_map_only(torch.Tensor, value_of, (places, keywords))
            try:
                inspect.signature(RULES[name]).bind(call, *values, **options)
            except TypeError:
                raise ShapeError(f"its form '{op._overloadname}' is not supported") from None
            return RULES[name](call, *values, **options)

        return apply

    def _uniform(self, shape: Shape) -> Tensor:
        seed = placeholder(SEED, (2,), "int32")
        return uniform(shape, [seed[0], seed[1], next(self._draws)])

    def _lowered(self, op: Operator, args: Any, kwargs: Any, result: Any) -> Any:
        if (
            op.overloadpacket in (aten.linear, aten.convolution)
            and self.alias(args[1]) in self.captured
            and args[1].ndim > 1
        ):
            # Held as the built-in layers hold theirs, so that no step has to transpose it.
            self._residents.prefer(args[1], kernel_order(args[1].ndim))
        return self._computed(result, lambda: self._rule(op, args, kwargs, result)(self.read))

    def _viewed(self, op: Operator, args: Any, kwargs: Any) -> Any:
        """A view is lowered when it is read, and again after its parent has changed."""
        source, name = args[0], op.overloadpacket.__name__.removesuffix("_")
        parent, run = self.alias(source), partial(self._faked, op)
        if parent.is_constant:
            run = lambda args, kwargs: op(*args, **kwargs)  # noqa: E731
        if not op.is_view:  # It changes the tensor's own shape, as `unsqueeze_` does.
            if parent.compute and not isinstance(source, FakeTensor):
                self._refuse_operator("it would change the shape of a parameter or a buffer")
            parent.tensor = source.detach()
        result = run(args, kwargs)
        parts = tensors_in(result)
        if name == "as_strided" and _same_elements(parts[0], parent.tensor):
            op, args, kwargs = aten.alias.default, args[:1], {}
        shapes = [torch.empty(each.shape, dtype=each.dtype, device="meta") for each in parts]
        apply, latest = self._rule(op, args, kwargs, shapes), list[Any]()

        def view(index: int, whole: Value) -> Value:
            if not latest or latest[0] is not whole:  # All parts of a split are lowered at once.
                latest[:] = whole, apply(lambda _: whole)
            return latest[1][index] if isinstance(latest[1], list) else latest[1]

        for index, part in enumerate(parts):
            self._bind(part, None, parent=parent, view=partial(view, index))
        return result

    def _in_place(self, op: Operator, args: Any, kwargs: Any) -> torch.Tensor:
        name, keywords = op.overloadpacket.__name__.removesuffix("_"), dict(kwargs)
        target = keywords.pop("out", args[0])
        functional = getattr(aten, "normal_functional" if name == "normal" else name, None)
        if functional is None or ("out" in kwargs and not target.numel()):
            self._refuse_operator()
            return target
        with self:
            result = functional(*args, **keywords)
        try:
            self._write(target, self.read(result))
        except ShapeError as error:
            self._refuse_operator(str(error))
        return target

    def _write(self, tensor: torch.Tensor, value: Value) -> None:
        alias = self.alias(tensor)
        assert self._outermost
        if not tensor.numel():
            return
        value = converted(value, engine_type(tensor.dtype))
        if id(tensor) in self._outermost[2] and alias.root.tensor.requires_grad:
            if alias.root in self.captured:
                raise ShapeError("a trainable parameter cannot be changed in the forward pass")
            # Autograd does not see the change, so the gradient passes through it.
            value = mapped(
                lambda new, old: stop_gradient(new) + (old - stop_gradient(old)), value, alias.read()
            )
        alias.write(value)


def _made_up(tensor: torch.Tensor) -> Permuted:
    """Lets the trace go on after a problem."""
    return Permuted.plain(
        placeholder(
            "missing", tuple(tensor.shape), "float32" if tensor.is_complex() else engine_type(tensor.dtype)
        )
    )


def _same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether they differ only in the strides of axes of length 1."""
    strides = [[step for step, n in zip(x.stride(), x.shape, strict=True) if n > 1] for x in (a, b)]
    return (a.shape, a.storage_offset(), strides[0]) == (b.shape, b.storage_offset(), strides[1])
