"""The detector on a set of boxes: its accuracy, and its step beside torchvision's FCOS.

python -m tests.benchmarks.detection accuracy DATA [--device gpu] [--backbone FOLDER] [--set KEY=VALUE ...]
python -m tests.benchmarks.detection step DATA [--device gpu] [--batches 8 32]

Both use the config that `init` writes. `accuracy` trains it, scores the test split, and compares `eval` with
pycocotools and `predict` with onnxruntime. `step` times FCOS with the same ResNet-18, size and batch.
"""

import argparse
import importlib.util
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import cltrain
from cltrain.engine import open_device
from cltrain.experiment.config import load_experiment
from cltrain.inference.evaluation import evaluate, load_splits
from cltrain.scaffold import Request, propose
from cltrain.training.plan import plan_run
from cltrain.training.step import TrainingStep
from cltrain.training.update import STEP
from tests.boxes import coco_scores


def init(options, folder):
    """With `--backbone`, the same weights come from a folder, so no network is needed."""
    with mock.patch("cltrain.interop.huggingface.hub.can_fetch", return_value=True):
        (config := folder / "boxes.yaml").write_text(propose(Request(options.data, home=folder)).config)
    backbone = [f"model.0.backbone={options.backbone}"] * bool(options.backbone)
    return config, [f"device={options.device}", *backbone, *options.set]


def accuracy(options, folder):
    config, overrides = init(options, folder)
    print(config.read_text(), *overrides, flush=True)
    started = time.perf_counter()
    result = cltrain.fit(config, overrides, out=folder / "run")
    seconds = time.perf_counter() - started
    print(f"{result.device}, {result.amp}: {seconds:.0f} s; epoch {result.best_epoch} is best")
    model = cltrain.load(result, device=options.device)
    scores = evaluate(model.loaded, "test")
    print("validation", result.best, "\ntest", scores.metrics, "\nby class", scores.classes, flush=True)

    test = load_splits(model.loaded)[0]["test"]
    photos, targets = test.inputs["input"][:], test.targets["output"][:]
    found = model.predict(photos)
    if importlib.util.find_spec("pycocotools"):
        print("pycocotools", coco_scores(found, targets)["all"])
    import onnxruntime

    session = onnxruntime.InferenceSession(model.export(folder / "model.onnx"))
    theirs = np.concatenate([session.run(None, {"input": np.float32(each[None])})[0] for each in photos])
    # Scores that nearly tie may swap places, so each box is compared with the nearest of the others.
    ours, theirs = ([each[each[:, 4] >= 0.25] for each in side] for side in (found, theirs))
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if len(a) and len(b)]
    gap = max((abs(a[:, None] - b).max(2).min(1).max() for a, b in pairs), default=np.nan)
    print(
        f"onnxruntime gives {sum(map(len, theirs))} boxes, and predict {sum(map(len, ours))}; gap {gap:.1e}"
    )


def milliseconds(step, wait, seconds):
    """The median of five rounds, after one to warm up."""
    rounds = []
    for _ in range(6):
        started, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - started < seconds / 6:
            for _ in range(1 if seconds < 1 else 10):
                step()
                steps += 1
            wait()
        rounds.append((time.perf_counter() - started) * 1e3 / steps)
    return np.median(rounds[1:])


def fcos_step(train, classes, batch, is_gpu):
    """Eager, in bf16 and channels-last, with a fused optimizer. Its photos are on the device, unaugmented."""
    import torch
    from torchvision.models.detection import FCOS
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    device, torch.backends.cudnn.benchmark = "cuda" if is_gpu else "cpu", True
    photos = torch.tensor(train.inputs["input"][:batch], device=device).permute(0, 3, 1, 2) / 255
    height, width = photos.shape[2:]
    own = (torch.tensor(rows[rows[:, 4] > 0], device=device) for rows in train.targets["output"][:batch])
    scale = torch.tensor([width, height] * 2, device=device)
    targets = [{"boxes": rows[:, :4] * scale, "labels": rows[:, 5].long()} for rows in own]
    layers = {"trainable_layers": 5, "returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)}
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d, **layers
    )
    model = FCOS(backbone, classes, min(height, width), max(height, width))
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step():
        with torch.autocast(device, torch.bfloat16, is_gpu):
            loss = sum(model([*photos], targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step, torch.cuda.synchronize if is_gpu else lambda: None


def step(options, folder):
    config, overrides = init(options, folder)
    for batch in options.batches:
        plan = plan_run(load_experiment(config, [*overrides, f"data.batch_size={batch}"]))
        ours = TrainingStep(plan, open_device(options.device))
        own = milliseconds(ours.compile(), lambda ours=ours: ours.state[STEP], options.seconds)
        train, classes = plan.dataset.splits["train"], plan.dataset.schema.describe().outputs
        other = milliseconds(*fcos_step(train, classes, batch, ours.amp != "off"), options.seconds)
        print(
            f"{ours.state.device.name}, {ours.amp}, batch {batch}: cltrain {own:.2f} ms, "
            f"FCOS {other:.2f} ms, {other / own:.2f} times as fast",
            flush=True,
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["accuracy", "step"])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--device", default="auto")
    parser.add_argument("--backbone", type=os.path.abspath, help="a folder with the weights of ResNet-18")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, for a short trial"
    )
    parser.add_argument("--batches", nargs="+", type=int, default=[8, 32])
    parser.add_argument("--seconds", type=float, default=2, help="for timing each side")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        {"accuracy": accuracy, "step": step}[options.job](options, Path(folder))


if __name__ == "__main__":
    main()
