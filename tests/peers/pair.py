"""A bench config's own training step beside its float64 twin, with the same weights and batches."""

import numpy as np
import torch
from torch import nn

from cltrain.model.experiment import load_experiment
from cltrain.model.pipeline import WEIGHTS
from cltrain.training.step import prepare_step
from tests.peers.twins import TWINS, Parts, optimizer_for

BATCH_SIZE = 16
OUR_NAMES = {
    nn.Linear: {"weight": "kernel", "bias": "bias"},
    nn.Conv2d: {"weight": "kernel", "bias": "bias"},
    nn.BatchNorm2d: {
        "weight": "gamma",
        "bias": "beta",
        "running_mean": "moving_mean",
        "running_var": "moving_variance",
    },
}


class FlattenChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


def in_our_layout(tensor):
    """A NumPy view of a weight: (out, in) becomes (in, out), and OIHW becomes HWIO."""
    return tensor.detach().numpy().transpose({1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}[tensor.ndim])


def match_weights(twin, network):
    """The twin's tensors by our names. Layers are paired by their order."""
    modules = [module for module in twin.modules() if type(module) in OUR_NAMES]
    layers = dict.fromkeys(weight.layer for weight in network.weights.values())
    tensors = {
        f"{layer}/{ours}": getattr(module, theirs)
        for layer, module in zip(layers, modules, strict=True)
        for theirs, ours in OUR_NAMES[type(module)].items()
        if getattr(module, theirs) is not None
    }
    shapes = {name: weight.shape for name, weight in network.weights.items()}
    assert {name: in_our_layout(tensor).shape for name, tensor in tensors.items()} == shapes
    return tensors


class Pair:
    """With `smooth`, silu and avg_pool stand in for relu and max_pool on both sides."""

    def __init__(self, config, device, folder, smooth=False):
        text, parts = config.read_text(), Parts(flatten=FlattenChannelsLast)
        if smooth:
            text = text.replace("relu", "silu").replace("max_pool", "avg_pool")
            parts = parts._replace(activation=nn.SiLU, pool=nn.AvgPool2d)
        (folder / config.name).write_text(text)
        experiment = load_experiment(folder / config.name, [f"data.batch_size={BATCH_SIZE}", "amp=off"])
        self._step = prepare_step(experiment, device)
        self._state, self._program = self._step.state, self._step.compile()
        self._batches = iter(self._step.feed.order(0)[: 10 * BATCH_SIZE].reshape(-1, BATCH_SIZE))

        twin, self._sample_shape = TWINS[config.stem](parts)
        self._twin, self._optimizer = twin.double(), optimizer_for(twin)
        self._tensors = match_weights(twin, self._step.pipeline.network)
        for name, tensor in self._tensors.items():
            in_our_layout(tensor)[...] = self._state[WEIGHTS + name]

    def train(self):
        """Takes a step on both sides, and gives our loss and the twin's."""
        for name in self._step.totals.names.values():
            self._state[name] = np.zeros_like(self._state[name])
        self._program()
        loss = self._step.totals.read()["loss"]

        rows, split = next(self._batches), self._step.dataset.splits["train"]
        inputs = torch.tensor(split.inputs[rows]).double().movedim(-1, 1).contiguous()
        assert inputs.shape[1:] == self._sample_shape
        self._optimizer.zero_grad()
        expected = nn.functional.cross_entropy(self._twin(inputs), torch.tensor(split.targets[rows]).long())
        expected.backward()
        self._optimizer.step()
        return loss, expected.item()

    def first_gradients(self):
        """Ours and the twin's, by weight. After one step, SGD's velocity is the gradient."""
        return {
            name: (self._state[f"optimizer/velocity/{name}"], in_our_layout(tensor.grad))
            for name, tensor in self._tensors.items()
            if tensor.requires_grad
        }

    def weights(self):
        """Ours and the twin's, moving statistics included."""
        return {name: (self._state[WEIGHTS + name], in_our_layout(t)) for name, t in self._tensors.items()}
