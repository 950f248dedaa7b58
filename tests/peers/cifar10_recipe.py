"""recipes/cifar10.yaml in PyTorch, with the data and its augmentation on the device.

The numbers come from the config, so that the two cannot drift apart.
"""

import numpy as np
import torch
from torch import nn

from tests.peers.twins import averaging_head, normed_conv


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def resnet9():
    def conv(channels, filters):
        return nn.Sequential(normed_conv(channels, filters, 3), nn.ReLU(inplace=True))

    layers = [conv(3, 64), conv(64, 128), nn.MaxPool2d(2), Residual(conv(128, 128), conv(128, 128))]
    layers += [conv(128, 256), nn.MaxPool2d(2), conv(256, 512), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, Residual(conv(512, 512), conv(512, 512)), averaging_head(512))


def augmented(images, rows, padding, hole, fill):
    """These rows of (samples, side, side, channels): shifted, mirrored, and with a square blanked."""
    side, device = images.shape[1], images.device
    places = torch.arange(side, device=device)

    def draw(low, high):
        return torch.randint(low, high, (len(rows), 1), device=device)

    def in_hole():
        start = draw(0, side) - hole // 2
        return (places >= start) & (places < start + hole)

    y = (places + draw(-padding, padding + 1))[:, :, None]
    x = (torch.where(draw(0, 2) == 1, places, side - 1 - places) + draw(-padding, padding + 1))[:, None, :]
    inside = (y >= 0) & (y < side) & (x >= 0) & (x < side)
    pixels = (
        images[rows[:, None, None], y.clamp(0, side - 1), x.clamp(0, side - 1)].float() * inside[..., None]
    )
    return torch.where((in_hole()[:, :, None] & in_hole()[:, None, :])[..., None], fill, pixels)


class Recipe:
    """`step` trains on `rows` at the rate `lr`. Both stay where they are, so a CUDA graph can hold it."""

    def __init__(self, experiment, splits, device):
        def on_device(split):
            images, labels = split.inputs["input"][:], split.targets["output"]
            return torch.tensor(images, device=device), torch.tensor(labels, device=device).long()

        (self.images, self.labels), self.test = on_device(splits["train"]), on_device(splits["test"])
        std, mean = torch.std_mean(self.images.float(), dim=(0, 1, 2))
        self._mean, self._scale = mean, 1 / std
        crop, _flip, cutout = experiment.data.augment
        self._augmentation = crop.padding, cutout.size, cutout.fill
        [loss], sgd = experiment.loss, experiment.optimizer
        self._smoothing, self._device = loss.label_smoothing, device
        self.network = resnet9().to(device, memory_format=torch.channels_last)
        self.rows = torch.arange(experiment.data.batch_size, device=device)
        self.lr = torch.zeros((), device=device)
        options = {name: getattr(sgd, name) for name in ("momentum", "nesterov", "weight_decay")}
        self._optimizer = torch.optim.SGD(self.network.parameters(), self.lr, fused=True, **options)

        self.steps_per_epoch = len(self.images) // len(self.rows)
        total = experiment.train.epochs * self.steps_per_epoch
        warmup = round(experiment.scheduler.warmup_epochs * self.steps_per_epoch)
        steps = np.arange(total)
        falling = (1 + np.cos(np.pi * (steps - warmup) / max(total - warmup, 1))) / 2
        shares = np.where(steps < warmup, (steps + 1) / max(warmup, 1), falling)
        self.rates = torch.tensor(sgd.lr * shares, dtype=torch.float32, device=device)

    def restart(self):
        """Undoes the steps that warmed up, in place."""
        for module in self.network.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()
            if isinstance(module, nn.Conv2d | nn.Linear):  # As cltrain starts them.
                nn.init.xavier_uniform_(module.weight)
        for slots in self._optimizer.state.values():
            slots["momentum_buffer"].zero_()

    def _logits(self, pixels):
        return self.network(((pixels - self._mean) * self._scale).permute(0, 3, 1, 2))

    def _autocast(self):
        # Autocast's cache of converted weights cannot be captured in a CUDA graph.
        return torch.autocast(self._device, torch.bfloat16, self._device == "cuda", cache_enabled=False)

    def loss(self, rows):
        logits = self._logits(augmented(self.images, rows, *self._augmentation))
        return nn.functional.cross_entropy(logits, self.labels[rows], label_smoothing=self._smoothing)

    def step(self):
        with self._autocast():
            loss = self.loss(self.rows)
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def train_epoch(self, epoch, step):
        order = torch.randperm(len(self.images), device=self._device)
        batches = order[: self.steps_per_epoch * len(self.rows)].view(self.steps_per_epoch, -1)
        for number, rows in enumerate(batches, epoch * self.steps_per_epoch):
            self.rows.copy_(rows)
            self.lr.copy_(self.rates[number])
            step()

    def accuracy(self):
        images, labels = self.test
        self.network.eval()
        with torch.no_grad(), self._autocast():
            guesses = torch.cat([self._logits(part.float()).argmax(dim=1) for part in images.split(500)])
        self.network.train()
        return (guesses == labels).float().mean().item()
