"""Stock architectures: blocks that every config may use, in a YAML file for each family.

A file is a config's `blocks` section. An architecture also has the texts of its reference page, `about` and
`meanings`. A block with a dot in its name is one of its parts, and is offered nowhere.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltrain.nn.blocks import Block
from cltrain.spec.problems import fold
from cltrain.spec.reader import read_file
from cltrain.spec.values import as_map, plain


@dataclass(frozen=True)
class Stock:
    name: str
    block: Block
    about: str
    meanings: dict[str, str]
    """Of its options."""

    @property
    def is_part(self) -> bool:
        return "." in self.name


def find_stock(name: str) -> Stock | None:
    return _all().get(fold(name))


def architectures() -> dict[str, Stock]:
    return {each.name: each for each in _all().values() if not each.is_part}


def parts_used_by(written: Any) -> dict[str, Any]:
    """The stock parts that these layers use, at any depth, as plain data."""
    parts: dict[str, Any] = {}
    for name in written if isinstance(written, dict) else ():
        if "." in name and (stock := find_stock(name)):
            parts |= {stock.name: (block := stock.block.to_config()), **parts_used_by(block)}
    for each in (
        written.values() if isinstance(written, dict) else written if isinstance(written, list) else ()
    ):
        parts |= parts_used_by(each)
    return parts


@functools.cache
def _all() -> dict[str, Stock]:
    files = sorted(Path(__file__).parent.glob("*.yaml"))
    # As plain data they have no lines of their own, so a mistake is told at the line that uses them.
    entries = (entry for file in files for entry in plain(read_file(file, [])).items())
    return {fold(name): _stock(name, written) for name, written in entries}


def _stock(name: str, written: Any) -> Stock:
    entry = as_map(written if isinstance(written, dict) else {"layers": written})
    block = Block.parse(entry.without("about", "meanings"))
    return Stock(name, block, entry.get("about", ""), entry.get("meanings", {}))
