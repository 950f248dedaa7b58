"""Times cltrain and PyTorch side by side on configs/bench/.

python -m tests.benchmarks.compare [MODEL ...] [--held-out] [--task train predict] [--device gpu] [--out FILE]
"""

import argparse
import json
import platform
import statistics
import sys
import tempfile
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path

from cltrain.engine.devices import choose_device, open_device
from cltrain.errors import CltrainError
from cltrain.experiment.config import load_experiment
from cltrain.training.bench import ROUNDS
from tests.benchmarks.sides import TORCH_MODES
from tests.benchmarks.stages import CORES, ROOT, Side, cores_for_each, timed

BENCH = ROOT / "configs" / "bench"
TUNED_FOR = {path.stem: path for path in sorted(BENCH.glob("*.yaml"))}
HELD_OUT = {path.stem: path for path in sorted(BENCH.glob("held_out/*.yaml"))}
TRANSFORMERS = {path.stem: path for path in sorted(BENCH.glob("transformers/*.yaml"))}
TRANSFORMERS["llama_lora"] = TRANSFORMERS["llama"]
CONFIGS = TUNED_FOR | HELD_OUT | TRANSFORMERS
CPU_BATCH_SIZES = {"resnet50": 8, "mobilenet_v2": 8, "unet": 4, "transformer": 8, "resnet18_512": 64}
CPU_BATCH_SIZES |= {"vit": 8, "vgg": 12, "resnet34": 6, "long_text": 3}
BEST_TORCH_MODES = {"cpu": ["eager", "channels-last"], "cuda": ["compile"]}
TASKS = ("train", "predict")


def record(row, library, result):
    """Keeps the library's fastest result, and how many times as fast cltrain is."""
    row[library] = min(result, row[library] or result, key=lambda each: each["ms_per_step"])
    if row["cltrain"] and row["pytorch"]:
        row["ratio"] = row["pytorch"]["ms_per_step"] / row["cltrain"]["ms_per_step"]


def geometric_means(rows):
    ratios = {task: [row["ratio"] for row in rows if row["task"] == task and row["ratio"]] for task in TASKS}
    return {task: statistics.geometric_mean(values) for task, values in ratios.items() if len(values) > 1}


def format_table(rows):
    def cell(result, key, form="", unit=None):
        value = (result or {}).get(key)
        return "-" if value is None else format(value / unit if unit else value, form)

    def both(row, *how):
        return " / ".join(cell(row[library], *how) for library in ("cltrain", "pytorch"))

    lines = [("model", "task", "batch", "amp / mode", "ms", "ratio", "compile s", "peak MiB", "launches")]
    lines += [
        (
            row["model"],
            row["task"],
            cell(row["cltrain"] or row["pytorch"], "batch_size"),
            f"{cell(row['cltrain'], 'amp')} / {cell(row['pytorch'], 'mode')}",
            both(row, "ms_per_step", ".3f"),
            cell(row, "ratio", ".2f"),
            both(row, "compile_seconds", ".1f"),
            both(row, "device_bytes", ".1f", 2**20),
            cell(row["cltrain"], "launches_per_step"),
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.rjust, line, widths)) for line in lines)


def describe_host():
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{name}, {CORES} cores"


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"of {', '.join(CONFIGS)}; by default the first nine")
    add("--held-out", action="store_true", help=f"short for {' '.join(HELD_OUT)}, which nothing is tuned for")
    add("--transformers", action="store_true", help=f"short for {' '.join(TRANSFORMERS)} --task train")
    add("--task", nargs="+", choices=TASKS, help="by default both")
    add("--device", default="auto", help="cltrain's device; PyTorch takes the same kind")
    add("--amp", default="auto", choices=["auto", "off", "bf16", "fp16"], help="for cltrain")
    add("--torch", nargs="+", choices=[*TORCH_MODES, "none"], help="PyTorch's modes; the fastest counts")
    add("--batch", type=int, help="instead of the config's, or on a CPU a smaller one")
    add("--runs", type=int, default=1, help="how often all sides are timed in turn; the median counts")
    add("--at-once", type=int, help="how many rows compile together; by default all, and on a CPU one")
    add("--seconds", type=float, default=1.0, help="how long each side is timed")
    add("--patience", type=float, default=900, help="drop a side that is not compiled after these seconds")
    add("--cold", action="store_true", help="give each side empty compiler caches")
    add("--out", type=Path, help="a JSON file that is rewritten as each result arrives")
    add("--reuse", type=Path, help="take PyTorch's results from an earlier --out, where it has them")
    add("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args(arguments)
    if unknown := [model for model in options.models if model not in CONFIGS]:
        parser.error(f"configs/bench/ has no {unknown[0]}.yaml; choose from {', '.join(CONFIGS)}")
    options.models += [*HELD_OUT] * options.held_out + [*TRANSFORMERS] * options.transformers
    options.models = options.models or list(TUNED_FOR)
    options.task = options.task or (["train"] if options.transformers else TASKS)
    try:
        options.found = choose_device(options.device)
        options.earlier = json.loads(options.reuse.read_text())["models"] if options.reuse else []
    except (CltrainError, OSError) as error:
        parser.error(str(error))
    options.torch_device = "cuda" if options.found and options.found.kind == "gpu" else "cpu"
    return options


def new_row(model, task, options):
    smaller = CPU_BATCH_SIZES.get(model) if options.torch_device == "cpu" else None
    batch_size = options.batch or smaller or load_experiment(CONFIGS[model]).data.batch_size
    key = {"model": model, "task": task, "batch_size": batch_size}
    reused = next((row["pytorch"] for row in options.earlier if key.items() <= row.items()), None)
    return key | {"cltrain": None, "pytorch": reused, "ratio": None}


def sides_of(row, options, cores):
    """Each one's library and settings."""
    common = {"config": str(CONFIGS[row["model"]]), "task": row["task"], "batch_size": row["batch_size"]}
    common |= {"model": row["model"], "round_seconds": options.seconds / ROUNDS, "cores": cores}
    yield (
        "cltrain",
        common | {"device": options.found.index if options.found else "numpy", "amp": options.amp},
    )
    modes = BEST_TORCH_MODES[options.torch_device]
    if options.torch_device == "cpu" and options.found and options.amp != "off":
        modes = modes + ["bf16"] * (open_device(options.found.index).fastest_amp() == "bf16")
    for mode in options.torch or modes:
        if mode != "none" and not row["pytorch"]:
            yield "pytorch", common | {"device": options.torch_device, "mode": mode}


def measure(rows, options, on_result):
    """Fills in the rows, and names the sides that failed."""
    cores = cores_for_each(len(rows))
    row_of = {}
    with ExitStack() as cleanup:
        for row in rows:
            for library, settings in sides_of(row, options, cores):
                cache_folder = cleanup.enter_context(tempfile.TemporaryDirectory()) if options.cold else None
                label = f"{row['model']} {row['task']}"
                side = Side(label, "tests.benchmarks.sides", library, settings, cache_folder)
                cleanup.callback(side.close)
                row_of[side] = row
        for side in timed(list(row_of), options.patience, options.runs):
            record(row_of[side], side.library, side.reply)
            on_result()
    return [f"{side.library} on {side.label}" for side in row_of if side.failed]


def main(arguments=None):
    options = parse(arguments)
    found, pairs = options.found, dict.fromkeys(product(options.models, options.task))
    rows = [new_row(model, task, options) for model, task in pairs]

    def setting():
        return {
            "host": describe_host(),
            "cltrain": f"{found.name}, {found.driver} {found.driver_version}" if found else "NumPy",
            "pytorch": next((row["pytorch"]["device"] for row in rows if row["pytorch"]), "not run"),
            "caches": "empty" if options.cold else "as found",
        } | ({"pytorch's results from": str(options.reuse)} if options.reuse else {})

    def as_json():
        return json.dumps({**setting(), "models": rows})

    def save():
        if options.out:
            options.out.write_text(as_json())

    save()
    failures, at_once = [], options.at_once or (len(rows) if options.torch_device == "cuda" else 1)
    for start in range(0, len(rows), at_once):
        failures += measure(rows[start : start + at_once], options, save)
    if options.json:
        print(as_json())
    else:
        print(*(f"{name}: {value}" for name, value in setting().items()), "", format_table(rows), sep="\n")
        print("\nPairs are cltrain / PyTorch. Above a ratio of 1, cltrain is faster.")
        for task, mean in geometric_means(rows).items():
            print(f"The geometric mean of the ratios to {task} is {mean:.2f}.")
    return f"failed: {', '.join(failures)}" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
