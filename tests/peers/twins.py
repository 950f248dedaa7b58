"""The models of configs/bench/, written separately in PyTorch, for the agreement tests and the benchmark.

Each function gives a network and the channels-first shape of one sample.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn

CLASSES = 10


class Parts(NamedTuple):
    """The layers that tests swap. The defaults are what a PyTorch user would write."""

    activation: Callable = partial(nn.ReLU, inplace=True)
    pool: Callable = nn.MaxPool2d
    flatten: Callable = nn.Flatten


USUAL = Parts()


def normed_conv(channels, filters, size, stride=1):
    conv = nn.Conv2d(channels, filters, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


def averaging_head(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


class BasicBlock(nn.Module):
    def __init__(self, channels, filters, activation):
        super().__init__()
        stride = filters // channels  # A block that doubles the width halves the image.
        self.layers = nn.Sequential(
            normed_conv(channels, filters, 3, stride), activation(), normed_conv(filters, filters, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else normed_conv(channels, filters, 1, stride)
        self.activation = activation()

    def forward(self, x):
        return self.activation(self.layers(x) + self.shortcut(x))


def mlp(parts=USUAL):
    hidden = [nn.Linear(784, 512), parts.activation(), nn.Linear(512, 256), parts.activation()]
    return nn.Sequential(*hidden, nn.Linear(256, CLASSES)), (784,)


def cnn(parts=USUAL):
    layers = [normed_conv(1, 32, 3), parts.activation(), parts.pool(2)]
    layers += [normed_conv(32, 64, 3), parts.activation(), parts.pool(2)]
    layers += [parts.flatten(), nn.Linear(7 * 7 * 64, 128), parts.activation(), nn.Linear(128, CLASSES)]
    return nn.Sequential(*layers), (1, 28, 28)


def resnet18(parts=USUAL):
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [BasicBlock(*pair, parts.activation) for pair in pairwise(widths)]
    return nn.Sequential(normed_conv(3, 64, 3), parts.activation(), *blocks, averaging_head(512)), (3, 32, 32)


def awkward(parts=USUAL):
    layers = [normed_conv(3, 24, 5), parts.activation(), parts.pool(2)]
    layers += [normed_conv(24, 40, 5), parts.activation(), parts.pool(2)]
    layers += [normed_conv(40, 72, 5), parts.activation(), averaging_head(72)]
    return nn.Sequential(*layers), (3, 45, 37)


TWINS = {twin.__name__: twin for twin in (mlp, cnn, resnet18, awkward)}


def optimizer_for(network, fused=None):
    return torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, fused=fused)
