"""Fills in the `.cl` templates. Their names are unique across the folders of all kinds of device."""

import functools
from pathlib import Path
from typing import Any


@functools.cache
def _environment() -> Any:
    import jinja2  # Not needed when a plan comes from the cache.

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(sorted(Path(__file__).parent.glob("*/templates"))),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.cl").render(values)


def indented(source: str) -> str:
    """Indents by braces, so that generated statements line up with the template around them."""
    lines, depth = list[str](), 0
    for line in map(str.strip, source.splitlines()):
        if line or (lines and lines[-1]):
            lines.append("  " * (depth - line.startswith("}")) + line if line else "")
        depth += line.count("{") - line.count("}")
    return "\n".join(lines) + "\n"
