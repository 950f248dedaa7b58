"""The backend of `torch.compile`, which runs each graph that PyTorch captures as one program."""

import functools
import importlib.metadata
import re
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from cltrain.engine import Device, State, jit, open_device
from cltrain.engine.backend import Amp
from cltrain.errors import InputError
from cltrain.interop.onnx.importer.values import tensor_of
from cltrain.torch.batches import Inputs, signature
from cltrain.torch.deferred import fetch
from cltrain.torch.operators.rules import converted, engine_type
from cltrain.torch.residents import Resident, Residents
from cltrain.torch.step import chosen_amp
from cltrain.torch.trace import Trace
from cltrain.torch.tracing import tracing

_SAMPLES = 64
_FAULT = "fault"
_opened = functools.cache(open_device)


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, needs_gradient: torch.Tensor, output: list[torch.Tensor]) -> torch.Tensor:
        return output[0]

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> None:
        raise InputError(
            "torch.compile(backend='cltrain') serves inference, and gives no gradients. "
            "To train, use cltrain.torch.compile_step(model, loss_fn, optimizer)."
        )


class _Naming(torch.fx.Interpreter):
    """Tells the tracer from which module each node came."""

    def __init__(self, graph: torch.fx.GraphModule, trace: Trace):
        super().__init__(graph)
        self.extra_traceback, self._trace = False, trace

    def run_node(self, node: torch.fx.Node) -> Any:
        path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
        inner = "".join(f".{name}" for name in re.findall(r"\w+", path)[2:] if name != "_modules")
        self._trace.place = f"model{inner}: {kind.__name__}" if kind else "model"
        return super().run_node(node)


class _Upload:
    """Keeps a weight's copy on the device up to date.

    PyTorch does not count the changes that are made through `.data`, so some of the values are compared too.
    """

    def __init__(self, resident: Resident):
        self.resident, self._address = resident, 0
        self._fingerprint: Hashable = None

    def refresh(self, state: State, tensor: torch.Tensor) -> None:
        fetch(tensor)
        if tensor.data_ptr() != self._address:
            bits = tensor.detach().view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor.detach()
            self._address, self._values, self._fingerprint = tensor.data_ptr(), bits.numpy(), None
        sample = self._values.flat[:: self._values.size // _SAMPLES + 1].tobytes()
        fingerprint = sample, tensor.is_inference() or tensor._version
        self.resident.tensor = tensor
        if fingerprint != self._fingerprint:
            state[self.resident.name], self._fingerprint = self.resident.array(), fingerprint


class _Graph:
    """Runs a captured graph, with a program for each signature. Its weights come as arguments."""

    def __init__(self, module: torch.fx.GraphModule, weights: set[int], device: Device, amp: Amp):
        self._module, self._weights, self._state, self._amp = module, weights, device.state(), amp
        self._residents, self._uploads = Residents(self._state), dict[str, _Upload]()
        self._programs: dict[Hashable, Callable[[Sequence[Any]], Any]] = {}
        self._lock = threading.Lock()
        inputs = enumerate(module.graph.find_nodes(op="placeholder"))
        self._floats = {n for n, x in inputs if getattr(x.meta.get("grapharg"), "pass_arg_as_tensor", False)}

    def __call__(self, *given: Any) -> Any:
        # PyTorch passes a Python float that may change as a tensor.
        arguments = [each.item() if place in self._floats else each for place, each in enumerate(given)]
        key = signature([each for place, each in enumerate(arguments) if place not in self._weights])
        with self._lock:
            if key not in self._programs:
                is_recording = torch.is_grad_enabled()
                with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
                    self._programs[key] = self._compile(arguments)
            return self._programs[key](arguments)

    def _compile(self, arguments: Sequence[Any]) -> Callable[[Sequence[Any]], Any]:
        state, trace = self._state, Trace(self._residents, {})
        inputs = Inputs(state, [None if place in self._weights else x for place, x in enumerate(arguments)])
        given = inputs.traced(trace, arguments)
        with tracing(trace):
            for place in self._floats:
                given[place] = torch.tensor(given[place], dtype=torch.float64)
            outputs, tree = tree_flatten(_Naming(self._module, trace).run(*given))
        written = [place for place, x in enumerate(given) if torch.is_tensor(x) and trace[x].is_written]
        results, prefix = [*outputs, *(given[place] for place in written)], f"outputs/{len(self._programs)}/"
        graph = {
            f"{prefix}{n}": tensor_of(converted(trace[x].read(), engine_type(x.dtype)))
            for n, x in enumerate(results)
            if torch.is_tensor(x) and x.numel()
        }
        graph[_FAULT], faults = trace.fault()
        trace.raise_problems()
        places = {id(each): place for place, each in enumerate(arguments)}
        uploads = {
            self._uploads.setdefault(x.name, _Upload(x)): places.get(id(x.tensor)) for x in trace.used()
        }
        inputs.prepare([], graph)
        program = jit(lambda _: graph, state, self._amp)

        def result(n: int, like: Any) -> Any:
            if f"{prefix}{n}" in graph:
                return torch.from_numpy(state[f"{prefix}{n}"]).to(like.dtype)
            return torch.empty(like.shape, dtype=like.dtype) if torch.is_tensor(like) else like

        def run(arguments: Sequence[Any]) -> Any:
            for upload, place in uploads.items():
                upload.refresh(state, upload.resident.tensor if place is None else arguments[place])
            inputs.upload(arguments, {})
            program()
            if faults and (fault := int(state[_FAULT])):
                raise InputError(f"{faults[fault - 1]}.")
            found = [result(n, like) for n, like in enumerate(results)]
            for place, value in zip(written, found[len(outputs) :], strict=True):
                arguments[place].detach().copy_(value)
            return tree_unflatten([_marked(each, arguments) for each in found[: len(outputs)]], tree)

        return run


def _marked(output: Any, arguments: Sequence[Any]) -> Any:
    """If it would have a gradient in PyTorch, `backward` raises an error that says where to get one."""
    if not (torch.is_grad_enabled() and torch.is_tensor(output) and output.is_floating_point()):
        return output
    source = next((each for each in arguments if torch.is_tensor(each) and each.requires_grad), None)
    return output if source is None else _WithoutGradient.apply(source, [output])


def backend(
    graph: torch.fx.GraphModule,
    arguments: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """For `torch.compile(model, backend="cltrain", options={"device": "auto", "amp": "off"})`."""
    chosen = {"device": "auto", "amp": "off", **(options or {})}
    if unknown := [*sorted(chosen.keys() - {"device", "amp"}), *["mode"] * bool(mode)]:
        raise InputError(f"the backend cltrain takes the options device and amp, found {', '.join(unknown)}.")
    if (reason := getattr(graph, "compile_subgraph_reason", None)) and reason.graph_break:
        warnings.warn(
            "torch.compile has split the model, and PyTorch runs the code between the parts on the host. "
            f"The cause: {reason.reason.splitlines()[0]}",
            stacklevel=1,
        )
    device = _opened(chosen["device"])
    # PyTorch marks the buffers among the arguments.
    weights = {
        n
        for n, x in enumerate(arguments)
        if isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")
    }
    return _Graph(graph, weights, device, chosen_amp(chosen["amp"], device, (arguments[n] for n in weights)))


# An installed package has an entry point, and PyTorch refuses a name that comes twice.
if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="cltrain"):
    torch._dynamo.register_backend(backend, name="cltrain")
