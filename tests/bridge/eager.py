"""Trains a model through the bridge and its copy in eager PyTorch, and compares the two."""

import copy

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from cltrain.torch import compile_step  # noqa: E402


class Lambda(nn.Module):
    """Calls `function(self, *arguments)`. The keywords become its modules, parameters and buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_buffer = isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter)
            (self.register_buffer if is_buffer else self.__setattr__)(name, part)

    def forward(self, *arguments, **keywords):
        return self.function(self, *arguments, **keywords)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def weighted(output, _=None):
    """A loss in which each value counts differently."""
    return (output * torch.arange(output.numel()).cos().reshape(output.shape)).sum() / output.numel() ** 0.5


def called(model, x):
    return model(**x) if isinstance(x, dict) else model(*x) if isinstance(x, tuple) else model(x)


class Pair:
    def __init__(self, model, loss_fn=weighted, optimizer=sgd, device="numpy", amp="off", **clipping):
        self.models = model, copy.deepcopy(model)
        self.optimizers = [optimizer(each.parameters()) for each in self.models]
        self.step = compile_step(model, loss_fn, self.optimizers[0], device, amp, **clipping)
        self._loss_fn, self._clipping = loss_fn, clipping

    def __call__(self, x, y=None):
        """Both losses."""
        ours, twin, optimizer = self.step(x, y), self.models[1], self.optimizers[1]
        optimizer.zero_grad()
        theirs = self._loss_fn(called(twin, x), y)
        theirs.backward()
        if "clip_value" in self._clipping:
            nn.utils.clip_grad_value_(twin.parameters(), self._clipping["clip_value"])
        if "clip_norm" in self._clipping:
            nn.utils.clip_grad_norm_(twin.parameters(), self._clipping["clip_norm"])
        optimizer.step()
        return ours, theirs.detach().reshape(())

    def check(self, x, y=None, steps=1, tolerance=2e-5):
        losses = [self(x, y) for _ in range(steps)]
        close = {"rtol": 10 * tolerance, "atol": tolerance}
        torch.testing.assert_close(*zip(*losses, strict=True), **close, check_dtype=False)
        torch.testing.assert_close(*(each.state_dict() for each in self.models), **close)
        torch.testing.assert_close(*(each.state_dict()["state"] for each in self.optimizers), **close)
        return self
