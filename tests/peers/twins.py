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
    bounded_activation: Callable = partial(nn.ReLU6, inplace=True)
    pool: Callable = nn.MaxPool2d
    flatten: Callable = nn.Flatten


USUAL = Parts()


def normed_conv(channels, filters, size, stride=1, groups=1):
    conv = nn.Conv2d(channels, filters, size, stride, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


def averaging_head(channels, classes=CLASSES):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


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


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride, activation):
        super().__init__()
        narrow = [normed_conv(channels, width, 1), activation(), normed_conv(width, width, 3, stride)]
        self.layers = nn.Sequential(*narrow, activation(), normed_conv(width, 4 * width, 1))
        self.shortcut = (
            nn.Identity() if channels == 4 * width else normed_conv(channels, 4 * width, 1, stride)
        )
        self.activation = activation()

    def forward(self, x):
        return self.activation(self.layers(x) + self.shortcut(x))


class InvertedResidual(nn.Module):
    def __init__(self, channels, filters, stride, activation, expansion=6):
        super().__init__()
        wide = expansion * channels
        widen = [normed_conv(channels, wide, 1), activation()] if expansion > 1 else []
        depthwise = [normed_conv(wide, wide, 3, stride, groups=wide), activation()]
        self.layers = nn.Sequential(*widen, *depthwise, normed_conv(wide, filters, 1))
        self.skips = stride == 1 and channels == filters

    def forward(self, x):
        return x + self.layers(x) if self.skips else self.layers(x)


class UNet(nn.Module):
    def __init__(self, widths, parts):
        super().__init__()

        def convs(channels, filters):
            first = [normed_conv(channels, filters, 3), parts.activation()]
            return nn.Sequential(*first, normed_conv(filters, filters, 3), parts.activation())

        self.pool = parts.pool(2)
        self.down = nn.ModuleList(convs(*pair) for pair in pairwise([3, *widths]))
        self.up = nn.ModuleList(
            nn.ModuleList([nn.ConvTranspose2d(wide, narrow, 2, stride=2), convs(wide, narrow)])
            for wide, narrow in pairwise(reversed(widths))
        )
        self.head = nn.Conv2d(widths[0], CLASSES, 1)

    def forward(self, x):
        x, skips = self.down[0](x), []
        for convs in self.down[1:]:
            skips.append(x)
            x = convs(self.pool(x))
        for enlarge, convs in self.up:
            x = convs(torch.cat([enlarge(x), skips.pop()], dim=1))
        return self.head(x)


class SelfAttention(nn.Module):
    def __init__(self, width, heads, causal=False, dropout=0.0):
        super().__init__()
        self.heads, self.causal, self.dropout = heads, causal, dropout
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x):
        parts = self.query_key_value(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(
            *parts.unbind(), dropout_p=self.dropout * self.training, is_causal=self.causal
        )
        return self.output(mixed.transpose(1, 2).flatten(2))


class Encoder(nn.Module):
    def __init__(self, width, heads, causal=False, approximate="none"):
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(width), SelfAttention(width, heads, causal))
        self.feedforward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(approximate),
            nn.Linear(4 * width, width),
        )

    def forward(self, x):
        x = x + self.attention(x)
        return x + self.feedforward(x)


class Transformer(nn.Module):
    def __init__(self, vocabulary, length, width, layers):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, ids):
        return self.head(self.layers(self.tokens(ids) + self.positions.weight).mean(dim=1))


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


def resnet50(parts=USUAL):
    layers, channels = [normed_conv(3, 64, 7, 2), parts.activation(), parts.pool(3, 2, 1)], 64
    for width, count, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for number in range(count):
            layers.append(Bottleneck(channels, width, 1 if number else stride, parts.activation))
            channels = 4 * width
    return nn.Sequential(*layers, averaging_head(channels, 1000)), (3, 224, 224)


def mobilenet_v2(parts=USUAL):
    activation, channels = parts.bounded_activation, 16
    layers = [normed_conv(3, 32, 3, 2), activation(), InvertedResidual(32, 16, 1, activation, expansion=1)]
    for filters, count, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for number in range(count):
            layers.append(InvertedResidual(channels, filters, 1 if number else stride, activation))
            channels = filters
    layers += [normed_conv(channels, 1280, 1), activation(), averaging_head(1280, 1000)]
    return nn.Sequential(*layers), (3, 224, 224)


def unet(parts=USUAL):
    return UNet([64, 128, 256, 512, 1024], parts), (3, 128, 128)


def transformer(parts=USUAL):
    layers = [*(Encoder(384, heads=6) for _ in range(6)), nn.LayerNorm(384)]
    return Transformer(vocabulary=8192, length=256, width=384, layers=layers), (256,)


TWINS = {
    twin.__name__: twin for twin in (mlp, cnn, resnet18, awkward, resnet50, mobilenet_v2, unet, transformer)
} | {"resnet18_512": resnet18}


def optimizer_for(network, fused=None, adamw=False):
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    if adamw:
        return torch.optim.AdamW(weights, lr=1e-4, fused=fused, capturable=bool(fused))
    return torch.optim.SGD(weights, lr=0.01, momentum=0.9, fused=fused)


def torch_batch(source, split):
    """Samples of the source `random` and their labels, as the twins take them."""
    inputs, labels = torch.tensor(split.inputs["input"]), torch.tensor(split.targets["output"]).long()
    return inputs.long() if source.vocabulary else inputs.movedim(-1, 1).contiguous(), labels
