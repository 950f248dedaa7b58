"""The models of configs/bench/held_out/, which no kernel is tuned for, in the manner of `twins`."""

from itertools import pairwise

import torch
from torch import nn

from tests.peers.twins import (
    USUAL,
    BasicBlock,
    Encoder,
    SelfAttention,
    Transformer,
    averaging_head,
    normed_conv,
)


class ClassTokenAndPositions(nn.Module):
    def __init__(self, patches, width):
        super().__init__()
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + patches, width))

    def forward(self, x):
        return torch.cat([self.token.expand(len(x), -1, -1), x], dim=1) + self.positions


class VisionTransformer(nn.Module):
    def __init__(self, size, patch_size, width, heads, depth, classes):
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch_size, stride=patch_size)
        self.layers = nn.Sequential(
            ClassTokenAndPositions((size // patch_size) ** 2, width),
            *(Encoder(width, heads) for _ in range(depth)),
            nn.LayerNorm(width, eps=1e-3),  # The stock `vit` ends in a `layer_norm` with its default epsilon.
        )
        self.head = nn.Linear(width, classes)

    def forward(self, images):
        return self.head(self.layers(self.patches(images).flatten(2).transpose(1, 2))[:, 0])


class CausalPostNormEncoder(nn.Module):
    def __init__(self, width, heads, activation):
        super().__init__()
        self.attention = SelfAttention(width, heads, causal=True)
        self.attention_norm = nn.LayerNorm(width)
        self.feedforward = nn.Sequential(
            nn.Linear(width, 4 * width), activation(), nn.Linear(4 * width, width)
        )
        self.feedforward_norm = nn.LayerNorm(width)

    def forward(self, x):
        x = self.attention_norm(x + self.attention(x))
        return self.feedforward_norm(x + self.feedforward(x))


def vit(parts=USUAL):
    return VisionTransformer(208, patch_size=16, width=384, heads=6, depth=12, classes=1000), (3, 208, 208)


def vgg(parts=USUAL):
    layers, channels = [], 3
    for filters, count in [(64, 1), (128, 1), (256, 2), (512, 2), (512, 2)]:
        for _ in range(count):
            layers += [nn.Conv2d(channels, filters, 3, padding=1), parts.activation()]
            channels = filters
        layers.append(parts.pool(2))
    layers += [parts.flatten(), nn.Linear(3 * 3 * channels, 2048), parts.activation()]
    layers += [nn.Linear(2048, 2048), parts.activation(), nn.Linear(2048, 100)]
    return nn.Sequential(*layers), (3, 96, 96)


def resnet34(parts=USUAL):
    stem = [normed_conv(3, 64, 7, 2), parts.activation(), parts.pool(3, 2, 1)]
    widths = [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3
    blocks = [BasicBlock(*pair, parts.activation) for pair in pairwise([64, *widths])]
    return nn.Sequential(*stem, *blocks, averaging_head(512, 1000)), (3, 160, 160)


def long_text(parts=USUAL):
    layers = [CausalPostNormEncoder(480, heads=5, activation=parts.activation) for _ in range(4)]
    return Transformer(vocabulary=8192, length=700, width=480, layers=layers), (700,)


HELD_OUT_TWINS = {twin.__name__: twin for twin in (vit, vgg, resnet34, long_text)}
