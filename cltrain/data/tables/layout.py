"""The options that settle how a table's file is read."""

import codecs
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from cltrain.data.tables.dates import Order
from cltrain.data.tables.numbers import Mark
from cltrain.spec.options import Also, Options
from cltrain.spec.problems import Place
from cltrain.spec.values import Map, as_typed


def _listed(value: Any) -> Any:
    return as_typed(value if value is None or isinstance(value, list | tuple) else [value])


Names = Annotated[tuple[str, ...], BeforeValidator(_listed), Also(str), Also(int)]
"""One column's name, or a list of them."""


def _known_encoding(name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise ValueError(f"unknown encoding '{name}'. Try cp1252, cp1251 or shift_jis.") from None
    return name and codecs.lookup(name).name


Encoding = Annotated[
    str | None,
    AfterValidator(_known_encoding),
    Field(description="Such as `cp1251` or `shift_jis`. By default UTF-8 or UTF-16, and else `cp1252`."),
]


class TableLayout(Options):
    """Each is found from the file unless it is given."""

    header: StrictBool | Annotated[int, Field(ge=1)] | None = None
    """The line that holds the columns' names. With false there is none, and they are column1, column2..."""
    delimiter: Literal[",", ";", "|", "tab", "space", "none"] | None = None
    """What stands between cells. With `none`, each line is one cell."""
    quotes: bool | None = None
    """Whether a `"` at the start of a cell encloses it. With false it is a character like any other."""
    encoding: Encoding = None
    sheet: str | None = None
    """The name of a workbook's sheet. By default the first that holds anything."""
    decimal: Mark | None = None
    """The decimal mark, for numbers such as 1,234."""
    date_order: Order | None = None
    """The order of day, month and year, for dates such as 01/02/2024."""

    @classmethod
    def option_names(cls) -> list[str]:
        """A source's own come first."""
        return sorted(super().option_names(), key=lambda name: name in TableLayout.model_fields)

    @classmethod
    def from_settings(cls, settings: Iterable[str]) -> Self:
        """From `option=value` on the command line."""
        given = Map()
        for setting in settings:
            name, _, text = setting.partition("=")
            value = {"true": True, "false": False}.get(text.lower(), text)
            given.put(name, text if name == "sheet" else value, Place(f"--set {setting}"))
        return cls.parse(given)
