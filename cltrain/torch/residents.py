"""Parameters, buffers and optimizer state, as arrays that stay on the device between runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch

from cltrain.engine import State
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.interop.onnx import Order, in_order
from cltrain.interop.onnx.importer.values import Permuted
from cltrain.torch.deferred import Deferral, fetch, plainly
from cltrain.torch.operators.rules import engine_type


@dataclass(eq=False)
class Resident:
    tensor: torch.Tensor
    name: str
    """In the state."""
    order: Order

    @cached_property
    def value(self) -> Permuted:
        shape = tuple(self.tensor.shape[axis] for axis in self.order)
        return Permuted(placeholder(self.name, shape, engine_type(self.tensor.dtype)), self.order)

    def array(self) -> Array:
        held = self.tensor.detach().permute(self.order)
        return (held.float() if held.is_floating_point() else held).contiguous().numpy()

    def download(self, state: State) -> None:
        self.tensor.permute(self.order).copy_(torch.from_numpy(state[self.name]))


class Residents:
    """Each tensor's values belong to either the host or the device.

    `hand_over` gives them to the device, and any use of the tensor takes them back. So whatever the user does
    to a tensor between two steps sees the latest values, and reaches the next step.
    """

    def __init__(self, state: State, before_download: Callable[[], None] = lambda: None):
        self.state, self._before_download = state, before_download
        self.changed: set[str] = set()
        """The names of those that programs have written since they were handed over."""
        self._by_id: dict[int, Resident] = {}
        self._numbers = 0
        self._deferral = Deferral(self._take_back)

    def __getitem__(self, tensor: torch.Tensor) -> Resident:
        self.prefer(tensor, in_order(tensor.ndim))
        return self._by_id[id(tensor)]

    def prefer(self, tensor: torch.Tensor, order: Order) -> None:
        """Sets the order of its axes on the device, unless it already has one."""
        if id(tensor) not in self._by_id:
            self._by_id[id(tensor)] = Resident(tensor, f"tensors/{self._numbers}", order)
            self._numbers += 1

    def value(self, tensor: torch.Tensor) -> Permuted:
        return self[tensor].value

    def replace(self, resident: Resident, tensor: torch.Tensor) -> None:
        """Puts another tensor in its place on the device."""
        fetch(resident.tensor)
        del self._by_id[id(resident.tensor)]
        resident.tensor, self._by_id[id(tensor)] = tensor, resident

    def hand_over(self, residents: Iterable[Resident]) -> None:
        for each in residents:
            if each.tensor not in self._deferral:
                fetch(each.tensor)  # Another step may hold it.
                with plainly():
                    self.state[each.name] = each.array()
                self.changed.discard(each.name)
                self._deferral.add(each.tensor)

    def take_all_back(self) -> None:
        for each in self._by_id.values():
            fetch(each.tensor)

    def _take_back(self, tensor: torch.Tensor) -> None:
        resident = self._by_id[id(tensor)]
        if resident.name in self.changed:
            self._before_download()
            resident.download(self.state)
            self.changed.discard(resident.name)
