"""`cltrain examples`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from cltrain.cli.options import Debug, Json, output_option
from cltrain.cli.output import console, print_json
from cltrain.errors import InputError, for_shell


def examples(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The example to copy, such as cnn.")] = None,
    output: Annotated[Path | None, output_option("DIR", "Where to copy it; by default here.")] = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """List the configs and recipes that come with cltrain, or copy one."""
    from cltrain.spec.examples import command_for, copy_example, example_names, find_example, summary

    screen = console(json)
    if name is not None:
        files = copy_example(find_example(name), output or Path())
        for path, is_new in files.items():
            screen.print(f"Wrote {path}" if is_new else f"{path} already exists")
        config = next(iter(files))
        screen.print(f"Next: cltrain {command_for(config)} {for_shell(config)}")
        if json:
            print_json({"config": config, "files": list(files)})
        return
    if output:
        raise InputError("-o needs the name of an example to copy. Give its name too.")
    summaries = {each: summary(each) for each in example_names()}
    screen.listing(summaries.items())
    screen.print("\nTo copy one: cltrain examples NAME")
    if json:
        print_json({"examples": summaries})
