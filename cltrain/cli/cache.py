"""`cltrain cache`"""

from collections import Counter
from typing import Annotated

from typer import Option

from cltrain import caches
from cltrain.cli.options import Debug, Json
from cltrain.cli.output import console, format_bytes, print_json
from cltrain.files import cache_root


def cache(
    clear: Annotated[
        bool,
        Option("--clear", help="Remove the decoded images, tokenized texts, kernels and tuned schedules."),
    ] = False,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Show the size of the caches, or empty them."""
    screen, sizes, limit = console(json), Counter[str](), caches.limit_bytes()
    if clear:
        screen.print(f"Removed {format_bytes(caches.clear())}.")
    for entry in caches.entries():
        sizes[entry.kind] += entry.size
    kinds = {kind: sizes[kind] for kind in ("images", "texts", "kernels")}
    images, texts, kernels = map(format_bytes, kinds.values())
    parts = f"{images} of decoded images, {texts} of tokenized texts and {kernels} of kernels"
    screen.print(f"{cache_root()} holds {parts}. The limit is {limit / 1e9:g} GB.")
    if json:
        print_json({"folder": cache_root(), "bytes": sizes.total(), **kinds, "limit": limit})
