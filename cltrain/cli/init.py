"""`cltrain init`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cltrain.cli.options import Debug, Json
from cltrain.cli.output import console, print_json
from cltrain.errors import InputError


def init(
    data: Annotated[
        Path | None,
        Argument(
            metavar="[DATA]",
            help="A folder of images, a table or arrays; by default a sample that comes with cltrain.",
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
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Write a short config that trains on your data."""
    from cltrain.data.proposals import Request, propose
    from cltrain.data.proposals.starter import STARTER
    from cltrain.formats.atomic import replacing

    if data is None and target:
        raise InputError("--target names a column of DATA, and no DATA was given.")
    output = output or Path(f"{(data and data.resolve().stem) or 'config'}.yaml")
    if output.exists():
        raise InputError(f"{output} already exists. Remove it, or name another file with -o.")
    if not output.parent.is_dir():
        raise InputError(f"{output}: the folder {output.parent} does not exist. Create it first.")
    proposal = STARTER if data is None else propose(Request(data, tuple(target or ()), output.parent))
    command = f"cltrain fit {shlex.quote(str(output))}"
    with replacing(output) as file:
        file.write(f"# {command}\n{proposal.config}".encode())
    console(json).print(*proposal.findings, f"Wrote {output}. Train it with: {command}", sep="\n")
    if json:
        print_json({"config": output, "findings": list(proposal.findings)})
