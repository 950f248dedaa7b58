"""A bench config's own training step beside its float64 twin, with the same weights and batches."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from cltrain.experiment.config import load_experiment
from cltrain.experiment.pipeline import WEIGHTS
from tests.peers.held_out_twins import HELD_OUT_TWINS, ClassTokenAndPositions
from tests.peers.twins import TWINS, Parts, SelfAttention, optimizer_for, torch_batch
from tests.tiny import prepare_step

OUR_NAMES = {
    nn.Linear: {"weight": "kernel", "bias": "bias"},
    nn.Conv2d: {"weight": "kernel", "bias": "bias"},
    nn.ConvTranspose2d: {"weight": "kernel", "bias": "bias"},
    nn.Embedding: {"weight": "embeddings"},
    ClassTokenAndPositions: {"token": "token", "positions": "embeddings"},
    nn.LayerNorm: {"weight": "gamma", "bias": "beta"},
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


class Link(NamedTuple):
    """The rows of a twin's tensor that hold one of our weights."""

    name: str
    tensor: torch.Tensor
    rows: slice

    def view(self, tensor):
        """In NumPy and in our layout: (out, in) becomes (in, out), and OIHW becomes HWIO."""
        axes = {1: (0,), 2: (0, 1) if self.name == "embeddings" else (1, 0), 3: (0, 1, 2), 4: (2, 3, 1, 0)}
        return tensor.detach().numpy()[self.rows].transpose(axes[tensor.ndim])


def links_of(twin):
    packed = [module.query_key_value for module in twin.modules() if isinstance(module, SelfAttention)]
    for module in twin.modules():
        parts = [slice(None)]
        if module in packed:
            parts = [slice(n * module.in_features, (n + 1) * module.in_features) for n in range(3)]
        for rows in parts:
            for theirs, ours in OUR_NAMES.get(type(module), {}).items():
                if (tensor := getattr(module, theirs)) is not None:
                    yield Link(ours, tensor, rows)


def match_weights(twin, network):
    """The twin's tensors by our names. Weights are paired by their order."""
    links = dict(zip(network.weights, links_of(twin), strict=True))
    for name, link in links.items():
        ours, theirs = network.weights[name].shape, link.view(link.tensor).shape
        assert name.endswith(f"/{link.name}")
        # Ours give attention's heads an axis, and a depthwise kernel its last two the other way round.
        assert np.prod(ours) == np.prod(theirs), name
        assert ours == theirs or "attention" in name or "depthwise" in name, name
    return links


class Pair:
    """With `smooth`, silu and avg_pool stand in for relu, relu6 and max_pool on both sides."""

    def __init__(self, config, device, folder, smooth=False, batch_size=16, overrides=()):
        # Resolved, so that the stock blocks are in the text too.
        text, parts = load_experiment(config).to_yaml(), Parts(flatten=FlattenChannelsLast)
        if smooth:
            text = text.replace("relu6", "silu").replace("relu", "silu").replace("max_pool", "avg_pool")
            pool = partial(nn.AvgPool2d, count_include_pad=False)
            parts = parts._replace(activation=nn.SiLU, bounded_activation=nn.SiLU, pool=pool)
        (folder / config.name).write_text(text)
        overrides = [f"data.batch_size={batch_size}", "amp=off", *overrides]
        self._step = prepare_step(load_experiment(folder / config.name, overrides), device)
        self._state, self._program = self._step.state, self._step.compile()
        self._batches = iter(self._step.feed.order(0)[: 10 * batch_size].reshape(-1, batch_size))

        twin, _ = (TWINS | HELD_OUT_TWINS)[config.stem](parts)
        self._twin, self._optimizer = twin.double(), optimizer_for(twin)
        self._links = match_weights(twin, self._step.plan.pipeline.network)
        for name, link in self._links.items():
            view = link.view(link.tensor)
            view[...] = self._state[WEIGHTS + name].reshape(view.shape)

    def train(self):
        """Takes a step on both sides, and gives our loss and the twin's."""
        for name in self._step.totals.held:
            self._state[name] = np.zeros_like(self._state[name])
        self._program()
        loss = self._step.totals.read()["loss"]

        batch = self._step.plan.dataset.splits["train"].take(next(self._batches))
        inputs, labels = torch_batch(self._step.plan.experiment.data.source, batch)
        self._optimizer.zero_grad()
        outputs = self._twin(inputs.double() if inputs.is_floating_point() else inputs)
        expected = nn.functional.cross_entropy(outputs, labels)
        expected.backward()
        self._optimizer.step()
        return loss, expected.item()

    def first_gradients(self):
        """Ours and the twin's, flat, by weight. After one step, SGD's velocity is the gradient."""
        return {
            name: (self._state[f"optimizer/velocity/{name}"].ravel(), link.view(link.tensor.grad).ravel())
            for name, link in self._links.items()
            if link.tensor.requires_grad
        }

    def weights(self):
        """Ours and the twin's, flat, moving statistics included."""
        return {
            name: (self._state[WEIGHTS + name].ravel(), link.view(link.tensor).ravel())
            for name, link in self._links.items()
        }
