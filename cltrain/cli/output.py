"""Where and how commands print."""

import io
import json
import math
import os
import sys
from collections.abc import Mapping
from typing import Any

from rich.console import Console


def accept_any_text() -> None:
    """No name may stop a run because the output's encoding lacks one of its letters.

    Pipes and files get UTF-8, as our own files do; on Windows they would get a legacy code page.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if not stream.isatty() and "PYTHONIOENCODING" not in os.environ:
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
            if stream.errors == "strict" or stream.encoding.lower() != "utf-8":
                stream.reconfigure(errors="backslashreplace")


def console(stderr: bool = False) -> Console:
    """Pass a command's --json flag: with it, standard output is kept for the JSON object.

    Markup and emoji codes are off because names come from users. Lines are left for the terminal to
    wrap, so that paths can be copied and searched for.
    """
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: Mapping[str, Any]) -> None:
    """Paths become text, and NaN, which JSON lacks, becomes null."""
    print(json.dumps(_as_json(result), default=str), flush=True)


def format_metrics(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in metrics.items())


def format_bytes(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"
