"""CamVid with the config that `init` writes, beside the same network in PyTorch and init's offline config.

python -m tests.benchmarks.hub_masks CAMVID [--seeds 3] [--sides init offline pytorch] [--set KEY=VALUE ...]

CAMVID is the unpacked folder. The PyTorch side needs timm.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from cltrain.experiment.config import load_experiment
from cltrain.experiment.dataset import load_dataset
from cltrain.interop.huggingface.hub import FILE, Repository
from cltrain.scaffold.fine_tuning import RESNET


def command(*words, env=None):
    """What a cltrain command prints as JSON."""
    line = [sys.executable, "-m", "cltrain", *map(str, words), "--json"]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | (env or {}))
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def with_cltrain(config, seed, overrides):
    run = config.with_name(f"{config.stem}-{seed}")
    result = command("fit", config, f"seed={seed}", *overrides, "--out", run)
    print(config.stem, {key: result[key] for key in ("device", "amp", "best", "stages")}, flush=True)
    print(config.stem, metrics := command("eval", run)["metrics"], flush=True)
    return metrics["iou"]


def unet(classes):
    import timm
    import torch
    from safetensors.torch import load_file
    from torch import nn

    def conv(inputs, filters, strides=1):
        return nn.Sequential(
            nn.Conv2d(inputs, filters, 3, strides, 1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()
        )

    def resized(x, like):
        return nn.functional.interpolate(x, like.shape[2:], mode="bilinear")

    class Unet(nn.Module):
        def __init__(self):
            super().__init__()
            joins = [(512, 256, 128), (128, 128, 64), (64, 64, 32), (32, 16, 16)]
            self.fine, self.head = conv(3, 16, 2), nn.Conv2d(16, classes, 1)
            self.narrow = nn.ModuleList(nn.Conv2d(below, own, 1) for below, _, own in joins)
            self.convs = nn.ModuleList(
                nn.Sequential(conv(own + skip, own), conv(own, own)) for _, skip, own in joins
            )
            for name, each in self.named_parameters():  # As cltrain starts them.
                if name.endswith("bias") or name.startswith("head"):
                    nn.init.zeros_(each)
                elif each.ndim == 4:
                    nn.init.xavier_uniform_(each)
            self.encoder = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3, 4))
            found = self.encoder.load_state_dict(
                load_file(Repository(RESNET.name).require(FILE)), strict=False
            )
            assert not found.missing_keys

        def forward(self, image):
            *skips, x = self.fine(image), *self.encoder(image)
            for narrow, convs, skip in zip(self.narrow, self.convs, reversed(skips), strict=True):
                x = convs(torch.cat([resized(narrow(x), skip), skip], 1))
            return self.head(resized(x, image))

    return Unet()


def with_pytorch(config, seed, overrides):
    """On the same decoded images, with the config's numbers. The best epoch on validation is scored."""
    import torch
    from torch.nn import functional

    experiment, device = load_experiment(config, overrides), "cuda" if torch.cuda.is_available() else "cpu"
    dataset = load_dataset(experiment)
    mean, std = (
        torch.tensor(x, device=device)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    splits = {
        name: (
            (torch.tensor(x.inputs["input"][:], device=device).permute(0, 3, 1, 2) / 255 - mean) / std,
            torch.tensor(x.targets["output"][:], device=device).long(),
        )
        for name, x in dataset.splits.items()
    }
    torch.manual_seed(seed)
    classes, rule, size = (
        dataset.schema.targets["output"].outputs,
        experiment.optimizer,
        experiment.data.batch_size,
    )
    model, steps = unet(classes).to(device), len(splits["train"][0]) // size
    decoder = [each for name, each in model.named_parameters() if not name.startswith("encoder")]
    groups = [
        {"params": decoder},
        {"params": model.encoder.parameters(), "lr": rule.groups["unet.encoder"].lr},
    ]
    optimizer, total = (
        torch.optim.AdamW(groups, rule.lr, weight_decay=rule.weight_decay),
        experiment.train.epochs * steps,
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda n: (
            (n + 1) / steps
            if n < steps
            else (1 + math.cos(math.pi * (n - steps) / max(total - steps, 1))) / 2
        ),
    )

    @torch.no_grad()
    def iou(name):
        images, masks = splits[name]
        said = torch.cat([model.eval()(part).argmax(1) for part in images.split(32)])
        counts = torch.bincount((masks * classes + said).flatten(), minlength=classes**2).reshape(classes, -1)
        return (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).nanmean().item()

    scores = []
    for _ in range(experiment.train.epochs):
        for rows in torch.randperm(len(splits["train"][0]), device=device).split(size)[
            : min(steps, experiment.train.max_steps or steps)
        ]:
            flips = torch.rand(size, 1, 1, device=device) < 0.5
            images, masks = (each[rows] for each in splits["train"])
            images, masks = (
                torch.where(flips[:, None], images.flip(3), images),
                torch.where(flips, masks.flip(2), masks),
            )
            logits, truth = model.train()(images), functional.one_hot(masks, classes).permute(0, 3, 1, 2)
            shares = logits.softmax(1)
            dice = 1 - (2 * (shares * truth).sum((2, 3)) + 1) / ((shares + truth).sum((2, 3)) + 1)
            optimizer.zero_grad()
            (functional.cross_entropy(logits, masks) + dice.mean()).backward()
            optimizer.step()
            scheduler.step()
        scores.append((iou("validation"), iou("test")))
    return max(scores)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sides", nargs="+", default=["init", "offline", "pytorch"])
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, for a short trial"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def measure(side):
            config, started = Path(folder, f"{side}.yaml"), time.perf_counter()
            offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": folder} if side == "offline" else {}
            command("init", options.data.absolute(), "-o", config, env=offline)
            print(config.read_text() * (side == "init"), end="", flush=True)
            train = with_pytorch if side == "pytorch" else with_cltrain
            scores = []
            for seed in range(options.seeds):
                scores.append(train(config, seed, options.set))
                print(
                    f"{side} {seed}: test IoU {scores[-1]:.4f} at {time.perf_counter() - started:.0f} s",
                    flush=True,
                )
            print(f"{side}: mean test IoU {np.mean(scores):.4f}", flush=True)

        with ThreadPoolExecutor() as pool:
            list(pool.map(measure, options.sides))


if __name__ == "__main__":
    main()
