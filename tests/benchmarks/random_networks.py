"""Trains small convolutional networks of seeded random shapes, in cltrain and eager PyTorch's faster layout.

python -m tests.benchmarks.random_networks [--seed N] [--count N] [--device cpu] [--amp off]
"""

import argparse
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from cltrain.engine import open_device
from cltrain.experiment.config import load_experiment
from cltrain.training import bench
from cltrain.training.plan import plan_run
from tests.benchmarks.compare import describe_host

CLASSES = 10


@dataclass(frozen=True)
class Stage:
    filters: int
    size: int
    stride: int
    normed: bool
    """With batch norm, and else with a bias."""
    pooled: bool

    def __str__(self):
        window = f"{self.size}x{self.size}{'/2' * (self.stride > 1)}"
        return f"{window}:{self.filters}{'n' * self.normed}{'p' * self.pooled}"


@dataclass(frozen=True)
class Network:
    batch: int
    image: tuple[int, int, int]
    stages: tuple[Stage, ...]

    @classmethod
    def draw(cls, chance):
        """Any number of channels and any size of image is as likely as its neighbour."""
        image = chance.randint(20, 70), chance.randint(20, 70), chance.choice([1, 3, 3])
        side, stages = min(image[:2]), []
        for number in range(chance.randint(3, 5)):
            size = chance.choice([1, 3, 3, 5] if number else [3, 5, 7])
            shrinks = chance.choice(["stride", "pool", "pool", None]) if side >= 10 else None
            filters = chance.randint(8 + 8 * number, 48 + 24 * number)
            stages.append(
                Stage(filters, size, 1 + (shrinks == "stride"), chance.random() < 0.7, shrinks == "pool")
            )
            side //= 2 if shrinks else 1
        return cls(chance.randint(16, 64), image, tuple(stages))

    def __str__(self):
        return f"{self.batch} x {'x'.join(map(str, self.image))}  {' '.join(map(str, self.stages))}"

    def config(self):
        layers = []
        for x in self.stages:
            window = {"kernel_size": x.size, "strides": x.stride, "padding": x.size // 2}
            layers.append({"conv2d": {"filters": x.filters, **window, "use_bias": not x.normed}})
            layers += ["batch_norm"] * x.normed + ["relu"] + [{"max_pool": 2}] * x.pooled
        source = {"random": {"shape": list(self.image), "classes": CLASSES, "samples": 4 * self.batch}}
        return {
            "data": {"source": source, "batch_size": self.batch, "validation": 0, "transforms": []},
            "model": [*layers, "global_avg_pool", {"dense": CLASSES}],
            "loss": "cross_entropy",
            "optimizer": {"sgd": {"lr": 0.01, "momentum": 0.9}},
            "train": {"epochs": 1},
        }

    def torch_step(self, layout):
        import torch
        from torch import nn

        from tests.peers.twins import averaging_head, optimizer_for

        layers, (height, width, channels) = [], self.image
        inputs = torch.randn(self.batch, channels, height, width).contiguous(memory_format=layout)
        for x in self.stages:
            layers.append(nn.Conv2d(channels, x.filters, x.size, x.stride, x.size // 2, bias=not x.normed))
            layers += (
                [nn.BatchNorm2d(x.filters)] * x.normed
                + [nn.ReLU(inplace=True)]
                + [nn.MaxPool2d(2)] * x.pooled
            )
            channels = x.filters
        network = nn.Sequential(*layers, averaging_head(channels, CLASSES)).to(memory_format=layout)
        optimizer, labels = optimizer_for(network), torch.randint(CLASSES, (self.batch,))

        def step():
            nn.functional.cross_entropy(network(inputs), labels).backward()
            optimizer.step()
            optimizer.zero_grad()

        return step


def milliseconds(network, config, device, amp, seconds):
    """cltrain's and PyTorch's. They take turns, so that a change in the machine's load meets both."""
    import torch

    workload = bench.training(plan_run(load_experiment(config, [f"amp={amp}"])), device)
    sides = [(workload.compile(), workload.state.wait)]
    sides += [(network.torch_step(x), int) for x in (torch.contiguous_format, torch.channels_last)]
    for side in sides:
        bench.seconds_for(2, *side)
    steps = max(round(seconds / bench.ROUNDS / bench.seconds_for(1, *sides[0])), 1)
    rounds = [[bench.seconds_for(steps, *side) / steps for side in sides] for _ in range(bench.ROUNDS)]
    own, *layouts = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    return own, min(layouts)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--amp", default="off", choices=["off", "auto", "bf16"], help="for cltrain")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long cltrain is timed on a network")
    parser.add_argument("--configs", type=Path, help="only write the networks' configs to this folder")
    options = parser.parse_args(arguments)
    chance = random.Random(options.seed)
    networks, ratios = [Network.draw(chance) for _ in range(options.count)], []
    with tempfile.TemporaryDirectory() as scratch:
        configs = [
            (options.configs or Path(scratch)) / f"{options.seed}-{n}.yaml" for n in range(options.count)
        ]
        for network, config in zip(networks, configs, strict=True):
            config.write_text(yaml.safe_dump(network.config()))
        if options.configs:
            return 0
        device = open_device(options.device)
        print(f"{describe_host()}; {device.name}")
        print("A stage is window/stride:filters, with n for batch norm and p for a pool.")
        print("cltrain ms   PyTorch ms   ratio   batch x image, stages")
        for network, config in zip(networks, configs, strict=True):
            own, theirs = milliseconds(network, config, device, options.amp, options.seconds)
            ratios.append(theirs / own)
            print(f"{own:10.1f} {theirs:12.1f} {ratios[-1]:7.2f}   {network}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"The ratios are {min(ratios):.2f} to {max(ratios):.2f}, with a geometric mean of {mean:.2f}.")
    return 0 if min(ratios) > 1 else "PyTorch was faster on a network"


if __name__ == "__main__":
    sys.exit(main())
