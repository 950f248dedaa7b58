"""`cltrain find-lr`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from cltrain.cli.options import Config, Debug, DeviceChoice, Json, Overrides, output_option
from cltrain.cli.output import console, print_json, show_progress
from cltrain.errors import InputError

if TYPE_CHECKING:
    from cltrain.training.lr_range import Curve

_HEIGHT, _WIDEST, _MARGIN = 12, 72, 10


def find_lr(
    config: Config,
    overrides: Overrides = None,
    low: Annotated[
        float, Option("--min", metavar="RATE", help="The learning rate of the first step.")
    ] = 1e-6,
    high: Annotated[float, Option("--max", metavar="RATE", help="The learning rate of the last step.")] = 10,
    steps: Annotated[
        int, Option(min=10, max=100_000, metavar="N", help="The number of steps from --min to --max.")
    ] = 150,
    output: Annotated[Path | None, output_option("FILE", "The plot; by default runs/<name>-lr.html.")] = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Suggest a learning rate, from a short run in which it keeps rising."""
    from cltrain.checkpoint.locate import RUNS
    from cltrain.experiment.config import load_experiment
    from cltrain.report.curves import range_test_page
    from cltrain.report.page import check_page_name, replaceable, write_page
    from cltrain.training.lr_range import range_test

    if not 1e-20 <= low < high <= 1e20:
        raise InputError(f"expected --min above 0 and below --max, found {low:g} and {high:g}.")
    experiment = load_experiment(config, overrides or ())
    if device is not None:
        experiment = experiment.model_copy(update={"device": device})
    if output is not None:
        check_page_name(output)
    path = replaceable(output or RUNS / f"{experiment.name}-lr.html")
    with show_progress("Raising the rate") as report:
        curve = range_test(experiment, low, high, steps, report)
    path.parent.mkdir(exist_ok=True)
    write_page(path, range_test_page(experiment.name, curve))
    screen = console(json)
    screen.print(*_plot(curve, min(_WIDEST, screen.width - _MARGIN - 2)), sep="\n")
    screen.print(f"\nThe plot is in {path}\n{curve.verdict}")
    if json:
        figures = {"rates": curve.rates.tolist(), "losses": curve.losses.tolist()}
        print_json({"lr": curve.suggestion, "plot": path, "device": curve.device, **figures})


def _plot(curve: "Curve", width: int) -> list[str]:
    """Draws the curve in ASCII, which every terminal and log can show."""
    import numpy as np

    powers, width = np.log10(curve.rates), max(width, 20)
    columns = np.linspace(powers[0], powers[-1], width)
    losses = np.interp(columns, powers, curve.visible)
    top, bottom = np.nanmax(losses), np.nanmin(losses)
    rows = np.rint((top - losses) / ((top - bottom) or 1) * (_HEIGHT - 1))

    def column_of(power: float) -> int:
        return int(np.abs(columns - power).argmin())

    marked = column_of(math.log10(curve.suggestion)) if curve.suggestion else None
    lines = [f"{'loss':>{_MARGIN}}"]
    for row in range(_HEIGHT):
        label = {0: f"{top:.4g}", _HEIGHT - 1: f"{bottom:.4g}"}.get(row, "")
        cells = ("*" if rows[i] == row else ":" if i == marked else " " for i in range(width))
        lines.append(f"{label:>{_MARGIN}} |{''.join(cells)}".rstrip())
    axis, labels = ["-"] * width, ""
    for power in range(math.ceil(powers[0] - 1e-9), math.floor(powers[-1] + 1e-9) + 1):
        axis[at := column_of(power)] = "+"
        if not labels or at > len(labels):
            labels = labels.ljust(at) + f"1e{power}"
    return [*lines, f"{'':{_MARGIN}} +{''.join(axis)}", f"{'rate':>{_MARGIN - 1}}  {labels}"]
