"""`cltrain init`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cltrain.cli.options import Debug, Json
from cltrain.cli.output import console, print_json
from cltrain.errors import InputError, for_shell


def init(
    data: Annotated[
        Path | None,
        Argument(
            metavar="[DATA]",
            help="Images with classes, masks or boxes, a table, text or chats, arrays, or a netcl model; "
            "by default a bundled sample.",
            show_default=False,
        ),
    ] = None,
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The column to predict. Repeat it for several.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The new config; by default named after DATA."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="OPTION=VALUE",
            help="How a table is read, such as decimal=comma, columns.NAME=TYPE or, for series, id=COLUMN.",
        ),
    ] = None,
    task: Annotated[
        str | None,
        Option(
            "--task",
            metavar="TASK",
            help="classification, multi_label, regression, quantile_regression, segmentation, detection, "
            "embedding, forecast or language_model; by default inferred from DATA.",
        ),
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="N", min=1, help="Forecast this many steps of the series in a table.")
    ] = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Write a short config that trains on your data."""
    from cltrain.data.features import Feature
    from cltrain.data.tables.layout import TableLayout
    from cltrain.data.tables.reader import TABLE_SUFFIXES
    from cltrain.files import replacing
    from cltrain.scaffold import Request, propose
    from cltrain.scaffold.series import OPTIONS
    from cltrain.scaffold.starter import STARTER
    from cltrain.spec.plugins import load_plugins
    from cltrain.tasks import Task

    for option, given in {"target": target, "task": task, "horizon": horizon}.items():
        if data is None and given:
            raise InputError(f"--{option} is about DATA, and no DATA was given.")
    stem = data and Path(data.resolve().name.removesuffix(".gz")).stem
    output = output or Path(f"{stem or 'config'}.yaml")
    if output.exists():
        raise InputError(f"{output} already exists. Remove it, or name another file with -o.")
    if not output.parent.is_dir():
        raise InputError(f"{output}: the folder {output.parent} does not exist. Create it first.")
    if settings and not (data and data.is_file() and data.suffix.lower() in TABLE_SUFFIXES):
        raise InputError("--set says how a table is written, and DATA is none. Give the table as DATA.")
    load_plugins()
    typed = [
        text.removeprefix("columns.").rpartition("=")
        for text in settings or ()
        if text.startswith("columns.")
    ]
    columns = {name: Feature.parse(kind) for name, _, kind in typed}
    series = {k: value for k, _, value in (text.partition("=") for text in settings or ()) if k in OPTIONS}
    others = ("columns.", *(f"{name}=" for name in series))
    layout = TableLayout.from_settings(text for text in settings or () if not text.startswith(others))
    try:
        proposal = (
            propose(
                Request(
                    data,
                    tuple(target or ()),
                    output.parent,
                    layout,
                    columns,
                    Task.parse(task) if task else None,
                    horizon,
                    series,
                )
            )
            if data
            else STARTER
        )
    except InputError as failure:
        if any(f"'{option}'" in str(failure) for option in TableLayout.model_fields):
            raise InputError(f"{failure}\nGive init such an option as --set OPTION=VALUE.") from None
        raise
    command = f"cltrain fit {for_shell(output)}"
    with replacing(output) as file:
        file.write(f"# {command}\n{proposal.config}".encode())
    console(json).print(*proposal.findings, f"Wrote {output}. Train it with: {command}", sep="\n")
    if json:
        print_json({"config": output, "findings": list(proposal.findings)})
