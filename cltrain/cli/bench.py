"""`cltrain bench`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from typer import Option

from cltrain.cli.options import Config, Debug, DeviceChoice, Devices, Json, Overrides
from cltrain.cli.output import console, format_bytes, print_json
from cltrain.cli.ranks import as_ranks, listed_devices
from cltrain.errors import InputError

if TYPE_CHECKING:
    from cltrain.engine.backend import KernelTime
    from cltrain.training.bench import BenchResult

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
    choices = listed_devices(devices, device)
    with as_ranks(choices, debug) as ranks:
        from cltrain.engine import open_device
        from cltrain.experiment.config import load_experiment
        from cltrain.training.bench import measure, prediction, training
        from cltrain.training.memory import advice_if_too_large
        from cltrain.training.plan import plan_run

        experiment = load_experiment(config, overrides or ())
        if sources is not None and sources.exists() and not sources.is_dir():
            raise InputError(f"{sources}: expected a folder for the sources, found a file.")
        if ranks.count > 1 and (predict or profile):
            raise InputError(
                f"{'--predict' if predict else '--profile'} times one device, not several ranks."
            )
        device = choices[0] if choices else device
        opened = open_device(ranks.choose_device(experiment.device if device is None else device))
        if ranks.leads and opened.kind == "numpy" and (profile or sources is not None):
            flag = "--profile" if profile else "--sources"
            raise InputError(
                f"{flag} needs kernels, and NumPy runs none. Choose a device from `cltrain devices`."
            )
        with ranks.in_turn():
            plan = plan_run(experiment)
        if predict:
            result, program = measure(prediction(plan, opened))
        else:
            with advice_if_too_large(plan, opened, ranks):
                result, program = measure(training(plan, opened, ranks))
    if not ranks.leads:
        return
    report, screen = asdict(result), console(json)
    screen.print(_summary(result))
    if profile:
        report["profile"] = _profile_rows(program.profile())
        if not screen.is_terminal:
            screen.width = _PIPED_WIDTH
        screen.print(_profile_table(report["profile"]), soft_wrap=False)
    if sources is not None:
        sources.mkdir(parents=True, exist_ok=True)
        texts = program.sources()
        for name, text in texts.items():
            (sources / f"{name.removesuffix('.cl')}.cl").write_text(text, encoding="utf-8")
        screen.print(f"Wrote {len(texts)} sources to {sources}")
    if json:
        print_json(report)


def _summary(result: BenchResult) -> str:
    ranks = f" as the first of {result.ranks} ranks" if result.ranks > 1 else ""
    return (
        f"{result.device}{ranks}, amp {result.amp}, batch {result.batch_size}\n"
        f"{result.ms_per_step:.3f} ms per step ({result.batch_size * 1e3 / result.ms_per_step:,.0f} "
        f"samples/s) in {result.launches_per_step} launches\n"
        f"Compiled in {result.compile_seconds:.1f} s; holds {format_bytes(result.device_bytes)} on the device"
    )


def _profile_rows(kernels: list[KernelTime]) -> list[dict[str, Any]]:
    """In launch order. A rate is None where there is nothing to count, or the timer saw no time pass."""
    total = sum(kernel.seconds for kernel in kernels)

    def ratio(amount: float, seconds: float) -> float | None:
        return amount / seconds if amount and seconds else None

    return [
        {
            "name": kernel.name,
            "ms": kernel.seconds * 1e3,
            "share": ratio(kernel.seconds, total) or 0.0,
            "tflops": ratio(kernel.flops / 1e12, kernel.seconds),
            "gb_per_s": ratio(kernel.bytes_moved / 1e9, kernel.seconds),
            "origins": list(kernel.origins),
        }
        for kernel in kernels
    ]


def _profile_table(rows: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False, show_footer=True)
    table.add_column("kernel", "total", overflow="fold")
    table.add_column("ms", f"{sum(row['ms'] for row in rows):.4f}", justify="right", no_wrap=True)
    for heading in ("share", "TFLOP/s", "GB/s"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("from", overflow="fold")
    for row in rows:
        table.add_row(
            row["name"],
            f"{row['ms']:.4f}",
            f"{row['share']:.1%}",
            "" if row["tflops"] is None else f"{row['tflops']:.3f}",
            "" if row["gb_per_s"] is None else f"{row['gb_per_s']:,.1f}",
            ", ".join(row["origins"]),
        )
    return table
