"""`cltrain report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cltrain.cli.options import Debug, DeviceChoice, Json, LabelledData, output_option, refuse_split_with_data
from cltrain.cli.output import console, print_json


def report(
    runs: Annotated[
        list[Path] | None,
        Argument(
            metavar="[RUN]...",
            help="Run folders or checkpoints; by default the newest run. Several are compared.",
        ),
    ] = None,
    output: Annotated[
        Path | None, output_option("FILE", "By default the run's report.html, or comparison.html.")
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="validation, test or train; by default the first that the data has."),
    ] = None,
    data: LabelledData = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Write a page with a run's curves, scores and mistakes, or one that compares runs."""
    from cltrain.report import saved

    refuse_split_with_data(split, data)
    written, shown = saved.report(runs or (), output, split, data, device or "auto")
    console(json).print(f"Wrote {written}")
    if json:
        print_json({"report": written, "runs": shown})
