"""Times cltrain and PyTorch side by side on configs/bench/.

python -m tests.benchmarks.compare [MODEL ...] [--device gpu] [--amp off] [--torch compile] [--cold]
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from cltrain.engine.devices import choose_device
from cltrain.errors import CltrainError
from cltrain.model.experiment import load_experiment
from tests.benchmarks.sides import STAGES, TORCH_MODES

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = {path.stem: path for path in sorted((ROOT / "configs" / "bench").glob("*.yaml"))}
BEST_TORCH_MODES = {"cpu": ["eager", "channels-last"], "cuda": ["compile"]}
CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


class Side:
    """One library on one model, in a process of its own that moves on only when it is told to."""

    def __init__(self, model, library, options, cache_folder):
        self.model, self.library, self.result, self.failed = model, library, None, False
        caches = {name: f"{cache_folder}/{name}" for name in CACHE_VARIABLES} if cache_folder else {}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.benchmarks.sides", library, json.dumps(options)],
            cwd=ROOT,
            env=os.environ | caches,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def begin_stage(self):
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")

    def await_stage(self):
        reply = self.process.stdout.readline()
        self.failed = not reply
        self.result = json.loads(reply) if reply else None
        if self.result:
            self.process.wait()  # Its memory and threads are gone before the next side is timed.

    def close(self):
        with self.process:
            self.process.kill()


def run(sides):
    for stage, together in STAGES.items():
        print(f"{stage}...", file=sys.stderr, flush=True)
        for group in [sides] if together else [[side] for side in sides]:
            for side in group:
                side.begin_stage()
            for side in group:
                side.await_stage()
                if side.result:  # Shown at once, in case the run is cut short.
                    line = f"  {side.model} {side.library}: {json.dumps(side.result)}"
                    print(line, file=sys.stderr, flush=True)


def summarise(sides, model):
    """cltrain's result, PyTorch's fastest, and how many times as fast cltrain is."""
    done = [side for side in sides if side.model == model and side.result]
    ours = next((side.result for side in done if side.library == "cltrain"), None)
    peers = [side.result for side in done if side.library == "pytorch"]
    theirs = min(peers, key=lambda result: result["ms_per_step"], default=None)
    ratio = theirs["ms_per_step"] / ours["ms_per_step"] if ours and theirs else None
    return {"model": model, "cltrain": ours, "pytorch": theirs, "ratio": ratio}


def format_table(rows):
    def cell(result, key, form="", unit=None):
        value = (result or {}).get(key)
        return "-" if value is None else format(value / unit if unit else value, form)

    def both(row, *how):
        return " / ".join(cell(row[library], *how) for library in ("cltrain", "pytorch"))

    lines = [("model", "batch", "amp / mode", "ms per step", "ratio", "compile s", "peak MiB", "launches")]
    lines += [
        (
            row["model"],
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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores"


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(CONFIGS)}; by default all")
    parser.add_argument("--device", default="auto", help="cltrain's device; PyTorch takes the same kind")
    parser.add_argument("--amp", default="auto", choices=["auto", "off", "bf16", "fp16"], help="for cltrain")
    parser.add_argument(
        "--torch",
        nargs="+",
        choices=[*TORCH_MODES, "none"],
        help="PyTorch's modes, of which the fastest counts; by default its best for the device",
    )
    parser.add_argument("--cold", action="store_true", help="give both sides empty compiler caches")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args(arguments)
    if unknown := [model for model in options.models if model not in CONFIGS]:
        parser.error(f"configs/bench/ has no {unknown[0]}.yaml; choose from {', '.join(CONFIGS)}")
    try:
        options.found = choose_device(options.device)
    except CltrainError as error:
        parser.error(str(error))
    return options


def main(arguments=None):
    options = parse(arguments)
    found, models = options.found, list(dict.fromkeys(options.models or CONFIGS))
    torch_device = "cuda" if found and found.kind == "gpu" else "cpu"
    modes = [mode for mode in options.torch or BEST_TORCH_MODES[torch_device] if mode != "none"]
    sides = []
    with ExitStack() as cleanup:
        for model in models:
            config = CONFIGS[model]
            ours = {"config": str(config), "device": found.index if found else "numpy", "amp": options.amp}
            theirs = {"model": model, "device": torch_device}
            theirs["batch_size"] = load_experiment(config).data.batch_size
            for library, settings in [("cltrain", ours), *(("pytorch", theirs | {"mode": m}) for m in modes)]:
                cache_folder = cleanup.enter_context(tempfile.TemporaryDirectory()) if options.cold else None
                sides.append(Side(model, library, settings, cache_folder))
                cleanup.callback(sides[-1].close)
        run(sides)

    rows = [summarise(sides, model) for model in models]
    setting = {
        "host": describe_host(),
        "cltrain": f"{found.name}, {found.driver} {found.driver_version}" if found else "NumPy",
        "pytorch": next((row["pytorch"]["device"] for row in rows if row["pytorch"]), "not run"),
        "caches": "empty" if options.cold else "as found",
    }
    if options.json:
        print(json.dumps({**setting, "models": rows}))
    else:
        print(*(f"{name}: {value}" for name, value in setting.items()), sep="\n")
        print(
            f"\n{format_table(rows)}\n\nPairs are cltrain / PyTorch. Above a ratio of 1, cltrain is faster."
        )
    failures = [f"{side.library} on {side.model}" for side in sides if side.failed]
    return f"failed: {', '.join(failures)}" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
