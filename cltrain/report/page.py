"""A page's templates, how it writes numbers, and where it may be saved."""

import math
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from cltrain.errors import InputError
from cltrain.files import replacing

_GENERATOR = b'<meta name="generator" content="cltrain">'


@cache
def macros() -> Any:
    """Those of templates/page.html. They escape every string but each other's results."""
    import jinja2

    loader = jinja2.PackageLoader("cltrain.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": number, "percent": percent, "shortened": shortened}
    environment.tests["figure"] = lambda cell: isinstance(getattr(cell, "value", cell), Real)
    return environment.get_template("page.html").module


def number(value: float | None) -> str:
    """At least four significant digits."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if value is None or not math.isfinite(value):
        return "" if value is None else str(value).replace("nan", "NaN")
    size = abs(value)
    if size >= 1e12 or 0 < size < 1e-3:
        return f"{value:.3e}"
    if size < 1:
        return f"{value:.4f}" if size >= 0.1 or size == 0 else f"{value:#.4g}"
    return f"{value:,.{max(0, 3 - int(math.log10(size)))}f}"


def percent(share: float) -> str:
    """Only all is 100%."""
    return f"{min(share, 0.999) if share < 1 else share:.1%}" if math.isfinite(share) else "NaN"


def shortened(text: str, most: int = 60) -> str:
    """Keeps both ends, since long names tend to differ at one of them."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def check_page_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: expected the name of an .html file, such as report.html.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Make it, or choose another.")


def replaceable(path: Path) -> Path:
    """The path, unless it holds a file that is not a page of ours."""
    if path.exists() and not _is_own_page(path):
        raise InputError(f"{path} is not a page of cltrain's, and would be lost. Name another file with -o.")
    return path


def _is_own_page(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _GENERATOR in file.read(200)
    return False


def write_page(path: Path, whole: str) -> None:
    with replacing(path) as file:
        file.write(whole.encode(errors="backslashreplace"))  # A file's name may not be Unicode.
