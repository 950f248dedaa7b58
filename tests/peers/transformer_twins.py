"""The models of configs/bench/transformers/, in the manner of `twins`."""

import torch
from torch import nn

from tests.peers.held_out_twins import VisionTransformer
from tests.peers.twins import CLASSES, USUAL, Encoder, SelfAttention, Transformer


class Gpt(nn.Module):
    def __init__(self, vocabulary, length, width, heads, depth):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        layers = (Encoder(width, heads, causal=True, approximate="tanh") for _ in range(depth))
        self.layers = nn.Sequential(*layers, nn.LayerNorm(width))
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, ids):
        return self.layers(self.tokens(ids) + self.positions.weight) @ self.tokens.weight.T


class BertLayer(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.attention = nn.Sequential(SelfAttention(width, heads, dropout=dropout), nn.Dropout(dropout))
        self.attention_norm = nn.LayerNorm(width)
        self.feedforward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(dropout)
        )
        self.feedforward_norm = nn.LayerNorm(width)

    def forward(self, x):
        x = self.attention_norm(x + self.attention(x))
        return self.feedforward_norm(x + self.feedforward(x))


class Bert(nn.Module):
    def __init__(self, vocabulary, length, width, heads, depth, dropout):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        layers = (BertLayer(width, heads, dropout) for _ in range(depth))
        self.layers = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout), *layers)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, ids):
        return self.head(self.layers(self.tokens(ids) + self.positions.weight)[:, 0])


class Projections(nn.Module):
    """Several of one input, as one product. With a rank, only their adapters train, also as one product."""

    def __init__(self, channels, widths, rank):
        super().__init__()
        self.widths, self.rank = widths, rank
        self.linear = nn.Linear(channels, sum(widths), bias=False)
        if rank:
            self.linear.requires_grad_(False)
            self.down = nn.Linear(channels, rank * len(widths), bias=False)
            self.up = nn.ParameterList(torch.zeros(width, rank) for width in widths)

    def forward(self, x):
        y = self.linear(x)
        if self.rank:
            y = y + (2 * self.down(x)) @ torch.block_diag(*self.up).T
        return y.split(self.widths, -1)


class LlamaLayer(nn.Module):
    def __init__(self, width, heads, shared_heads, inner, rank):
        super().__init__()
        self.head_width = width // heads
        shared = shared_heads * self.head_width
        self.attention_norm = nn.RMSNorm(width, 1e-6).requires_grad_(not rank)
        self.query_key_value = Projections(width, [width, shared, shared], rank)
        self.output = Projections(width, [width], rank)
        self.feedforward_norm = nn.RMSNorm(width, 1e-6).requires_grad_(not rank)
        self.widen = Projections(width, [inner, inner], rank)
        self.narrow = Projections(inner, [width], rank)

    def forward(self, x, cos, sin):
        def rotated(each):
            first, second = each.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(each.dtype)

        parts = self.query_key_value(self.attention_norm(x))
        queries, keys, values = (each.unflatten(-1, (-1, self.head_width)).transpose(1, 2) for each in parts)
        mixed = nn.functional.scaled_dot_product_attention(
            rotated(queries), rotated(keys), values, is_causal=True, enable_gqa=True
        )
        x = x + self.output(mixed.transpose(1, 2).flatten(2))[0]
        gate, linear = self.widen(self.feedforward_norm(x))
        return x + self.narrow(nn.functional.silu(gate) * linear)[0]


class Llama(nn.Module):
    def __init__(self, vocabulary, length, width, heads, shared_heads, inner, depth, rank=0):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width).requires_grad_(not rank)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.layers = nn.ModuleList(LlamaLayer(width, heads, shared_heads, inner, rank) for _ in range(depth))
        self.norm = nn.RMSNorm(width, 1e-6).requires_grad_(not rank)
        half = width // heads // 2
        angles = torch.arange(length)[:, None] * 10000 ** (-torch.arange(half) / half)
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()]))

    def forward(self, ids):
        x = self.tokens(ids).to(self.norm.weight.dtype)
        for layer in self.layers:
            x = layer(x, *self.turns)
        return self.norm(x) @ self.tokens.weight.T


def gpt2(parts=USUAL):
    return Gpt(50304, length=1024, width=768, heads=12, depth=12), (1024,)


def bert_base(parts=USUAL):
    return Bert(30522, length=128, width=768, heads=12, depth=12, dropout=0.1), (128,)


def llama(parts=USUAL, rank=0):
    return Llama(49152, 1024, width=960, heads=15, shared_heads=5, inner=2560, depth=32, rank=rank), (1024,)


def llama_lora(parts=USUAL):
    return llama(rank=8)


def vit_b(parts=USUAL):
    return VisionTransformer(224, patch_size=16, width=768, heads=12, depth=12, classes=1000), (3, 224, 224)


def long_context(parts=USUAL):
    layers = [*(Encoder(1024, heads=8, causal=True) for _ in range(4)), nn.LayerNorm(1024)]
    return Transformer(vocabulary=8192, length=4096, width=1024, layers=layers), (4096,)


TRANSFORMER_TWINS = {
    twin.__name__: twin for twin in (gpt2, bert_base, llama, llama_lora, vit_b, long_context)
}
