"""The losses of the latest steps. They wait on the device, so that a step never waits for its own."""

from collections.abc import Sequence

import torch

from cltrain.engine import State, Tensor, concat, equal, iota, where
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import InputError
from cltrain.torch.deferred import Deferral, plainly, settle

_NAME, _ROWS = "losses", 64


class Losses:
    def __init__(self, state: State):
        self._state, self._deferral, self._steps = state, Deferral(lambda _: self.collect()), 0
        self._waiting: list[tuple[torch.Tensor, Sequence[str]]] = []

    def next_row(self) -> int:
        if len(self._waiting) == _ROWS:
            self.collect()
        return len(self._waiting)

    def written(self, row: Tensor, loss: Tensor, fault: Tensor) -> dict[str, Tensor]:
        """`fault` is 0, or the number of the check that the batch failed, counted from 1."""
        pair = concat([loss.reshape(1, 1), fault.reshape(1, 1)], 1)
        return {_NAME: where(equal(iota(_ROWS)[:, None], row), pair, placeholder(_NAME, (_ROWS, 2)))}

    def promise(self, faults: Sequence[str]) -> torch.Tensor:
        """The loss of the step that was just queued. `faults` describes that step's checks."""
        loss = torch.full((), torch.nan, dtype=torch.float32, device="cpu")
        self._deferral.add(loss)
        self._waiting.append((loss, faults))
        return loss

    def collect(self) -> None:
        """Waits for all steps so far, and raises an InputError if one of their batches was at fault."""
        if not self._waiting:
            return
        rows, waiting, self._waiting, errors = self._state[_NAME].tolist(), self._waiting, [], []
        with plainly():
            for (loss, faults), (value, fault) in zip(waiting, rows, strict=False):
                settle(loss)
                loss.fill_(torch.nan if fault else value)
                self._steps += 1
                errors += [f"at step {self._steps}, {faults[int(fault) - 1]}"] if fault else []
        if errors:
            more = f", and so were {len(errors) - 1} more" if errors[1:] else ""
            raise InputError(f"{errors[0]}. That batch was skipped{more}.")
