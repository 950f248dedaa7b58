"""Seconds of training until recipes/cifar10.yaml reaches 90% on the test split, here and in compiled PyTorch.

python -m tests.benchmarks.time_to_accuracy DATA [--device gpu] [--target 0.9]

Both are tested after each epoch. Loading, compiling and testing are left out; cltrain's saving counts.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from cltrain.engine.devices import choose_device
from cltrain.experiment.config import load_experiment
from cltrain.experiment.dataset import load_dataset
from cltrain.inference.evaluator import Evaluator
from cltrain.training.bench import seconds_for
from cltrain.training.listener import Listener
from tests.benchmarks.recipe_trials import Files
from tests.benchmarks.recipes import RECIPES, add_shared_options
from tests.benchmarks.stages import Side, timed
from tests.tiny import prepare_step
from tests.training.runs import compiled, run_into

RECIPE = RECIPES / "cifar10.yaml"


class Curve(Listener):
    """After each epoch, the seconds of training so far and the test accuracy."""

    def __init__(self, step, done):
        self.points, self._step, self._done, self._seconds = [], step, done, 0.0

    def started(self, run):
        split, batch_size = run.plan.dataset.splits["test"], run.plan.experiment.data.batch_size
        self._test = Evaluator(self._step.state, run.plan.pipeline, split, batch_size, self._step.amp)
        self._done()
        self._since = time.perf_counter()

    def epoch_done(self, run):
        self._step.state.wait()
        self._seconds += time.perf_counter() - self._since
        self.points.append((round(self._seconds, 3), round(self._test()["accuracy"], 4)))
        self._since = time.perf_counter()


def cltrain_side(done, overrides, device, out):
    experiment = load_experiment(RECIPE, [*overrides, f"device={device}"])
    done(0)
    done()
    step = prepare_step(experiment)
    result = run_into(Path(out), compiled(step, curve := Curve(step, done)))
    done({"device": f"{result.device}, amp {result.amp}", "epochs": curve.points})


def pytorch_side(done, overrides, device):
    import torch

    from tests.peers.cifar10_recipe import Recipe

    experiment, on_gpu = load_experiment(RECIPE, overrides), device == "cuda"
    torch.manual_seed(experiment.seed)
    torch.backends.cudnn.benchmark = True
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    recipe = Recipe(experiment, load_dataset(experiment).splits, device)
    if on_gpu:
        wait()
        torch.cuda.set_stream(stream := torch.cuda.Stream())  # The default stream cannot be captured.
    done(1)
    seconds_for(1, step := recipe.step, wait)  # cuDNN times its algorithms.
    done()
    if on_gpu:
        recipe.loss = torch.compile(recipe.loss)
        seconds_for(3, recipe.step, wait)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            recipe.step()
        seconds_for(3, step := graph.replay, wait)
    recipe.restart()
    wait()
    done()
    seconds, points = 0.0, []
    for epoch in range(experiment.train.epochs):
        seconds += seconds_for(1, lambda epoch=epoch: recipe.train_epoch(epoch, step), wait)
        points.append((round(seconds, 3), round(recipe.accuracy(), 4)))
    hardware = f"{torch.cuda.get_device_name()}, compiled, bf16" if on_gpu else "the CPU, eager, float32"
    done({"device": f"{torch.__version__} on {hardware}", "epochs": points})


def summary(result, target):
    points = result["epochs"]
    reached = (
        f"after {s:.1f} s, in epoch {n}" for n, (s, accuracy) in enumerate(points, 1) if accuracy >= target
    )
    seconds, last = points[-1]
    return (
        f"{target:.0%} {next(reached, 'is never reached')}; {last:.2%} after all {len(points)} epochs "
        f"and {seconds:.1f} s ({result['device']})"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds cifar10-jpeg.tar.xz")
    add_shared_options(parser)
    parser.add_argument("--target", type=float, default=0.9)
    parser.add_argument("--only", choices=["cltrain", "pytorch"])
    parser.add_argument("--out", type=Path, help="a JSON file for each epoch's seconds and accuracy")
    options = parser.parse_args(arguments)
    found = choose_device(options.device)
    overrides = [*Files(options.data, options.work).cifar(), *options.set]
    results, sides = {}, []
    with tempfile.TemporaryDirectory() as runs, ExitStack() as cleanup:
        settings = {
            "cltrain": {"device": options.device, "out": f"{runs}/run"},
            "pytorch": {"device": "cuda" if found and found.kind == "gpu" else "cpu"},
        }
        for library in [options.only] if options.only else settings:
            own = settings[library] | {"overrides": overrides}
            sides.append(Side("cifar10", "tests.benchmarks.time_to_accuracy", library, own))
            cleanup.callback(sides[-1].close)
        for side in timed(sides, options.patience):
            results[side.library] = side.reply
            print(f"{side.library}: {summary(side.reply, options.target)}", flush=True)
            if options.out:
                options.out.write_text(json.dumps(results))
    failures = [side.library for side in sides if side.failed]
    return f"failed: {', '.join(failures)}" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
