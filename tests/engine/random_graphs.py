"""Seeded random programs over every primitive, with gradients and updates in place."""

import random

import numpy as np

import cltrain.engine as e

SIDES = (1, 2, 3, 5, 7, 8)
CHANNELS = (1, 3, 4, 8, 12, 16, 17)


class Recipe:
    """Builds the same graph for the same seed. Every value is (batch, height, width, channels)."""

    def __init__(self, seed, source):
        self.random = random.Random(seed)
        self.source = source
        self.turn = seed
        self.leaves = {}
        self.values = []

    def pick(self, *options):
        return self.random.choice(options)

    def leaf(self, *shape):
        name = f"leaf{len(self.leaves)}"
        self.leaves[name] = self.source(name, shape)
        return self.leaves[name]

    def pair(self, *options):
        return self.pick(*options), self.pick(*options)

    def in_turn(self, *options):
        """Successive seeds start at successive options, so that a few graphs use them all."""
        self.turn += 1
        return options[self.turn % len(options)]

    def unary(self, x):
        return self.in_turn(
            *(e.tanh, e.sin, e.cos, e.erf, e.sigmoid, e.relu, abs),
            lambda x: e.exp(-abs(x)),
            lambda x: e.log(1.5 + e.sin(x)),
            lambda x: e.log1p(x * x),
            lambda x: e.sqrt(1 + x * x),
            lambda x: (1 + abs(x)) ** -0.7,
            lambda x: x * e.stop_gradient(e.tanh(x)),
        )(x)

    def binary(self, x):
        peers = [v for v in self.values if v.shape == x.shape and v is not x]
        if peers and self.pick(True, False):
            return x + self.pick(*peers) * 0.5
        y = self.leaf(*(self.pick(n, n, 1) for n in x.shape))
        return self.pick(
            *(e.maximum, e.minimum),
            lambda x, y: x - y,
            lambda x, y: x * y,
            lambda x, y: x / (1 + y * y),
            lambda x, y: e.where(((y > 0.3) | ~(y >= -0.5)) & e.is_finite(x), x, y),
            lambda x, y: x + e.floor(y * 2),
        )(x, y)

    def view(self, x):
        return self.in_turn(
            lambda: x.permute(*self.random.sample(range(4), 4)),
            lambda: x.reshape(*self.random.sample(x.shape, 4)),
            lambda: x[tuple(slice(self.pick(None, n // 2), None, self.pick(1, 1, 2, -1)) for n in x.shape)],
            lambda: e.pad(x, [(0, 0), *(self.pair(0, 1, 2) for _ in "hw"), self.pair(0, 0, 4)], 0.5),
            lambda: e.concat([x, self.leaf(*x.shape[:3], self.pick(*CHANNELS)), -x], -1),
        )()

    def reduction(self, x):
        axes = self.random.sample(range(4), self.pick(1, 1, 2, 3))
        return self.pick(
            lambda: x - x.mean(axes, keepdims=True),
            lambda: x.max(axes, keepdims=True),
            lambda: x * e.tanh(e.moments(x, axes, keepdims=True)[1]),
            lambda: e.softmax(x, axes[0]) * 3,
            lambda: e.log_softmax(x, axes[0]),
            lambda: e.batch_norm(x, self.leaf(x.shape[3]), self.leaf(x.shape[3]), 0.1)[0],
        )()

    def pool(self, x):
        pool, size = self.pick(e.max_pool, e.avg_pool), self.pair(2, 3)
        padding = tuple((1, 1) if n < 3 else self.pair(0, 1) for n in x.shape[1:3])
        return pool(x, size, self.pair(1, 2, 3), padding)

    def convolution(self, x):
        channels, size = x.shape[3], self.pair(1, 2, 3)
        groups = self.pick(1, 1, 1, channels, 2 - channels % 2)
        filters = groups * self.pick(*CHANNELS[: 7 if groups < 3 else 2])
        scale = (size[0] * size[1] * channels / groups) ** -0.5
        if self.random.random() < 0.2:
            kernel = self.leaf(*size, filters // groups, channels) * scale
            return e.conv2d_transpose(x, kernel, self.pair(1, 2), groups=groups)
        kernel = self.leaf(*size, channels // groups, filters) * scale
        padding = tuple((2, 2) if n < 5 else self.pair(0, 1) for n in x.shape[1:3])
        return e.conv2d(x, kernel, self.pair(1, 1, 2, 3), padding, self.pair(1, 1, 2), groups)

    def matmul(self, x):
        lead, units = self.pick((), x.shape[:2], (1, x.shape[1])), self.pick(*CHANNELS)
        other = self.pick(
            lambda: self.leaf(*lead, x.shape[3], units), lambda: self.leaf(*lead, units, x.shape[3]).mT
        )
        return x @ other() * x.shape[3] ** -0.5

    def indexing(self, x):
        axis, count = self.random.randrange(4), self.pick(*SIDES)
        rows = (self.leaf(count) * 4).astype("int32")
        return self.pick(
            lambda: e.gather(x, rows % x.shape[axis], axis),
            lambda: e.gather(x, rows // 2, axis),
            lambda: e.scatter_add(x, np.arange(x.shape[0]) * 3 % 4, 3),
            lambda: e.where(e.uniform(x.shape, [rows[0], 5]) < 0.7, x, 0.0),
        )()

    def build(self, steps):
        kinds = [self.unary, self.binary, self.view, self.reduction, self.pool, self.convolution]
        kinds += [self.matmul, self.indexing, self.binary, self.reduction, self.unary, self.view]
        self.values = [self.leaf(self.pick(2, 3, 4), *self.pair(*SIDES[2:]), self.pick(*CHANNELS))]
        while len(self.values) <= steps:
            value = self.pick(*kinds)(self.pick(self.values[-1], self.values[-1], self.pick(*self.values)))
            self.values.append(value if value.size <= 4000 else value[:3, :7, :7, :17])
        shown = [self.values[-1], self.pick(*self.values)]
        loss = sum((e.sin(value) * self.leaf(*value.shape)).sum() * value.size**-0.5 for value in shown)
        chosen = self.random.sample(sorted(self.leaves), min(len(self.leaves), 3))
        gradients = e.grad(loss, [self.leaves[name] for name in chosen])
        updates = {name: self.leaves[name] - g for name, g in zip(chosen, gradients, strict=True)}
        return {"loss": loss, "last": shown[0], "other": shown[1], **updates}


def random_program(seed, steps=7):
    """(function of the state's tensors, the state's arrays)"""
    numbers, arrays = np.random.default_rng(seed), {}

    def draw(name, shape):
        arrays[name] = numbers.normal(size=shape).astype(np.float32)
        return e.constant(arrays[name])

    Recipe(seed, draw).build(steps)
    return lambda tensors: Recipe(seed, lambda name, shape: tensors[name]).build(steps), arrays
