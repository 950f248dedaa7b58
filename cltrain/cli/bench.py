"""`cltrain bench`"""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cltrain.cli.options import Config, Debug, DeviceChoice, Devices, Json, Overrides
from cltrain.cli.output import Screen, console, format_bytes, print_json
from cltrain.errors import InputError

_FORMATS = {"ms": ".4f", "share": ".1%", "tflops": ".3f", "gb_per_s": ",.1f"}
_PIPED_WIDTH = 160
"""The table's width in a file or a pipe."""


def bench(
    config: Config,
    overrides: Overrides = None,
    predict: Annotated[
        bool, Option("--predict", help="Time a batch of `predict` instead, in the config's amp.")
    ] = False,
    profile: Annotated[
        bool, Option("--profile", help="Time each kernel, and name the layers that it came from.")
    ] = False,
    sources: Annotated[
        Path | None, Option(metavar="DIR", help="Write each kernel's generated source into this folder.")
    ] = None,
    devices: Devices = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Time steady-state training steps, exactly as `fit` runs them."""
    from cltrain.cli.ranks import as_ranks, listed_devices
    from cltrain.engine import open_device
    from cltrain.experiment.config import load_experiment
    from cltrain.training.bench import measure, prediction, profile_rows, training
    from cltrain.training.memory import advice_if_too_large
    from cltrain.training.plan import plan_run

    choices = listed_devices(devices, device)
    with as_ranks(choices, debug) as ranks:
        experiment = load_experiment(config, overrides or ())
        if sources is not None and sources.exists() and not sources.is_dir():
            raise InputError(f"{sources}: expected a folder for the sources, found a file.")
        if ranks.count > 1 and (predict or profile):
            flag = "--predict" if predict else "--profile"
            raise InputError(f"{flag} times one device, not several ranks.")
        opened = open_device(ranks.choose_device(choices[0] if choices else device or experiment.device))
        if ranks.leads and opened.kind == "numpy" and (profile or sources):
            flag = "--profile" if profile else "--sources"
            raise InputError(f"{flag} needs kernels, and NumPy runs none. Choose one of `cltrain devices`.")
        with ranks.in_turn():
            plan = plan_run(experiment)
        with nullcontext() if predict else advice_if_too_large(plan, opened, ranks):
            result, program = measure(prediction(plan, opened) if predict else training(plan, opened, ranks))
    if not ranks.leads:
        return
    report, screen = asdict(result), console(json)
    among = f" as the first of {result.ranks} ranks" if result.ranks > 1 else ""
    screen.print(
        f"{result.device}{among}, amp {result.amp}, batch {result.batch_size}\n"
        f"{result.ms_per_step:.3f} ms per step ({result.batch_size * 1e3 / result.ms_per_step:,.0f} "
        f"samples/s) in {result.launches_per_step} launches\n"
        f"Compiled in {result.compile_seconds:.1f} s; holds {format_bytes(result.device_bytes)} on the device"
    )
    if profile:
        report["profile"] = profile_rows(program)
        _print_profile(screen, report["profile"])
    if sources is not None:
        sources.mkdir(parents=True, exist_ok=True)
        texts = program.sources()
        for name, text in texts.items():
            (sources / f"{name.removesuffix('.cl')}.cl").write_text(text, encoding="utf-8")
        screen.print(f"Wrote {len(texts)} sources to {sources}")
    if json:
        print_json(report)


def _print_profile(screen: Screen, kernels: list[dict[str, Any]]) -> None:
    def cells(kernel: dict[str, Any]) -> list[str]:
        figures = ("" if kernel[key] is None else format(kernel[key], form) for key, form in _FORMATS.items())
        return [kernel["name"], *figures, ", ".join(kernel["origins"])]

    if not screen.is_terminal:
        screen.width = _PIPED_WIDTH
    rows = [*map(cells, kernels), ["total", f"{sum(each['ms'] for each in kernels):.4f}"]]
    screen.listing(rows, ["kernel", "ms", "share", "TFLOP/s", "GB/s", "from"], numbers=range(1, 5))
