"""Trains the recipes, and prints the result that each states. They compile together, and train one at a time.

python -m tests.benchmarks.recipes DATA [RECIPE ...] [--device gpu] [--out FILE]
python -m tests.benchmarks.recipes --record FILE
"""

import argparse
import json
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import cltrain
from cltrain.experiment.config import load_experiment
from cltrain.training.listener import Listener
from tests.benchmarks.recipe_trials import TRIALS, Files
from tests.benchmarks.stages import ROOT, Side, cores_for_each, sharing, timed
from tests.tiny import prepare_step
from tests.training.runs import compiled, run_into

RECIPES = ROOT / "recipes"
WORK = ROOT / "runs" / "recipes"


class Stopwatch(Listener):
    """From the first step to the end of the last epoch, with validation and saving."""

    def __init__(self, done):
        self._done = done

    def started(self, run):
        self._done()
        self._began = time.perf_counter()

    def epoch_done(self, run):
        self.seconds = time.perf_counter() - self._began


def cltrain_side(done, name, overrides, device, cores, out):
    done(0)
    done()
    experiment = load_experiment(RECIPES / f"{name}.yaml", [*overrides, f"device={device}"])
    with sharing(cores):
        step = prepare_step(experiment)
        if step.plan.pipeline.network.unfreezing_epochs:
            step.compile()  # So that thawing finds its kernels built.
        result = run_into(Path(out), compiled(step, stopwatch := Stopwatch(done)))
        done({"seconds": stopwatch.seconds, "last epoch": result.metrics})
        score = TRIALS[name].score(cltrain.load(result, device=device))
    precision = "float32" if result.amp == "off" else result.amp
    done(
        f"# Measured on {TRIALS[name].data}: {score}.\n"
        f"# Training took {stopwatch.seconds:.1f} s on {result.device}, in {precision}."
    )


def record(results):
    """Puts each result at the end of its recipe's opening comment, in place of an earlier one."""
    for name, lines in results.items():
        path = RECIPES / f"{name}.yaml"
        text = re.sub(r"^# (Measured on|Training took) .*\n", "", path.read_text(), flags=re.MULTILINE)
        end = re.match(r"(#.*\n)*", text).end()
        path.write_text(f"{text[:end]}{lines}\n{text[end:]}")


def add_shared_options(parser):
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, for a short trial"
    )
    parser.add_argument("--work", type=Path, default=WORK, help="where unpacked and generated data is kept")
    parser.add_argument(
        "--patience", type=float, default=86_400, help="the most seconds to compile, or train"
    )


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, help="the folder that docs/recipes.md describes")
    parser.add_argument("names", nargs="*", metavar="RECIPE", help=f"of {', '.join(TRIALS)}; by default all")
    add_shared_options(parser)
    parser.add_argument("--out", type=Path, help="a JSON file for the results")
    parser.add_argument("--record", type=Path, help="only write the results of such a file into the recipes")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in TRIALS]:
        parser.error(f"there is no recipe {unknown[0]}; choose from {', '.join(TRIALS)}")
    if not options.record and not (options.data and options.data.is_dir()):
        parser.error("expected the folder that holds the data")
    return options


def main(arguments=None):
    options = parse(arguments)
    if options.record:
        return record(json.loads(options.record.read_text()))
    names, files = list(dict.fromkeys(options.names or TRIALS)), Files(options.data, options.work)
    sides, results = [], {}
    with tempfile.TemporaryDirectory() as runs, ExitStack() as cleanup:
        for name in names:
            settings = {"name": name, "overrides": [*TRIALS[name].overrides(files), *options.set]}
            settings |= {
                "device": options.device,
                "cores": cores_for_each(len(names)),
                "out": f"{runs}/{name}",
            }
            sides.append(Side(name, "tests.benchmarks.recipes", "cltrain", settings))
            cleanup.callback(sides[-1].close)
        trained = list(timed(sides, options.patience))
        for side in trained:  # Scoring is not timed.
            side.begin_stage()
        for side in trained:
            side.await_stage(time.monotonic() + options.patience)
            if not side.failed:
                results[side.label] = side.reply
                print(f"recipes/{side.label}.yaml\n{side.reply}", flush=True)
                if options.out:
                    options.out.write_text(json.dumps(results, indent=2))
    failures = [name for name in names if name not in results]
    return f"failed: {', '.join(failures)}" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
