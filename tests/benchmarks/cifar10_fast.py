"""Test accuracy and seconds of recipes/cifar10_fast.yaml with test-time augmentation, over several seeds.

python -m tests.benchmarks.cifar10_fast DATA [--device gpu] [--seeds 5] [--only seeds|commands]

A seed's seconds are those of fitting the whitening kernel, of all epochs, of saving the run, and of one pass
over the test split as `eval` makes it. Reading and uploading the data, and compiling, are left out of them.
The whole commands, which run from empty caches, leave out nothing.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

from cltrain.engine import open_device
from cltrain.experiment.config import load_experiment
from cltrain.inference.evaluation import evaluator
from cltrain.inference.loading import load_model
from cltrain.training.fitted import fitted_weights
from cltrain.training.plan import plan_run
from cltrain.training.step import TrainingStep
from tests.benchmarks.commands import run
from tests.benchmarks.recipe_trials import Files
from tests.benchmarks.recipes import RECIPES, add_shared_options
from tests.training.runs import compiled, run_into

RECIPE = RECIPES / "cifar10_fast.yaml"


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def one_seed(plan, seed, device, folder):
    """By the flags of `eval`, the accuracy and the seconds of the whole."""
    plan = replace(plan, experiment=plan.experiment.model_copy(update={"seed": seed}))
    _, whitening = timed(lambda: fitted_weights(plan.pipeline, plan.dataset, ()))
    training = compiled(TrainingStep(plan, open_device(device)))
    _, epochs = timed(lambda: run_into(folder, training))
    print(f"seed {seed}: whitening {whitening:.2f} s, training and saving {epochs:.2f} s")
    rounded, results = load_model(folder, device, "auto"), {}
    models = {
        "--amp auto": rounded,
        "--amp auto --tta": rounded.with_tta(),
        "--tta": replace(rounded, amp="off").with_tta(),
    }
    for flags, model in models.items():
        metrics, seconds = timed(evaluator(model, plan.dataset.splits["test"], "the test split"))
        print(f"  eval {flags}: {metrics['accuracy']:.2%} in {seconds:.2f} s", flush=True)
        results[flags] = metrics["accuracy"], whitening + epochs + seconds
    return results


def seeds(overrides, options, work):
    plan = plan_run(load_experiment(RECIPE, overrides))
    results = [one_seed(plan, seed, options.device, work / f"seed{seed}") for seed in range(options.seeds)]
    print(f"Over {options.seeds} seeds, on {open_device(options.device).name}:")
    for flags in results[0]:
        accuracy, seconds = zip(*(each[flags] for each in results), strict=True)
        print(f"  eval {flags}: mean {mean(accuracy):.2%}, median {median(seconds):.2f} s in all")


def commands(overrides, options, work):
    for words in (["fit", RECIPE, *overrides], ["eval", "--tta"]):
        seconds, printed = run(work, "caches", "cltrain", *words, "--device", options.device, "--json")
        stages = ", ".join(f"{stage} {each:.2f}" for stage, each in json.loads(printed)["stages"].items())
        print(f"{words[0]}, from empty caches: {seconds:.1f} s ({stages})", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds cifar10-jpeg.tar.xz")
    add_shared_options(parser)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", choices=["seeds", "commands"])
    options = parser.parse_args(arguments)
    overrides = [*Files(options.data, options.work).cifar(), *options.set]
    with tempfile.TemporaryDirectory() as work:
        for part in (commands, seeds):
            if options.only in (None, part.__name__):
                part(overrides, options, Path(work))


if __name__ == "__main__":
    main()
