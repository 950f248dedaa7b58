"""Fine-tunes resnet18 on 50 images a class of CIFAR-10, in cltrain and in PyTorch, and compares accuracy.

    python -m tests.benchmarks.fine_tuning ../shared/data/cifar10-jpeg.tar.xz

Both sides get the same decoded images, order of samples and first weights of the head. Each draws its own
flips. With `--pack DIR` it only writes the images and the weights that it needs, for a machine without a
network: there, give it DIR/images.tar.xz and `--weights DIR/model.safetensors`.
"""

import argparse
import math
import shutil
import statistics
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import torch
from safetensors.torch import load_file

import cltrain
from cltrain.experiment.config import load_experiment
from cltrain.interop.huggingface import hub
from cltrain.training.plan import plan_run
from tests.peers.resnets import normalized, resnet

BATCH_SIZE, WEIGHT_DECAY = 32, 0.01
CONFIG = """
data:
  source:
    image_folder: {{path: images, size: {size}}}
  batch_size: {batch_size}
  validation: 0
  augment: [random_flip]
model:
  - resnet18: {{weights: '{weights}', trainable: {{from_epoch: {from_epoch}}}}}
  - global_avg_pool
  - dense: $outputs
optimizer:
  adamw: {{lr: {lr}, weight_decay: {weight_decay}}}
scheduler: cosine
train:
  epochs: {epochs}
"""


def unpack(archive, folder, per_class):
    """The first images of each class. `per_class` has their number for each split."""
    taken = Counter()
    with tarfile.open(archive, "r|*") as members:
        for member in filter(tarfile.TarInfo.isfile, members):
            split, label, name = Path(member.name).parts[-3:]
            if taken[split, label] < per_class.get(split, 0):
                taken[split, label] += 1
                (folder / split / label).mkdir(parents=True, exist_ok=True)
                (folder / split / label / name).write_bytes(members.extractfile(member).read())


def in_cltrain(config, seed, options):
    overrides = [f"seed={seed}", f"device={options.device}", f"amp={options.amp}"]
    run = cltrain.fit(config, overrides, out=config.parent / f"run-{seed}").run
    return cltrain.load(run / "last.h5", device=options.device).evaluate("test")["accuracy"]


def in_pytorch(config, seed, options):
    plan = plan_run(load_experiment(config, [f"seed={seed}"]))
    device, epochs = "cuda" if torch.cuda.is_available() else "cpu", plan.epochs
    (x, y), (test_x, test_y) = (
        (
            torch.tensor(split.inputs["input"][:], device=device),
            torch.tensor(split.targets["output"][:], device=device).long(),
        )
        for split in (plan.dataset.splits["train"], plan.dataset.splits["test"])
    )
    torch.manual_seed(seed)
    model = resnet("resnet18", classes=10)
    tensors = load_file(options.weights)
    tensors["fc.weight"] = torch.tensor(plan.pipeline.network.initial_weights(seed)["dense_1/kernel"].T)
    tensors["fc.bias"] = torch.zeros(10)
    model.load_state_dict(tensors)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * epochs.batches)
    for epoch in range(options.epochs):
        thawed = epoch + 1 >= options.from_epoch
        model.train(thawed).requires_grad_(thawed).fc.requires_grad_(True)
        for rows in epochs.order(epoch)[: epochs.batches * BATCH_SIZE].reshape(-1, BATCH_SIZE).tolist():
            images, flips = normalized(x[rows]), torch.rand(BATCH_SIZE, 1, 1, 1, device=device) < 0.5
            optimizer.zero_grad()
            scores = model(torch.where(flips, images.flip(3), images))
            torch.nn.functional.cross_entropy(scores, y[rows]).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        answers = torch.cat([model.eval()(normalized(part)).argmax(1) for part in test_x.split(100)])
    return (answers == test_y).float().mean().item()


def compare(config, options):
    results = {"cltrain": [], "PyTorch": []}
    for seed in range(options.seeds):
        for side, train in (("cltrain", in_cltrain), ("PyTorch", in_pytorch)):
            results[side].append(100 * train(config, seed, options))
            print(f"seed {seed}: {side} {results[side][-1]:.2f}%", flush=True)
    ours, theirs = map(statistics.mean, results.values())
    print(f"mean: cltrain {ours:.2f}%, PyTorch {theirs:.2f}%, difference {ours - theirs:+.2f} points")
    return math.isclose(ours, theirs, abs_tol=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archive", type=Path, help="of train/CLASS/*.jpg and test/CLASS/*.jpg")
    parser.add_argument("--weights", type=Path, help="by default timm/resnet18.a1_in1k is downloaded")
    parser.add_argument("--pack", type=Path, metavar="DIR")
    parser.add_argument("--device", default="auto", help="cltrain's; PyTorch uses CUDA where there is one")
    parser.add_argument("--amp", default="auto")
    numbers = {"size": 128, "test-images": 10_000, "seeds": 3, "epochs": 10, "from-epoch": 3, "lr": 1e-3}
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"by default {default}")
    options = parser.parse_args()
    options.weights = (
        options.weights or hub.Repository("timm/resnet18.a1_in1k").require(hub.FILE)
    ).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        images, config = Path(scratch, "images"), Path(scratch, "fine_tuning.yaml")
        unpack(options.archive, images, {"train": 50, "test": options.test_images // 10})
        if options.pack:
            shutil.make_archive(options.pack / "images", "xztar", scratch)
            shutil.copy(options.weights, options.pack / hub.FILE)
            return
        config.write_text(CONFIG.format(**vars(options), batch_size=BATCH_SIZE, weight_decay=WEIGHT_DECAY))
        if not compare(config, options):
            raise SystemExit("The two differ by more than 2 points.")


if __name__ == "__main__":
    main()
