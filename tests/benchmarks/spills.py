"""Compiles the shipped models' training steps for AMD's and Intel's GPUs, which need not be here.

    python -m tests.benchmarks.spills [MODEL...] [--chips ...] [--amp ...] [--sample]

It fails if a launch spills, or if one has matrix instructions where it should not, or none where it should.
Results are kept in cltrain's cache by source, so a second run compiles only what has changed.
"""

import argparse
import hashlib
import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from cltrain.engine import open_device
from cltrain.engine.compiler.plan import make_plan
from cltrain.engine.tracing import with_precision
from cltrain.experiment.config import load_experiment, parse_experiment
from cltrain.files import cache_root
from cltrain.threads import in_parallel
from tests.boxes import export, scenes
from tests.engine import vendor_compilers
from tests.engine.bench_plans import BENCH, CHIPS
from tests.tiny import prepare_step

CONFIGS = {
    path.relative_to(BENCH.parent).with_suffix("").as_posix(): path
    for path in sorted(BENCH.parent.rglob("*.yaml"))
    if path.stem != "search"
}
_PHOTOS = "random: {shape: [56, 56, 96], samples: 32}"
_HEAD = "global_avg_pool, dense: $outputs"
_EXCITE = "{efficientnet.excite: {units: 24, activation: silu, gate: sigmoid}}"
# Stock models and layers that no config has: a source, and the layers.
OTHERS = {
    "convnext": (_PHOTOS, f"convnext.unit, convnext.down: 192, convnext.unit, {_HEAD}"),
    "efficientnet": (
        _PHOTOS,
        "efficientnet.inverted: {filters: 112, width: 576, kernel_size: 5, strides: 2, padding: 2, "
        f"epsilon: 0.001, activation: silu, excite: {_EXCITE}}}, {_HEAD}",
    ),
    "detector": ("boxes: {path: FOLDER, size: 320}", "detector"),
    "recurrent": (
        "random: {shape: [96, 8], samples: 32}",
        "lstm: {units: 128, return_sequences: true}, gru: 64, dense: $outputs",
    ),
}


def step_of(model, amp):
    with tempfile.TemporaryDirectory() as folder:
        if model in CONFIGS:
            experiment = load_experiment(CONFIGS[model], [f"amp={amp}"])
        else:
            source, layers = OTHERS[model]
            export(folder, scenes((32,)), "{split}", "{split}/*.xml")
            data = f"{{source: {{{source.replace('FOLDER', folder)}}}, batch_size: 32, validation: 0}}"
            experiment = parse_experiment(f"data: {data}\nmodel: [{layers}]", f"{model}.yaml", [f"amp={amp}"])
        step = prepare_step(experiment, open_device("numpy"))
        return with_precision(dict(step.function({}, step.state.tensors)), amp)


def sources_of(graph, amp, chip):
    target = replace(CHIPS[chip], matrix_unit=None) if amp == "off" else CHIPS[chip]
    return [*dict.fromkeys(source.text for source in make_plan(graph, target).sources)]


def fault(text, usage, chip, amp):
    """Depthwise convolutions have no matrices to multiply."""
    belongs = amp != "off" and CHIPS[chip].matrix_unit and re.search(r"\), by (?!Depthwise)\w+Tiles", text)
    if bool(belongs) != bool(usage.matrix_instructions):
        return f"has {usage.matrix_instructions} matrix instructions"
    return f"spills {usage.spilled} bytes" if usage.spilled else None


def form_of(text):
    """What launches that differ only in their tensors' sizes share."""
    return re.sub(r"\b\d+u?\b", "", re.sub(r"//.*", "", text)), *re.findall(r"Tiles\(.*, depth=\d+", text)


def cached_usage(text, chip):
    compilers = Path(vendor_compilers.__file__).read_text()
    path = cache_root() / "spills" / hashlib.sha256(f"{compilers}{chip}{text}".encode()).hexdigest()[:32]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(vendor_compilers.usage(text, chip)))
    return vendor_compilers.Usage(*json.loads(path.read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*CONFIGS, *OTHERS])
    parser.add_argument("--chips", nargs="+", default=["gfx1030", "gfx1100", "gfx1201", "dg2"], choices=CHIPS)
    parser.add_argument("--amp", nargs="+", default=["off", "bf16", "fp16"])
    parser.add_argument("--match", default="", help="only launches whose source has this regular expression")
    parser.add_argument("--sample", action="store_true", help="one of the launches that differ only in sizes")
    parser.add_argument("--keep", type=Path, help="a folder for the sources with faults")
    options, seen, faults = parser.parse_args(), set(), 0
    for model in options.models:
        for amp in options.amp:
            graph = step_of(model, amp)
            for chip in options.chips:
                texts = [text for text in sources_of(graph, amp, chip) if re.search(options.match, text)]
                new = {(chip, form_of(text) if options.sample else text): text for text in texts}
                new = {key: text for key, text in new.items() if key not in seen}
                seen |= new.keys()
                usages = [*in_parallel(lambda text, chip=chip: cached_usage(text, chip), new.values())]
                print(
                    f"{model}, {amp}, {chip}: {len(new)} of {len(texts)} launches are new, "
                    f"{sum(bool(x.matrix_instructions) for x in usages)} with matrix instructions; "
                    f"at most {max((x.registers for x in usages), default=0)} registers",
                    flush=True,
                )
                for text, usage in zip(new.values(), usages, strict=True):
                    if found := fault(text, usage, chip, amp):
                        faults += 1
                        print(
                            f"  {faults}: {found}",
                            *re.findall(r"^// ([a-z_]+: .*)", text, re.M),
                            sep="\n    ",
                        )
                        if options.keep:
                            (options.keep / f"{faults}-{chip}.cl").write_text(text)
    print(f"{faults} faults in {len(seen)} launches")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
